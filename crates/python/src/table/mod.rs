//! Cached tables: their blocks, filling and scanning them, and finding them again after a restart.

pub(crate) mod fill;
pub(crate) mod names;
mod partition;
mod query;
mod records;
pub(crate) mod scan;
pub(crate) mod state;

pub(crate) use query::Query;
