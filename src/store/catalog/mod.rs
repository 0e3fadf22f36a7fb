//! Which blocks exist, and the order in which they would go. It is the only code that takes the catalog's locks or
//! knows its fields. The folders after it get operations, such as `finish_fill` and `take_victims`.
//!
//! There are two kinds of lock. The index is cut into *partitions* by the hash of a block's id. Records, small
//! values and queues are in *shards*, and each thread writes to a shard of its own. A block is added or taken out
//! under both, the shard's first. A hit takes neither.

mod claim;
mod compact;
mod index;
mod insert;
mod inspect;
#[cfg(feature = "testing")]
mod invariants;
mod listing;
mod lookup;
mod migrate;
mod order;
mod persist;
mod plan;
mod queues;
mod remove;
mod restart;
mod retire;
mod run;
mod sampling;
mod shared;
mod system_heap;
mod table;
mod tallies;
mod threads;
mod victims;

pub(crate) use claim::Claim;
pub(crate) use insert::{Inserted, NewCopy, NewValue, NotLocally};
pub(crate) use inspect::DatasetSums;
pub(crate) use lookup::{Found, OnMiss};
pub(crate) use migrate::Packed;
pub(crate) use persist::Recorded;
pub(crate) use plan::Demand;
pub(crate) use remove::Removed;
pub(crate) use run::Run;
pub(crate) use shared::Catalog;
pub(crate) use victims::Rule;
