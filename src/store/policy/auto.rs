//! `AUTO`'s decisions, as functions of numbers alone. Times are in nanoseconds.
//!
//! A block's *density* is the time that each byte of its memory saves on one read. Its *worth* is
//! that times its heat.

use super::costs::Speeds;
use super::history::History;

/// Writing and compressing happen once, and are spread over this many reads.
const READS_PER_MOVE: f64 = 4.0;
/// A block must be worth this many times another to take its room, or equals would swap for ever.
const MARGIN: f64 = 1.5;
/// The heat of a block that was never read before. A one-off scan is made of those.
const NEWCOMER_HEAT: f64 = 0.25;
/// In budgets read. Two reads in a row say little about how soon a third will come.
const SHORTEST_GAP: f64 = 0.25;
/// Blocks are queued by worth, so a long-idle one is found by looking at this many.
pub(crate) const IDLEST_SAMPLE: usize = 16;

/// How a block gives up memory.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(crate) enum Step {
    Compress,
    Spill,
    /// It leaves memory with no write. It may have a file already.
    Leave,
}

/// A block that is in memory, or wants to be.
#[derive(Clone, Copy)]
pub(crate) struct Candidate {
    /// In memory, as it is now.
    pub(crate) bytes: f64,
    /// `None` if it is irreplaceable.
    pub(crate) recompute: Option<f64>,
    pub(crate) may_spill: bool,
    pub(crate) has_file: bool,
    /// The share of its bytes that compressing is expected to leave, if it may be compressed.
    pub(crate) packed_share: Option<f64>,
    pub(crate) uses: u32,
}

impl Candidate {
    /// What it would do to give up memory, and the density of the bytes that this frees.
    pub(crate) fn next_step(self, speeds: Speeds) -> (Step, f64) {
        let density = self.absence(speeds) / self.bytes.max(1.0);
        let packed = self.packed_share.map(|share| (speeds.unpack + speeds.pack / READS_PER_MOVE) / (1.0 - share));
        match packed {
            Some(packed) if packed < density => (Step::Compress, packed),
            _ if !self.has_file && self.is_worth_a_file(speeds, 0.0) => (Step::Spill, density),
            _ => (Step::Leave, density),
        }
    }

    /// A block that goes to disk as it is written must be read back for the read that caused it, too.
    pub(crate) fn is_worth_writing_out(self, speeds: Speeds) -> bool {
        self.is_worth_a_file(speeds, self.file_bytes() * speeds.read)
    }

    /// It is written once the reads so far would have paid for that, which at most doubles the best cost.
    fn is_worth_a_file(self, speeds: Speeds, extra: f64) -> bool {
        let (write, read) = (self.file_bytes() * speeds.write, self.file_bytes() * speeds.read);
        self.may_spill && self.recompute.is_none_or(|time| f64::from(self.uses) * (time - read) > write + extra)
    }

    /// What a read costs while the block is out of memory. A full disk may still take it, but only in
    /// place of another block, so that saves nothing.
    fn absence(self, speeds: Speeds) -> f64 {
        let (recompute, read) = (self.recompute.unwrap_or(f64::INFINITY), self.file_bytes() * speeds.read);
        match (self.has_file, self.may_spill && self.file_bytes() <= speeds.disk_room) {
            (true, _) => read,
            (false, true) => recompute.min(read + self.file_bytes() * speeds.write / READS_PER_MOVE),
            (false, false) => recompute,
        }
    }

    fn file_bytes(self) -> f64 {
        self.bytes + Speeds::FILE_BYTES as f64
    }
}

/// A block in memory, as a bid is weighed against it.
#[derive(Clone, Copy)]
pub(crate) struct Resident {
    pub(crate) density: f64,
    pub(crate) history: History,
}

/// Which of the blocks that were put forward gives up its room.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(crate) enum Choice {
    /// The least worthy one outside the window.
    Least,
    /// The one in the window that was read longest ago.
    OldestNew,
    /// The one of a sample that was read longest ago.
    Idlest,
}

impl Choice {
    pub(crate) fn among<T>(self, least: T, oldest_new: T, idlest: T) -> T {
        match self {
            Self::Least => least,
            Self::OldestNew => oldest_new,
            Self::Idlest => idlest,
        }
    }
}

impl Resident {
    /// Its place in the queue by worth: the logarithm of that, in steps so coarse that a wavering speed seldom
    /// moves it, and then the fine part of its score.
    pub(crate) fn rank(self) -> u64 {
        let density = (self.density.log2().clamp(-64.0, 64.0) * 64.0).round() / 64.0;
        ((self.history.score() + density + 64.0) * f64::from(1 << 24)) as u64
    }

    /// The choice of a request that makes no bid. At least one of the two is given.
    pub(crate) fn least_worthy(least: Option<Self>, oldest_new: Option<Self>) -> Choice {
        let is_lower = |new: Self| least.is_none_or(|least| new.rank() < least.rank());
        if oldest_new.is_some_and(is_lower) { Choice::OldestNew } else { Choice::Least }
    }

    fn worth(self, now: f64) -> f64 {
        self.density * self.history.heat(now)
    }

