//! Skip pointers that find a partition at the bottom of a chain of `n` unions in O(log n) steps.
//!
//! A union only forwards each read to one of its sides, so folding `n` datasets would cost up to `n` steps a partition.
//! The chain cannot be flattened when it is built, because any union in it may be persisted or checkpointed later.
//!
//! So each union follows its side with more partitions. Unions that follow one another form a *chain*, and each has one
//! [`Shortcut`] down it. The lengths are those of a skew-binary list (1, 1, 3, 1, 1, 3, 7, ...), which take constant
//! time to build. A read that leaves a chain enters a side with half the partitions at most, so few chains are crossed.
//!
//! A union that must see every read holds a [`Barrier`], which no shortcut passes.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

/// Shorter shortcuts are not taken. A union that is skipped does not count the read for the storage report, and this
/// keeps those counts exact in all but long chains.
const MIN_LENGTH: u32 = 15;

/// How many barriers there are at each height. Chains that branch from one another share this, so a barrier may also
/// close a shortcut in another branch. That costs steps, and changes no result.
#[derive(Clone, Default)]
struct Barriers(Arc<Mutex<BTreeMap<u32, usize>>>);

impl Barriers {
    fn lock(&self) -> MutexGuard<'_, BTreeMap<u32, usize>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Leads from a union to an ancestor in its chain. `N` is the type of the graph's nodes.
pub(super) struct Shortcut<N> {
    barriers: Barriers,
    /// The number of unions in the chain, from its bottom up to and including this one.
    height: u32,
    /// How many steps down the chain `target` is.
    length: u32,
    /// Weak, so that a checkpoint in between still releases its ancestors.
    target: Weak<N>,
    /// The partitions of the union that are the target's.
    partitions: Range<u32>,
}

impl<N> Shortcut<N> {
    /// The shortcut of a new union whose `partitions` are those of `side`. `shortcut_of` gives that of any other union.
    pub(super) fn new(side: &Arc<N>, partitions: Range<u32>, shortcut_of: impl Fn(&N) -> Option<Self>) -> Self {
        let to_side =
            Self { barriers: Barriers::default(), height: 1, length: 1, target: Arc::downgrade(side), partitions };
        let Some(first) = shortcut_of(side) else { return to_side };
        let to_side = Self { barriers: first.barriers.clone(), height: first.height + 1, ..to_side };
        match first.target.upgrade().and_then(|target| shortcut_of(&target)) {
            Some(second) if second.length == first.length => to_side.followed_by(first).followed_by(second),
            _ => to_side,
        }
    }

    fn followed_by(self, next: Self) -> Self {
        let start = self.partitions.start;
        let partitions = start + next.partitions.start..start + next.partitions.end;
        Self { length: self.length + next.length, target: next.target, partitions, ..self }
    }

    /// The ancestor that reads skip to, unless the shortcut is too short or a barrier closes it.
    pub(super) fn target(&self) -> Option<Arc<N>> {
        let skipped = self.height - self.length + 1..self.height;
        let is_open = self.length >= MIN_LENGTH && self.barriers.lock().range(skipped).next().is_none();
        is_open.then(|| self.target.upgrade())?
    }

    /// The target and the number that `partition` has there, if the shortcut is open and leads to that partition.
    pub(super) fn follow(&self, partition: u32) -> Option<(Arc<N>, u32)> {
        let target = self.partitions.contains(&partition).then(|| self.target())??;
        Some((target, partition - self.partitions.start))
    }

    /// Stops other shortcuts from skipping this one's union.
    pub(super) fn barrier(&self) -> Barrier {
        *self.barriers.lock().entry(self.height).or_default() += 1;
        Barrier { barriers: self.barriers.clone(), height: self.height }
    }
}

impl<N> Clone for Shortcut<N> {
    fn clone(&self) -> Self {
        Self {
            barriers: self.barriers.clone(),
            target: self.target.clone(),
            partitions: self.partitions.clone(),
            ..*self
        }
    }
}

/// While this lives, no read skips the union that it was made for.
pub(super) struct Barrier {
    barriers: Barriers,
    height: u32,
}

impl Drop for Barrier {
    fn drop(&mut self) {
        if let Entry::Occupied(mut count) = self.barriers.lock().entry(self.height) {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
            }
        }
    }
}
