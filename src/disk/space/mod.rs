//! Which bytes of the region files are in use. It does no I/O.

mod allocator;
mod extent;
mod holes;
mod quota;

pub(super) use allocator::{Allocator, Reach, Request, Shortage};
pub(crate) use extent::Extent;
pub(super) use extent::{GRANULE, REGIONS};
pub(super) use holes::Holes;
pub(crate) use quota::Quota;
