//! Vectors of integers, which every encoding comes down to.

mod bits;
mod frame;
#[cfg(all(test, not(shuttle)))]
mod tests;
mod vector;

pub(crate) use bits::{Bits, pack, width_for};
pub(crate) use vector::{Ints, write_ints};
