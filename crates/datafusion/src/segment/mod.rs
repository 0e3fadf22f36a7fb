//! From a plan's batches to blocks in the store. A partition is cut into segments, and each segment is one block.

mod block;
mod cutter;
mod dataset;

pub(crate) use block::{BlockReader, Segment};
pub(crate) use cutter::{Computed, Cutter};
pub(crate) use dataset::{Dataset, Target};
