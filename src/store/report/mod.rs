//! The storage report: what each dataset holds, what happened to it, and what would help.

mod advice;
mod chart;
mod diagnose;
mod gather;
mod html;
mod json;
mod lineages;
mod sizing;
mod summary;
mod table;

pub use advice::Advice;
pub(crate) use lineages::{Lineage, LineageFacts, Lineages};
pub use summary::{DatasetReport, Report};
