//! Off-heap memory under a hard limit on resident pages.
//!
//! This module needs no store:
//!
//! ```
//! use offheap::arena::Arena;
//!
//! let arena = Arena::new(1 << 20);
//! let mut buffer = arena.allocate(600 << 10)?;
//! buffer.fill(7);
//! assert!(arena.allocate(600 << 10).is_err());
//! drop(buffer);
//! assert!(arena.allocate(1 << 20).is_ok());
//! # Ok::<(), offheap::arena::ArenaError>(())
//! ```

mod buffer;
#[cfg(feature = "store")]
mod cells;
mod extents;
mod handle;
mod heap;
#[cfg(feature = "store")]
mod loan;
mod poison;
mod region;
#[cfg(feature = "store")]
mod slots;

pub use buffer::Buffer;
#[cfg(feature = "store")]
pub(crate) use cells::{Cell, CellHeap, Compacted, Mover};
#[cfg(feature = "store")]
pub(crate) use handle::Shortfall;
pub use handle::{Arena, ArenaError, ArenaStats};
pub use heap::ALIGNMENT;
#[cfg(feature = "store")]
pub(crate) use loan::Loan;
#[cfg(feature = "store")]
pub(crate) use region::trim_system_heap;
#[cfg(feature = "store")]
pub(crate) use slots::{FIRST_SLOT, Slot, SlotTable};
