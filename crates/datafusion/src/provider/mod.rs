//! What DataFusion sees: the context's new calls, a table for each cached plan, and the leaf that scans it.

mod context;
mod scan;
mod table;

pub use context::SessionContextExt;
