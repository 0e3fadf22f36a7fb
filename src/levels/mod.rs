//! Measures storage levels on your own data. It is the loop behind `offheap levels`.
//!
//! ```
//! use offheap::codec::Records;
//! use offheap::levels::Trial;
//! use offheap::{BlockManager, Record, StorageLevel};
//!
//! #[derive(Record)]
//! struct Click { user: i64, page: String }
//!
//! let trial = Trial::new(BlockManager::builder().memory(64 << 20), 4);
//! for level in [StorageLevel::MEMORY_ONLY, StorageLevel::OFF_HEAP_ONLY] {
//!     let measured = trial.run(
//!         Records::<Click>::new(),
//!         level,
//!         |_partition| Ok::<_, std::io::Error>((0..1000).map(|user| Ok(Click { user, page: "/".into() }))),
//!         |clicks| clicks.iter().map(|click| click.page().len() as u64).sum(),
//!     )?;
//!     println!("{level}: {:?} a pass in {} bytes", measured.scan, measured.memory_bytes);
//! }
//! # Ok::<(), offheap::Error>(())
//! ```

mod packed;
mod tabular;
mod trial;

pub use packed::PackedColumn;
pub use tabular::Tabular;
pub use trial::{Measurement, Trial};
