//! The union of two datasets. `shortcut` keeps a long chain of unions fast.

use std::sync::Arc;

use crate::Record;

use super::Dataset;
use super::node::{Node, Step};
use super::shortcut::Shortcut;

impl<T: Record> Dataset<T> {
    /// This dataset's partitions, and then those of `other`.
    ///
    /// Any number of datasets may be folded with this, in any order. Each call takes constant time, and a read finds
    /// its partition among `n` folded datasets in O(log n) steps.
    ///
    /// # Panics
    /// There would be more than `u32::MAX` partitions.
    pub fn union(&self, other: &Self) -> Self {
        let (sides, first_count) = ([Arc::clone(&self.node), Arc::clone(&other.node)], self.partitions());
        let partitions = first_count.checked_add(other.partitions()).expect("too many partitions");
        let shortcut = if first_count >= other.partitions() {
            Shortcut::new(&self.node, 0..first_count, Node::shortcut)
        } else {
            Shortcut::new(&other.node, first_count..partitions, Node::shortcut)
        };
        let input = move |partition: u32| partition.checked_sub(first_count).map_or((0, partition), |rest| (1, rest));
        let parents = sides.iter().map(|side| Arc::clone(side) as _).collect();
        let open = move |_, partition| sides[input(partition).0].open(input(partition).1);
        let mut step = Step::new("union", parents, move |partition| Some(input(partition)), open);
        step.shortcut = Some(shortcut);
        Self::new(&self.header().store, partitions, step)
    }
}

#[cfg(all(test, not(shuttle)))]
mod tests {
    use std::collections::VecDeque;
    use std::sync::atomic::{AtomicI64, Ordering};

    use crate::checkpoint::Checkpoints;
    use crate::{BlockManager, Error};

    use super::*;

    /// Whether dataset `n` goes on the right of the chain: a left fold, a right fold, and a mixture.
    const FOLDS: [fn(i64) -> bool; 3] = [|_| true, |_| false, |n| n % 3 == 0];

    struct Chain {
        store: BlockManager,
        /// Element `n` is the union of the sources 0 to `n`, each of which has one partition.
        unions: Vec<Dataset<i64>>,
        items: Vec<i64>,
        /// Added to every item when it is computed.
        drift: Arc<AtomicI64>,
        _folder: tempfile::TempDir,
    }

    impl Chain {
        fn new(len: i64, goes_right: fn(i64) -> bool) -> Self {
            let (folder, drift) = (tempfile::tempdir().unwrap(), Arc::new(AtomicI64::new(0)));
            let builder = BlockManager::builder().memory(64 << 20).checkpoints(Checkpoints::directory(folder.path()));
            let store = builder.build().unwrap();
            let source = |n: i64| {
                let drift = Arc::clone(&drift);
                Dataset::from_fn(&store, 1, move |_| [n + drift.load(Ordering::Relaxed)])
            };
            let (mut unions, mut items) = (vec![source(0)], VecDeque::from([0]));
            for n in 1..len {
                let last = unions.last().unwrap();
                unions.push(if goes_right(n) { last.union(&source(n)) } else { source(n).union(last) });
                if goes_right(n) { items.push_back(n) } else { items.push_front(n) }
            }
            Self { store, unions, items: items.into(), drift, _folder: folder }
        }

        fn collect(&self) -> Result<Vec<i64>, Error> {
            self.unions.last().unwrap().collect()
        }

        /// Checks the items, and returns how many unions a read passes through on average.
        fn steps_per_partition(&self) -> u64 {
            let reads = |union: &Dataset<i64>| {
                let settings = union.header().settings();
                settings.runs.computed() + settings.runs.recomputes
            };
            let before: u64 = self.unions.iter().map(reads).sum();
            assert_eq!(self.collect().unwrap(), self.items);
            (self.unions.iter().map(reads).sum::<u64>() - before) / self.items.len() as u64
        }
    }

    #[test]
    fn a_read_takes_few_steps_however_long_the_chain() {
        for (len, fold) in [300, 3000].into_iter().flat_map(|len| FOLDS.map(|fold| (len, fold))) {
            let chain = Chain::new(len, fold);
            assert!(chain.steps_per_partition() < 50);
            assert!(chain.unions.last().unwrap().lineage().len() < 250 * len as usize);
        }
    }

    #[test]
    fn persisted_and_checkpointed_unions_are_not_skipped_and_the_rest_still_are() {
        for fold in FOLDS {
            let chain = Chain::new(1000, fold);
            chain.unions[40].checkpoint("first").unwrap();
            let cached = chain.unions[333].cache().unwrap();
            assert!(chain.steps_per_partition() < 80);
            assert_eq!(chain.store.dataset_status(cached.id()).len(), 334);

            chain.drift.store(1000, Ordering::Relaxed);
            let unchanged = || chain.collect().unwrap().into_iter().filter(|n| *n < 1000).count();
            assert_eq!(unchanged(), 334);
            cached.unpersist();
            assert_eq!(unchanged(), 41);
        }
    }

    #[test]
    fn unpersisted_unions_are_skipped_again() {
        let chain = Chain::new(1000, FOLDS[0]);
        chain.unions.iter().for_each(|union| union.cache().unwrap().unpersist());
        assert!(chain.steps_per_partition() < 50);
    }

    #[test]
    fn a_union_at_any_height_still_makes_its_checks() {
        for height in 1..70 {
            let chain = Chain::new(70, FOLDS[2]);
            let _ = chain.unions[height].clone().non_repeatable();
            chain.collect().unwrap();
            assert_eq!(chain.unions[height].header().settings().runs.computed(), height as u64 + 1);
            assert!(matches!(chain.collect(), Err(Error::NotRecomputable { .. })));

            let chain = Chain::new(70, FOLDS[2]);
            let _ = chain.unions[height].clone().check_contents();
            chain.collect().unwrap();
            assert_eq!(chain.unions[height].header().settings().runs.computed(), height as u64 + 1);
            chain.drift.store(1, Ordering::Relaxed);
            assert!(matches!(chain.collect(), Err(Error::RecomputeDiffers { .. })));
        }
    }

    #[test]
    fn a_checkpoint_releases_the_unions_below_it_and_the_chain_grows_on() {
        let mut chain = Chain::new(100, FOLDS[0]);
        chain.unions[80].checkpoint("middle").unwrap();
        drop(chain.unions.drain(..80));
        // Every source holds a clone.
        assert_eq!(Arc::strong_count(&chain.drift), 1 + 19);
        for n in 100..1000 {
            chain.unions.push(chain.unions.last().unwrap().union(&Dataset::from_collection(&chain.store, 1, [n])));
            chain.items.push(n);
        }
        assert!(chain.steps_per_partition() < 80);
    }

    #[test]
    fn the_report_names_only_the_top_of_a_recomputed_chain() {
        let chain = Chain::new(200, FOLDS[0]);
        (0..2).for_each(|_| drop(chain.collect().unwrap()));
        assert_eq!(chain.store.report().datasets.len(), 1);
    }

    #[test]
    fn a_dataset_may_be_both_sides_or_have_no_partitions() {
        let store = BlockManager::builder().memory(8 << 20).build().unwrap();
        let (pair, empty) = (Dataset::from_collection(&store, 2, [0, 1]), Dataset::from_fn(&store, 0, |_| [9]));
        let padded = (0..100).fold(pair, |all, _| empty.union(&all).union(&empty));
        let doubled = (0..30).fold(padded, |all, _| all.union(&all));
        assert_eq!(doubled.partitions(), 1 << 31);
        assert_eq!(doubled.take(5).unwrap(), [0, 1, 0, 1, 0]);
    }
}
