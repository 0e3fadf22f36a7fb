//! The priority queue behind every eviction order: a pairing heap whose links lie in the blocks' own records.
//!
//! A list would not do. Hits take no lock, so they cannot move a block. They leave a time stamp, and a block that
//! reaches the front with a newer stamp is queued again under that one, somewhere in the middle. That gives exactly
//! the order that moving it at each hit would. Keys that arrive in order form a chain, which costs what a list does.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

/// No node has this number.
const NONE: u32 = 0;
/// The child of a node that has been removed.
const REMOVED: u32 = u32::MAX;

/// A block's place in one heap. Only the holder of the heap uses it. It is made of atomics because other threads
/// have references to the record around it.
#[derive(Default)]
pub(crate) struct Node {
    /// In halves, so that a node takes 20 bytes and not 24.
    key: [AtomicU32; 2],
    /// The parent of a first child, and otherwise the sibling before it.
    before: AtomicU32,
    sibling: AtomicU32,
    child: AtomicU32,
}

/// Finds nodes by their numbers.
pub(crate) trait Nodes {
    fn node(&self, number: u32) -> &Node;
}

impl Node {
    #[inline]
    pub(crate) fn key(&self) -> u64 {
        u64::from(self.key[0].load(Relaxed)) | u64::from(self.key[1].load(Relaxed)) << 32
    }

    /// Of a queued node. It is the next in line if keys arrive in order.
    #[inline]
    pub(crate) fn first_child(&self) -> Option<u32> {
        Some(self.child.load(Relaxed)).filter(|&child| child != NONE)
    }

    /// False from its removal until it is inserted again.
    #[inline]
    pub(crate) fn is_queued(&self) -> bool {
        self.child.load(Relaxed) != REMOVED
    }

    #[inline]
    fn reset(&self, key: u64) {
        self.key[0].store(key as u32, Relaxed);
        self.key[1].store((key >> 32) as u32, Relaxed);
        [&self.before, &self.sibling, &self.child].into_iter().for_each(|link| link.store(NONE, Relaxed));
    }
}

#[derive(Default)]
pub(crate) struct Heap {
    root: u32,
    /// A node with a late key, under which a later one can be hung at no cost.
    tail: u32,
}

impl Heap {
    /// The node with the lowest key.
    #[inline]
    pub(crate) fn first(&self) -> Option<u32> {
        (self.root != NONE).then_some(self.root)
    }

    #[inline]
    pub(crate) fn insert(&mut self, nodes: &impl Nodes, number: u32, key: u64) {
        nodes.node(number).reset(key);
        if self.tail != NONE && key >= nodes.node(self.tail).key() {
            adopt(nodes, std::mem::replace(&mut self.tail, number), number);
            return;
        }
        self.root = meld(nodes, self.root, number);
        if self.tail == NONE {
            self.tail = number;
        }
    }

    /// Takes a node out of whichever of `heaps` has it.
    #[inline]
    pub(crate) fn remove(heaps: &mut [Self], nodes: &impl Nodes, number: u32) {
        let node = nodes.node(number);
        let (before, sibling) = (node.before.load(Relaxed), node.sibling.load(Relaxed));
        // No key among its children is lower than its own, so they can stand in its place.
        let successor = match merge_siblings(nodes, node.child.load(Relaxed)) {
            NONE => sibling,
            children => {
                nodes.node(children).sibling.store(sibling, Relaxed);
                set_before(nodes, sibling, children);
                children
            }
        };
        set_before(nodes, successor, before);
        redirect(heaps, nodes, number, successor, before);
        node.child.store(REMOVED, Relaxed);
    }

    /// Gives the place of node `old`, in whichever of `heaps` has it, to node `new`.
    pub(crate) fn renumber(heaps: &mut [Self], nodes: &impl Nodes, old: u32, new: u32) {
        let (from, to) = (nodes.node(old), nodes.node(new));
        to.reset(from.key());
        to.before.store(from.before.load(Relaxed), Relaxed);
        for (from, to) in [(&from.sibling, &to.sibling), (&from.child, &to.child)] {
            to.store(from.load(Relaxed), Relaxed);
            set_before(nodes, from.load(Relaxed), new);
        }
        redirect(heaps, nodes, old, new, new);
    }

    /// Every node, in no order.
    pub(crate) fn iter(&self, nodes: &impl Nodes) -> impl Iterator<Item = u32> {
        let mut unvisited = Vec::from_iter(self.first());
        std::iter::from_fn(move || {
            let number = unvisited.pop()?;
            let links = [&nodes.node(number).sibling, &nodes.node(number).child].map(|link| link.load(Relaxed));
            unvisited.extend(links.into_iter().filter(|&link| link != NONE));
            Some(number)
        })
    }
}

