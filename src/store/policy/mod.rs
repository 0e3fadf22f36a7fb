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

pub(crate) use auto::{Bid, Candidate, IDLEST_SAMPLE, Resident, Step};
pub(crate) use clock::{Clock, PendingTicks, in_budgets};
pub use costs::Costs;
pub(crate) use costs::{Meters, Speeds};
pub(crate) use estimate::Cost;
pub(crate) use ghosts::{GHOSTS_PER_BLOCK, GhostEntry, GhostKey, GhostList, free_ghosts, ghost_bytes, ghosts_for};
pub(crate) use heap::{Heap, Node, Nodes};
pub(crate) use history::History;
pub(crate) use tally::{Averages, Tallies, Tally};
pub(crate) use window::Window;
