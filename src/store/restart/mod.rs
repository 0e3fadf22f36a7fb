//! Warm restarts: closing a store so that its blocks outlive it, and opening one on what an earlier store left.

mod close;
mod recovery;
mod restore;

pub(crate) use close::close;
pub use recovery::Recovery;
pub(crate) use restore::open;
