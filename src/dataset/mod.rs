//! Lineage: lazy, partitioned datasets whose lost partitions are computed again.

mod actions;
mod batch;
mod broadcast;
mod checkpoint;
mod cursor;
mod handle;
mod header;
mod history;
mod isolation;
mod lineage;
mod nesting;
mod node;
mod parents;
mod runs;
mod shortcut;
mod stack;
mod steps;
mod union;

pub use broadcast::Broadcast;
pub use handle::Dataset;
pub use parents::{Items, Parent, Parents};
