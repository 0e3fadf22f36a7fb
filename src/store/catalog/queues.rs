//! One shard's classes, and the queues that their records wait in.
//!
//! Each stored record is in exactly one queue of its class. So a dataset's blocks can be listed without looking at
//! any others, and eviction passes over a protected dataset in one step.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::store::block::{Class, RecordId, RecordTable};
use crate::store::policy::{Heap, Nodes};
use crate::store::types::{DatasetId, Origin};

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(super) enum Queue {
    /// Copies in memory at named levels, by their last use.
    Age,
    /// Copies in memory at `AUTO`, by their worth.
    Worth,
    /// Those of them that are new, by their last use.
    Window,
    /// Files of recomputable blocks, by their last use.
    Files,
    /// Irreplaceable values so small that spilling them frees nothing, by their last use.
    Tiny,
    /// Copies that cannot go at all, and those that were pinned when eviction reached them.
    Aside,
}

const QUEUES: usize = Queue::Aside as usize + 1;

/// The classes that a search for a victim passes over, each in one step.
#[derive(Clone, Copy, Default)]
pub(super) struct Spared<'a> {
    pub(super) dataset: Option<&'a DatasetId>,
    pub(super) irreplaceable: bool,
}

impl<'a> Spared<'a> {
    pub(super) const NONE: Self = Self::dataset(None);

    pub(super) const fn dataset(dataset: Option<&'a DatasetId>) -> Self {
        Self { dataset, irreplaceable: false }
    }

    #[inline]
    pub(super) fn includes(self, class: &Class) -> bool {
        self.dataset.is_some() && class.dataset.as_ref() == self.dataset
            || self.irreplaceable && class.origin() == Origin::Irreplaceable
    }
}

struct Member {
    class: Arc<Class>,
    heaps: [Heap; QUEUES],
    /// The key under which each queue is in `fronts`. It may be lower than that of the queue's first record.
    listed: [Option<u64>; QUEUES - 1],
    /// Its records, stored or not, and the inserts that are about to add one.
    users: usize,
}

#[derive(Default)]
pub(super) struct Queues {
    /// They are boxed because the list stays as long as it ever was, until it is empty.
    members: Vec<Option<Box<Member>>>,
    free_numbers: Vec<u32>,
    latest: Option<u32>,
    /// The hash of each class's dataset, and its number. A class leaves this when its dataset is removed.
    by_dataset: BTreeSet<(u64, u32)>,
    /// For each kind of queue, the classes in the order of their first records.
    fronts: [BTreeSet<(u64, u32)>; QUEUES - 1],
}

impl Queues {
    #[inline]
    pub(super) fn class(&self, number: u32) -> &Arc<Class> {
        &self.members[number as usize].as_ref().expect("the class is in use").class
    }

    /// The class that was last joined, if it is still open. The next block is likely to be of it too.
    #[inline]
    pub(super) fn latest(&self) -> Option<&Arc<Class>> {
        self.latest.map(|number| self.class(number))
    }

    #[inline]
    pub(super) fn set_latest(&mut self, number: u32) {
        self.latest = Some(number);
    }

    /// The classes of a dataset with this hash, and perhaps of others.
    #[inline]
    pub(super) fn classes_of(&self, dataset_hash: u64) -> impl Iterator<Item = &Arc<Class>> {
        self.by_dataset.range((dataset_hash, 0)..=(dataset_hash, u32::MAX)).map(|&(_, number)| self.class(number))
    }

