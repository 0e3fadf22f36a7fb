//! Choosing rows and columns of a table, from whichever form its items are in.

#[cfg(feature = "arrow")]
mod arrow;
mod evaluator;
mod plan;

#[cfg(feature = "arrow")]
pub(crate) use arrow::ArrowOutput;
pub(crate) use evaluator::Evaluator;
pub(crate) use plan::Plan;
