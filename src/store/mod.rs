//! The BlockManager. Each folder uses only those before it in this list, and `docs/design.md` describes how they fit.
//!
//! | folder | job |
//! | --- | --- |
//! | `types` | ids, levels, errors, statistics and events |
//! | `policy` | eviction orders, `AUTO`'s rules, costs and history |
//! | `curve` | a sample of the reads, and what they would have cost at other budgets |
//! | `block` | one block's copies in memory and on disk, and its pins |
//! | `flight` | one filler for each missing block, and its waiters |
//! | `catalog` | the index and the queues, and their locks |
//! | `evict` | making room |
//! | `restart` | closing a store, and opening one on a persistent folder |
//! | `write` | from items to a stored block |
//! | `read` | from an id to items |
//! | `report` | the storage report |
//! | `api` | the types that a host holds |

mod api;
mod block;
mod catalog;
mod curve;
mod evict;
mod flight;
mod group;
mod policy;
mod read;
mod report;
mod restart;
mod types;
mod write;

pub use api::{BlockManager, Blocks, Builder, Lookup, Reservation, Scratch, TaskMemory, WeakBlockManager};
pub use block::Pinned;
pub use curve::CurvePoint;
pub use evict::Resized;
pub use flight::Waiter;
pub(crate) use flight::{Heartbeat, inherited_fills, note_progress};
pub use policy::Costs;
#[cfg(all(feature = "arrow", feature = "internals"))]
pub use read::AsyncScan;
pub(crate) use read::Recipe;
pub(crate) use read::{ColumnInGroup, plan_for};
pub use read::{Reader, Scan};
pub use report::{Advice, DatasetReport, Report};
pub(crate) use report::{Lineage, LineageFacts};
pub use restart::Recovery;
pub use types::{
    BlockEvent, BlockId, BlockStatus, BoxError, DatasetId, Error, Eviction, Origin, Placement, Reason, Stats,
    StorageLevel, Stored,
};
pub use write::Writer;
pub(crate) use write::{Fault, Importer, Source};
