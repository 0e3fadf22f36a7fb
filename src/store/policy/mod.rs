//! Which blocks are worth their room, as functions of numbers: no locks, no I/O, and no knowledge of how blocks are
//! stored. The catalog feeds it, and acts on its answers. `docs/design.md` derives the rules of `AUTO`.

mod auto;
mod clock;
mod costs;
mod estimate;
mod ghosts;
mod heap;
mod history;
mod tally;
mod window;

pub(crate) use auto::{Bid, Candidate, Choice, Resident, Step};
pub(crate) use clock::{Clock, PendingTicks, in_budgets};
pub use costs::Costs;
pub(crate) use costs::{Meters, Speeds};
pub(crate) use estimate::Cost;
pub(crate) use ghosts::{GhostEntry, GhostKey, GhostList, ghost_bytes};
pub(crate) use heap::{Heap, Node, Nodes};
pub(crate) use history::History;
pub(crate) use tally::{Averages, Tallies, Tally};
pub(crate) use window::Window;
