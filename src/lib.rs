//! A block store that engines embed. It keeps partitions as compact binary rows in memory that it
//! manages itself, moves them between memory and disk under one hard budget, and recomputes what it
//! had to drop.
//!
#![cfg_attr(feature = "store", doc = "```")]
#![cfg_attr(not(feature = "store"), doc = "```ignore")]
//! use offheap::{BlockId, BlockManager, Record, StorageLevel};
//!
//! #[derive(Record)]
//! struct Order { id: i64, amount: f64, note: Option<String> }
//!
//! let store = BlockManager::builder().memory(64 << 20).disk(std::env::temp_dir(), 1 << 30).build()?;
//! let load = || (0..1000).map(|id| Order { id, amount: 2.5, note: None });
//!
//! let mut total = 0.0;
//! let orders = store.get_or_compute(BlockId::rdd(5, 3), StorageLevel::OFF_HEAP, load)?;
//! orders.for_each(|order| total += order.amount())?; // a view into the arena
//! assert_eq!(total, 2500.0);
//! # Ok::<(), offheap::Error>(())
//! ```
//!
//! `BlockManager` is the store, `codec` says what blocks can hold, and `column` has the filters and columns of a scan.
//! `Dataset` adds lineage, and `checkpoint` is where it is cut. `Report` shows what a store is doing, and `levels` compares storage levels on your own data.
//! [`row`] and [`arena`] work without a store.
//!
//! | feature | adds |
//! | --- | --- |
//! | `store` (default) | everything but [`row`] and [`arena`] |
//! | `arrow` | Arrow record batches: in blocks as they are, or converted to rows and back |
//! | `bytes` | pinned byte strings as `bytes::Bytes` |
//! | `chrono`, `jiff`, `uuid`, `rust_decimal` | those crates' types as fields of a [`Record`](trait@Record) |
//! | `object-store` | checkpoints in S3, Azure or WebDAV |
//! | `metrics` | counters, gauges and histograms for the `metrics` facade |
//! | `tracing` | events for `tracing` |
#![deny(missing_docs)]
#![cfg_attr(docsrs, feature(doc_cfg))]
#![cfg_attr(not(test), deny(clippy::unwrap_used))]

#[cfg(not(all(unix, target_pointer_width = "64")))]
compile_error!("offheap needs a 64-bit Unix");
#[cfg(target_endian = "big")]
compile_error!("offheap needs a little-endian processor, because its rows are read in place and stored as they are");

pub mod arena;
#[cfg(feature = "store")]
pub mod checkpoint;
#[cfg(feature = "store")]
pub mod codec;
#[cfg(feature = "store")]
pub mod column;
#[cfg(feature = "store")]
mod dataset;
#[cfg(feature = "store")]
mod disk;
#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod internals;
#[cfg(feature = "store")]
pub mod levels;
#[cfg(feature = "store")]
mod memory;
mod prefetch;
pub mod row;
#[cfg(feature = "store")]
mod store;
mod sync;

#[cfg(feature = "store")]
pub use dataset::{Broadcast, Dataset, Items, Parent, Parents};
#[cfg(feature = "store")]
pub use disk::Compression;
pub use offheap_derive::Record;
pub use row::Record;
#[cfg(feature = "store")]
pub use store::{
    Advice, BlockEvent, BlockId, BlockManager, BlockStatus, Blocks, BoxError, Builder, Costs, CurvePoint, DatasetId,
    DatasetReport, Error, Eviction, Lookup, Origin, Pinned, Placement, Reader, Reason, Recovery, Report, Reservation,
    Resized, Scan, Scratch, Stats, StorageLevel, Stored, TaskMemory, Waiter, WeakBlockManager, Writer,
};

/// What `#[derive(Record)]` expands to. It may change in any release.
#[doc(hidden)]
pub mod __derive {
    pub use crate::row::encode::Sink;
    pub use crate::row::layout::{Place, Slot};
    pub use crate::row::typed::{
        Bigint, Constant, Element, Migration, NotNull, Planner, RawView, RecordDatum, Variant, VariantDatum,
        depth_around, encoded, holds_struct, holds_variant, migration_of_struct, plan_field, schema_of, struct_len,
        write_struct,
    };
}

/// Makes the manual's programs tests.
#[cfg(all(doctest, feature = "store"))]
mod manual {
    #[doc = include_str!("../README.md")]
    mod readme {}
    #[doc = include_str!("../docs/embedding.md")]
    mod embedding {}
    #[doc = include_str!("../docs/records.md")]
    mod records {}
    #[doc = include_str!("../docs/disk.md")]
    mod disk {}
    #[doc = include_str!("../docs/scans.md")]
    mod scans {}
    #[doc = include_str!("../docs/levels.md")]
    mod levels {}
    #[doc = include_str!("../docs/operating.md")]
    mod operating {}
    #[doc = include_str!("../docs/datasets.md")]
    mod datasets {}
}