    pub(super) fn classes(&self) -> impl Iterator<Item = &Arc<Class>> {
        self.by_dataset.iter().map(|&(_, number)| self.class(number))
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    /// Adds a class that has no users yet. `make` is given its number.
    pub(super) fn add_class(&mut self, make: impl FnOnce(u32) -> Class) -> u32 {
        let number =
            self.free_numbers.pop().unwrap_or_else(|| (self.members.push(None), self.members.len() as u32 - 1).1);
        let class = Arc::new(make(number));
        self.by_dataset.insert((class.dataset_hash, number));
        self.members[number as usize] =
            Some(Box::new(Member { class, heaps: Default::default(), listed: Default::default(), users: 0 }));
        number
    }

    /// Keeps new blocks out of a class, and says whether it was still open to them.
    pub(super) fn close_class(&mut self, number: u32) -> bool {
        self.latest.take_if(|latest| *latest == number);
        self.by_dataset.remove(&(self.class(number).dataset_hash, number))
    }

    #[inline]
    pub(super) fn add_user(&mut self, class: u32) {
        member(&mut self.members, class).users += 1;
    }

    /// If that was the last, it returns the class and whether it was still open.
    #[inline]
    pub(super) fn remove_user(&mut self, number: u32) -> Option<(Arc<Class>, bool)> {
        let users = &mut member(&mut self.members, number).users;
        *users -= 1;
        (*users == 0).then(|| self.remove_class(number))
    }

    #[inline]
    pub(super) fn insert(&mut self, records: &RecordTable, class: u32, queue: Queue, id: RecordId, key: u64) {
        let Member { heaps, listed, .. } = member(&mut self.members, class);
        heaps[queue as usize].insert(records, id.get(), key);
        if listed.get(queue as usize).is_some_and(|listed| listed.is_none_or(|listed| key < listed)) {
            self.list(class, queue, Some(key));
        }
    }

    #[inline]
    pub(super) fn remove(&mut self, records: &RecordTable, class: u32, id: RecordId) {
        Heap::remove(&mut member(&mut self.members, class).heaps, records, id.get());
    }

    pub(super) fn renumber(&mut self, records: &RecordTable, class: u32, old: RecordId, new: RecordId) {
        Heap::renumber(&mut member(&mut self.members, class).heaps, records, old.get(), new.get());
    }

    /// The record with the lowest key in the queues of this kind that is not spared.
    #[inline]
    pub(super) fn first(&mut self, records: &RecordTable, queue: Queue, spared: Spared<'_>) -> Option<RecordId> {
        match (self.fronts[queue as usize].len(), self.members.as_slice()) {
            (0, _) => None,
            (_, [Some(only)]) if !spared.includes(&only.class) => {
                only.heaps[queue as usize].first().and_then(RecordId::new)
            }
            _ => self.first_of_several(records, queue, spared),
        }
    }

    #[inline]
    pub(super) fn may_have(&self, queue: Queue) -> bool {
        !self.fronts[queue as usize].is_empty()
    }

    fn first_of_several(&mut self, records: &RecordTable, queue: Queue, spared: Spared<'_>) -> Option<RecordId> {
        loop {
            let is_open_to_eviction = |&&(_, class): &&(u64, u32)| !spared.includes(self.class(class));
            let mut fronts = self.fronts[queue as usize].iter().filter(is_open_to_eviction);
            let (&(_, class), runner_up) = (fronts.next()?, fronts.next().map(|&(key, _)| key));
            let first = member(&mut self.members, class).heaps[queue as usize].first();
            let key = first.map(|first| records.node(first).key());
            if key.is_some_and(|key| runner_up.is_none_or(|runner_up| key <= runner_up)) {
                return first.and_then(RecordId::new);
            }
            self.list(class, queue, key);
        }
    }

    /// A class's stored records, and the number of the queue that each is in.
    pub(super) fn records_of(&self, records: &RecordTable, class: u32) -> impl Iterator<Item = (RecordId, usize)> {
        let heaps = self.members[class as usize].iter().flat_map(|member| member.heaps.iter().enumerate());
        heaps.flat_map(move |(queue, heap)| heap.iter(records).filter_map(RecordId::new).map(move |id| (id, queue)))
    }

    #[cold]
    fn remove_class(&mut self, number: u32) -> (Arc<Class>, bool) {
        let was_open = self.close_class(number);
        let Member { class, listed, .. } = *self.members[number as usize].take().expect("the class is in use");
        self.fronts
            .iter_mut()
            .zip(listed)
            .for_each(|(fronts, key)| key.into_iter().for_each(|key| _ = fronts.remove(&(key, number))));
        self.free_numbers.push(number);
        if self.free_numbers.len() == self.members.len() {
            (self.members, self.free_numbers) = Default::default();
        }
        (class, was_open)
    }

    fn list(&mut self, class: u32, queue: Queue, key: Option<u64>) {
        let fronts = &mut self.fronts[queue as usize];
        if let Some(old) = std::mem::replace(&mut member(&mut self.members, class).listed[queue as usize], key) {
            fronts.remove(&(old, class));
        }
        fronts.extend(key.map(|key| (key, class)));
    }
}

#[inline]
fn member(members: &mut [Option<Box<Member>>], class: u32) -> &mut Member {
    members[class as usize].as_mut().expect("the class is in use")
}
