//! Lazy, partitioned datasets that compute a lost partition again from their lineage. They sit on top of the store,
//! which holds the persisted partitions.
//!
//! A [`Dataset`] (`handle`) points to a `node` in a graph. `steps`, `union`, `parents` and `checkpoint` build the
//! nodes. The `actions` open a `cursor` on each partition, and pull its items through the graph a `batch` at a
//! time.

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
