//! `HashSet` and `BTreeSet` as `array` columns, and their view.

use std::collections::{BTreeSet, HashSet};
use std::fmt;
use std::hash::{BuildHasher, Hash};
use std::marker::PhantomData;

use crate::row::layout::Slot;
use crate::row::{Cell, DataType, encode};

use super::list::{array_of, elements, migration_of_elements};
use super::map::{hash_table_size, tree_size};
use super::{Element, ListView, Migration, NotNull, Record, depth_around};

/// `HashSet` or `BTreeSet`. Other crates cannot name this trait, and so cannot implement it.
pub trait StandardSet: Send + Sync + 'static {
    type Member: Record;

    /// The same members in the same order on every call.
    fn members(&self) -> impl ExactSizeIterator<Item = &Self::Member>;
}

type MemberView<'a, S> = <<S as StandardSet>::Member as Record>::View<'a>;

/// The view of a `HashSet` or `BTreeSet`, `S`. Members come in the order the set gave them.
pub struct SetView<'a, S> {
    object: Option<&'a S>,
    /// If the view is not of an object: a valid array of `S`'s members, whose strings are UTF-8.
    encoded: &'a [u8],
    invariant: PhantomData<fn(S)>,
}

impl<'a, S: StandardSet> SetView<'a, S> {
    /// The number of members.
    pub fn len(self) -> usize {
        self.object.map_or_else(|| self.array().len(), |set| set.members().len())
    }

    /// Whether there are no members.
    pub fn is_empty(self) -> bool {
        self.len() == 0
    }

    /// Each member.
    pub fn iter(self) -> impl Iterator<Item = MemberView<'a, S>> {
        let objects = self.object.into_iter().flat_map(S::members).map(Record::view);
        objects.chain(self.object.is_none().then(|| self.array().iter()).into_iter().flatten())
    }

    /// Whether it has this member, by a linear search.
    pub fn contains<Q>(self, member: Q) -> bool
    where
        MemberView<'a, S>: PartialEq<Q>,
    {
        self.iter().any(|found| found == member)
    }

    fn array(self) -> ListView<'a, S::Member> {
        // SAFETY: it is called only for a view that is not of an object.
        unsafe { ListView::encoded(self.encoded) }
    }
}

impl<S> Clone for SetView<'_, S> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<S> Copy for SetView<'_, S> {}

impl<S: StandardSet> fmt::Debug for SetView<'_, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.iter()).finish()
    }
}

macro_rules! set_record {
    ([$($generics:tt)*] $set:ty, |$this:ident| $structure_size:expr) => {
        impl<$($generics)*> NotNull for $set {}
        impl<$($generics)*> Element for $set {}

        impl<$($generics)*> StandardSet for $set {
            type Member = T;

            fn members(&self) -> impl ExactSizeIterator<Item = &T> {
                self.iter()
            }
        }

        // SAFETY: the payload is an array of `T`, written by the array encoder or copied from a valid one. Iterating
        // a standard set runs no user code, so both passes see the same members.
        unsafe impl<$($generics)*> Record for $set {
            type View<'a> = SetView<'a, Self>;
            const SLOT: Slot = Slot::Variable;
            const DEPTH: usize = depth_around(&[T::DEPTH]);
            const SKIPS: bool = T::SKIPS;

            fn view(&self) -> SetView<'_, Self> {
                SetView { object: Some(self), encoded: &[], invariant: PhantomData }
            }

            fn from_view(view: SetView<'_, Self>) -> Self {
                view.iter().map(T::from_view).collect()
            }

            fn data_type() -> DataType {
                array_of::<T>()
            }

            fn migration(stored: &DataType) -> Option<Migration> {
                migration_of_elements::<T>(stored).filter(Migration::keeps_apart)
            }

            fn holds(cell: Cell<'_>) -> bool {
                cell.children().all(T::holds)
            }

            fn heap_size(&self) -> usize {
                let $this = self;
                $structure_size + self.iter().map(T::heap_size).sum::<usize>()
            }

            fn payload_len(view: SetView<'_, Self>) -> usize {
                view.object.map_or(view.encoded.len(), |set| encode::array_len(elements::<T>(set.iter().map(T::view))))
            }

            fn write(view: SetView<'_, Self>, out: &mut [u8]) {
                match view.object {
                    Some(set) => _ = encode::write_array(elements::<T>(set.iter().map(T::view)), out),
                    None => out.copy_from_slice(view.encoded),
                }
            }

            unsafe fn read(bytes: Option<&[u8]>) -> SetView<'_, Self> {
                SetView { object: None, encoded: bytes.unwrap_or_default(), invariant: PhantomData }
            }
        }
    };
}

set_record!([T: Record + Ord] BTreeSet<T>, |set| tree_size(set.len(), size_of::<T>()));
set_record!(
    [T: Record + Eq + Hash, S: BuildHasher + Default + Send + Sync + 'static] HashSet<T, S>,
    |set| hash_table_size(set.capacity(), size_of::<T>())
);
