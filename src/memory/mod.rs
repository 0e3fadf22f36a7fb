//! The budget: who may take which part of it, and what happens when it is short.

mod budget;
mod execution;
mod pressure;
mod spare;
mod transit;

pub(crate) use budget::{Budget, MIN_BUDGET, Purpose, cache_room};
use execution::Execution;
pub(crate) use pressure::{Evict, wait_for, with_eviction};
pub(crate) use spare::LoadedChunk;
use spare::SpareBuffers;
pub(crate) use transit::{InTransit, TransitMark, Workspace};
