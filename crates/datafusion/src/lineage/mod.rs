//! The plan that fills a cache: how to run it again on the same inputs, and what that is sure to give.

mod fixed_files;
mod plan;
mod repeatability;

pub(crate) use plan::Lineage;
pub(crate) use repeatability::Repeatability;
