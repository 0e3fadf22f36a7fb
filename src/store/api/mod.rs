//! The types that a host holds. They check their arguments, and leave the work to the folders before this one.

mod asynchronous;
mod blocks;
mod builder;
mod manager;
mod store;
mod task;
#[cfg(feature = "testing")]
mod testing;

pub use blocks::{Blocks, Lookup};
pub use builder::Builder;
pub use manager::{BlockManager, WeakBlockManager};
pub use task::{Reservation, Scratch, TaskMemory};
