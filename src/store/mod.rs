//! The BlockManager. `docs/design.md` describes how its parts fit.

mod blocks;
mod body;
mod builder;
mod catalog;
mod draft;
mod error;
mod events;
mod evict;
#[cfg(test)]
mod fault_tests;
mod find;
mod flight;
mod id;
mod index;
mod level;
mod load;
mod lru;
mod manager;
mod packer;
mod pinned;
mod promote;
mod reader;
mod recover;
mod resize;
mod schemas;
mod shared;
mod source;
mod spill;
mod stats;
mod stream;
mod task;
mod writer;

pub use blocks::{Blocks, Lookup};
pub use builder::Builder;
pub use error::{BoxError, Error};
pub use events::BlockEvent;
pub use flight::Waiter;
pub use id::{BlockId, DatasetId};
pub use level::{Eviction, Origin, Placement, StorageLevel};
pub use manager::BlockManager;
pub use pinned::Pinned;
pub use reader::Reader;
pub use resize::Resized;
pub use stats::{BlockStatus, Stats, Stored};
pub use task::{Reservation, Scratch, TaskMemory};
pub use writer::Writer;
