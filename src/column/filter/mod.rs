//! Filters: how they are written, and what they become once the columns' types are known.

mod bounds;
mod cuts;
mod domain;
mod expression;
mod literal;
mod predicate;

pub(crate) use bounds::{Bounds, Extremes};
pub(crate) use cuts::Cuts;
pub(crate) use domain::Domain;
pub use expression::{ColumnRef, Filter, col};
pub use literal::Literal;
pub(crate) use predicate::{Passing, Predicate, Test};
