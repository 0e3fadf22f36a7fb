//! Single flight: one filler for each missing block, and waiters that cannot deadlock.

mod chain;
mod fills;
mod heartbeat;
mod signal;
mod waiter;

pub(crate) use chain::{Cycle, Request, inherited_fills, producing, putting};
pub(crate) use fills::{Ended, Fills, Ticket};
pub(crate) use heartbeat::{Heartbeat, note_progress};
pub use waiter::Waiter;