/// Makes what leads to node `old` lead to `new`, and a heap whose tail it is have `new_tail`.
#[inline]
fn redirect(heaps: &mut [Heap], nodes: &impl Nodes, old: u32, new: u32, new_tail: u32) {
    let before = nodes.node(old).before.load(Relaxed);
    if before != NONE {
        let before = nodes.node(before);
        if before.child.load(Relaxed) == old { &before.child } else { &before.sibling }.store(new, Relaxed);
    }
    if let Some(heap) = heaps.iter_mut().find(|heap| heap.root == old || heap.tail == old) {
        heap.root = if heap.root == old { new } else { heap.root };
        heap.tail = if heap.tail == old { new_tail } else { heap.tail };
    }
}

#[inline]
fn set_before(nodes: &impl Nodes, number: u32, before: u32) {
    if number != NONE {
        nodes.node(number).before.store(before, Relaxed);
    }
}

/// Makes `child` the first child of `parent`.
#[inline]
fn adopt(nodes: &impl Nodes, parent: u32, child: u32) {
    let (former, node) = (nodes.node(parent).child.load(Relaxed), nodes.node(child));
    nodes.node(parent).child.store(child, Relaxed);
    node.before.store(parent, Relaxed);
    node.sibling.store(former, Relaxed);
    set_before(nodes, former, child);
}

/// Joins two trees, of which the first may be empty, and returns the root.
fn meld(nodes: &impl Nodes, one: u32, other: u32) -> u32 {
    if one == NONE {
        return other;
    }
    let (root, child) = if nodes.node(other).key() < nodes.node(one).key() { (other, one) } else { (one, other) };
    adopt(nodes, root, child);
    root
}

/// Joins `first` and the siblings after it in pairs, and then the pairs from the last to the first.
#[inline]
fn merge_siblings(nodes: &impl Nodes, mut first: u32) -> u32 {
    if first == NONE || nodes.node(first).sibling.load(Relaxed) == NONE {
        return first;
    }
    let (sibling, mut pairs, mut root) = (|number| nodes.node(number).sibling.load(Relaxed), NONE, NONE);
    while first != NONE {
        let second = sibling(first);
        let rest = if second == NONE { NONE } else { sibling(second) };
        let pair = meld(nodes, second, first);
        nodes.node(pair).sibling.store(pairs, Relaxed);
        (pairs, first) = (pair, rest);
    }
    while pairs != NONE {
        let rest = sibling(pairs);
        (root, pairs) = (meld(nodes, root, pairs), rest);
    }
    root
}

#[cfg(all(test, not(shuttle)))]
mod tests {
    use std::cell::Cell;
    use std::collections::BTreeSet;

    use super::*;

    /// It counts the nodes that are looked at.
    struct Table(Vec<Node>, Cell<usize>);

    impl Nodes for Table {
        fn node(&self, number: u32) -> &Node {
            self.1.set(self.1.get() + 1);
            &self.0[number as usize]
        }
    }

    fn table(len: usize) -> Table {
        Table(std::iter::repeat_with(Node::default).take(len).collect(), Cell::new(0))
    }

    #[test]
    fn two_heaps_agree_with_sorted_sets() {
        let (nodes, mut random) = (table(200), fastrand::Rng::with_seed(1));
        let (mut heaps, mut sets) = ([Heap::default(), Heap::default()], [BTreeSet::new(), BTreeSet::new()]);
        let mut unused: Vec<u32> = (1..200).collect();
        for step in 0..20_000 {
            let which = random.usize(..2);
            let chosen = if random.bool() { sets[which].first() } else { random.choice(&sets[which]) }.copied();
            match (random.u8(..8), chosen, unused.pop()) {
                (0..3, Some((key, number)), spare) => {
                    Heap::remove(&mut heaps, &nodes, number);
                    sets[which].remove(&(key, number));
                    unused.extend(spare.into_iter().chain([number]));
                }
                (3, Some((key, old)), Some(new)) => {
                    Heap::renumber(&mut heaps, &nodes, old, new);
                    sets[which].remove(&(key, old));
                    sets[which].insert((key, new));
                    unused.push(old);
                }
                (_, _, Some(number)) => {
                    let key = if random.bool() { step } else { random.u64(..=step) } << 20;
                    heaps[which].insert(&nodes, number, key);
                    sets[which].insert((key, number));
                }
                _ => {}
            }
            for (heap, set) in heaps.iter().zip(&sets) {
                assert_eq!(heap.first().map(|first| nodes.node(first).key()), set.first().map(|first| first.0));
                assert!(
                    step % 50 != 0
                        || heap.iter(&nodes).map(|n| (nodes.node(n).key(), n)).collect::<BTreeSet<_>>() == *set
                );
            }
        }
    }

    #[test]
    fn keys_that_arrive_in_order_cost_a_constant_each() {
        let (nodes, mut heaps) = (table(10_001), [Heap::default()]);
        (1..=10_000).for_each(|number| heaps[0].insert(&nodes, number, number.into()));
        for number in 1..=10_000 {
            nodes.1.set(0);
            assert_eq!(heaps[0].first(), Some(number));
            Heap::remove(&mut heaps, &nodes, number);
            assert!(nodes.1.get() < 10);
        }
    }
}
