//! Choosing rows and columns of a table, from whichever form its items are in.

#[cfg(feature = "arrow")]
mod arrow;
mod evaluator;
mod plan;
#[cfg(feature = "arrow")]
mod probe;

#[cfg(feature = "arrow")]
pub(crate) use arrow::ArrowOutput;
pub(crate) use evaluator::Evaluator;
pub(crate) use plan::Plan;
#[cfg(feature = "arrow")]
pub use probe::Probe;
