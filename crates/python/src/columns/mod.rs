//! Between users' Arrow batches and those that are stored. Nothing here touches a store.

pub(crate) mod cutter;
pub(crate) mod filter;
pub(crate) mod layout;
pub(crate) mod source;
pub(crate) mod types;
