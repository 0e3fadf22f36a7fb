//! The plain values that every other part of the store speaks in: ids, levels, errors, statistics and events.

mod counter;
mod error;
mod event;
mod id;
mod level;
mod parse;
mod reason;
mod settings;
mod stats;
mod telemetry;

pub(crate) use counter::Counter;
pub use error::{BoxError, Error};
pub use event::BlockEvent;
pub(crate) use id::Member;
pub use id::{BlockId, DatasetId};
pub use level::{Eviction, Origin, Placement, StorageLevel};
pub use reason::Reason;
pub(crate) use settings::Settings;
pub(crate) use stats::Footprint;
pub use stats::{BlockStatus, Stats, Stored};
pub(crate) use telemetry::{IS_EMITTED, RecomputeTimer, Telemetry};
