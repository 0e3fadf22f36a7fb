//! Giving a scan its rows: from the store, and from the plan where blocks are missing or damaged.

mod by_partition;
mod cache;
mod dynamic;
mod filter;
mod remainder;
mod request;
mod segment;
mod verdicts;
mod whole;

pub(crate) use cache::{Cache, Siblings};
pub(crate) use request::Request;