    /// What a block that leaves the window offers for a place outside it. One read counts in full, so that blocks
    /// that were read once go by age. Beyond that it needs the margin, or a loop would churn the whole cache.
    fn offer(self, now: f64) -> f64 {
        self.density * History { last_heat: (self.history.last_heat / MARGIN).max(1.0), ..self.history }.heat(now)
    }
}

/// What a block that wants memory offers for it.
#[derive(Clone, Copy)]
pub(crate) struct Bid {
    pub(super) density: f64,
    pub(super) heat: f64,
    /// How long ago it was last read.
    pub(crate) gap: Option<f64>,
    pub(super) now: f64,
    pub(crate) bytes: f64,
    pub(crate) joins_window: bool,
}

impl Bid {
    /// The read at hand does not count. In a loop every block would be hottest just as it asks.
    pub(crate) fn new(block: Candidate, before: Option<History>, now: f64, speeds: Speeds) -> Self {
        Self {
            density: block.absence(speeds) / block.bytes.max(1.0),
            heat: before.map_or(NEWCOMER_HEAT, |before| before.heat(now)),
            gap: before.map(|before| now - before.last_use),
            now,
            bytes: block.bytes,
            joins_window: false,
        }
    }

    /// The block that must make way for this one, or `None` if this one is refused.
    pub(crate) fn choose(
        self,
        least: Option<Resident>,
        oldest_new: Option<Resident>,
        idlest: Option<Resident>,
        is_window_full: bool,
    ) -> Option<Choice> {
        if idlest.is_some_and(|idlest| self.beats_idle(idlest)) {
            return Some(Choice::Idlest);
        }
        let (choice, least) =
            least.map(|least| (Choice::Least, least)).or(oldest_new.map(|new| (Choice::OldestNew, new)))?;
        if self.heat * self.density > MARGIN * least.worth(self.now) {
            return Some(choice);
        }
        // A block that has lost its bid gets in only through the window.
        let loses_its_place = |new: Resident| is_window_full && new.offer(self.now) <= least.worth(self.now);
        (self.joins_window && self.is_about_as_dense_as(least))
            .then(|| if oldest_new.is_some_and(loses_its_place) { Choice::OldestNew } else { choice })
    }

    pub(super) fn is_about_as_dense_as(self, resident: Resident) -> bool {
        self.density * MARGIN >= resident.density
    }

    /// Heat fades slowly. This follows a hot set at once, when the old one has stopped being read.
    fn beats_idle(self, Resident { density, history }: Resident) -> bool {
        self.gap
            .is_some_and(|gap| self.density * (self.now - history.last_use) > MARGIN * gap.max(SHORTEST_GAP) * density)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SPEEDS: Speeds = Speeds { write: 2.0, read: 1.0, pack: 4.0, unpack: 1.0, disk_room: 1e12 };

    fn block(milliseconds: f64) -> Candidate {
        Candidate {
            bytes: 1e6,
            recompute: Some(milliseconds * 1e6),
            may_spill: true,
            has_file: false,
            packed_share: None,
            uses: 1,
        }
    }

    fn resident(milliseconds: f64, last_use: f64) -> Option<Resident> {
        Some(Resident { density: milliseconds, history: History::after_use(None, last_use) })
    }

    #[test]
    fn a_block_leaves_memory_in_the_cheapest_way() {
        let step = |block: Candidate| block.next_step(SPEEDS).0;
        assert_eq!([step(block(0.5)), step(block(50.0))], [Step::Leave, Step::Spill]);
        assert_eq!([1, 3].map(|uses| step(Candidate { uses, ..block(2.0) })), [Step::Leave, Step::Spill]);
        assert_eq!(step(Candidate { recompute: None, ..block(0.0) }), Step::Spill);
        assert_eq!(step(Candidate { has_file: true, ..block(50.0) }), Step::Leave);
        assert_eq!(step(Candidate { may_spill: false, packed_share: Some(0.5), ..block(50.0) }), Step::Compress);
    }

    #[test]
    fn a_bid_needs_a_margin_over_its_victim_or_a_victim_that_has_gone_idle() {
        let bid = |milliseconds, last_use: Option<f64>| {
            let before = last_use.map(|time| History::after_use(None, time));
            Bid::new(Candidate { may_spill: false, ..block(milliseconds) }, before, 3.0, SPEEDS)
        };
        let (fresh, idle) = (resident(1.0, 2.9), resident(1.0, 0.0));
        assert_eq!(bid(1.0, Some(2.0)).choose(fresh, None, fresh, false), None, "equals do not swap");
        assert_eq!(bid(2.0, Some(2.0)).choose(fresh, None, fresh, false), Some(Choice::Least));
        assert_eq!(bid(2.0, None).choose(fresh, None, idle, false), None, "a newcomer has little heat, and no gap");
        assert_eq!(bid(1.0, Some(2.0)).choose(fresh, None, idle, false), Some(Choice::Idlest));

        let newcomer = Bid { joins_window: true, ..bid(1.0, None) };
        assert_eq!(newcomer.choose(fresh, idle, None, true), Some(Choice::OldestNew));
        assert_eq!(newcomer.choose(idle, fresh, None, true), Some(Choice::Least));
    }
}
