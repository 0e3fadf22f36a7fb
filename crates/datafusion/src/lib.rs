#![doc = include_str!("../../../docs/datafusion.md")]
#![deny(missing_docs)]
#![cfg_attr(not(test), deny(clippy::unwrap_used))]

// Each module uses only those before it in this order: runtime, pool, lineage, segment, read, provider.
mod lineage;
mod pool;
mod provider;
mod read;
mod runtime;
mod segment;

pub use pool::OffheapPool;
pub use provider::SessionContextExt;
