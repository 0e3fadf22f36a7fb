//! `HashMap` and `BTreeMap` as `map` columns, and their view.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::hash::{BuildHasher, Hash};
use std::marker::PhantomData;

use crate::row::layout::{Slot, map_arrays};
use crate::row::{DataType, encode};

use super::list::elements;
use super::{Element, ListView, Migration, NotNull, Record, allocation_size, depth_around};

/// `HashMap` or `BTreeMap`. Other crates cannot name this trait, and so cannot implement it.
pub trait StandardMap: Send + Sync + 'static {
    type Key: Record;
    type Value: Record;

    /// The same entries in the same order on every call.
    fn entries(&self) -> impl ExactSizeIterator<Item = (&Self::Key, &Self::Value)>;

    /// The heap memory of the map's own table or nodes.
    fn structure_size(&self) -> usize;
}

impl<K: Record, V: Record, S: Send + Sync + 'static> StandardMap for HashMap<K, V, S> {
    type Key = K;
    type Value = V;

    fn entries(&self) -> impl ExactSizeIterator<Item = (&K, &V)> {
        self.iter()
    }

    fn structure_size(&self) -> usize {
        hash_table_size(self.capacity(), size_of::<(K, V)>())
    }
}

impl<K: Record, V: Record> StandardMap for BTreeMap<K, V> {
    type Key = K;
    type Value = V;

    fn entries(&self) -> impl ExactSizeIterator<Item = (&K, &V)> {
        self.iter()
    }

    fn structure_size(&self) -> usize {
        tree_size(self.len(), size_of::<K>() + size_of::<V>())
    }
}

/// A power-of-two table, at most 7/8 full, with a control byte for each bucket and 16 more.
pub(super) fn hash_table_size(capacity: usize, entry: usize) -> usize {
    if capacity == 0 { 0 } else { allocation_size((capacity + 1).next_power_of_two() * (entry + 1) + 16) }
}

/// Nodes have room for 11 entries and, once there are several, hold 5 at least.
pub(super) fn tree_size(len: usize, entry: usize) -> usize {
    let nodes = if len <= 11 { len.min(1) } else { len / 5 + 1 };
    nodes * allocation_size(11 * entry + 32)
}

type KeyView<'a, M> = <<M as StandardMap>::Key as Record>::View<'a>;
type ValueView<'a, M> = <<M as StandardMap>::Value as Record>::View<'a>;

/// The view of a `HashMap` or `BTreeMap`, `M`. Entries come in the order the map gave them.
pub struct MapView<'a, M> {
    object: Option<&'a M>,
    /// If the view is not of an object: a valid encoded map of `M`'s types, whose strings are UTF-8.
    encoded: &'a [u8],
    invariant: PhantomData<fn(M)>,
}

impl<'a, M: StandardMap> MapView<'a, M> {
    /// The number of entries.
    pub fn len(self) -> usize {
        self.object.map_or_else(|| self.arrays().0.len(), |map| map.entries().len())
    }

    /// Whether there are no entries.
    pub fn is_empty(self) -> bool {
        self.len() == 0
    }

    /// Each key with its value.
    pub fn iter(self) -> impl Iterator<Item = (KeyView<'a, M>, ValueView<'a, M>)> {
        let objects = self.object.into_iter().flat_map(M::entries).map(|(key, value)| (key.view(), value.view()));
        let arrays = self.object.is_none().then(|| self.arrays());
        objects.chain(arrays.into_iter().flat_map(|(keys, values)| keys.iter().zip(values.iter())))
    }

    /// The value for `key`, found by a linear search.
    pub fn get<Q>(self, key: Q) -> Option<ValueView<'a, M>>
    where
        KeyView<'a, M>: PartialEq<Q>,
    {
        self.iter().find(|entry| entry.0 == key).map(|entry| entry.1)
    }

    fn arrays(self) -> (ListView<'a, M::Key>, ListView<'a, M::Value>) {
        let (keys, values) = map_arrays(self.encoded);
        // SAFETY: a valid map is two valid arrays.
        unsafe { (ListView::encoded(keys), ListView::encoded(values)) }
    }
}

impl<M> Clone for MapView<'_, M> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<M> Copy for MapView<'_, M> {}

impl<M: StandardMap> fmt::Debug for MapView<'_, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}

macro_rules! map_record {
    ([$($generics:tt)*] $map:ty) => {
        impl<$($generics)*> NotNull for $map {}
        impl<$($generics)*> Element for $map {}

        // SAFETY: the payload is a map of `K` and `V`, written by the map encoder or copied from a
        // valid one. Iterating a standard map runs no user code, so both passes see the same entries.
        unsafe impl<$($generics)*> Record for $map {
            type View<'a> = MapView<'a, Self>;
            const SLOT: Slot = Slot::Variable;
            const DEPTH: usize = depth_around(&[K::DEPTH, V::DEPTH]);
            const SKIPS: bool = K::SKIPS || V::SKIPS;

            fn view(&self) -> MapView<'_, Self> {
                MapView { object: Some(self), encoded: &[], invariant: PhantomData }
            }

            fn from_view(view: MapView<'_, Self>) -> Self {
                view.iter().map(|(key, value)| (K::from_view(key), V::from_view(value))).collect()
            }

            fn data_type() -> DataType {
                DataType::Map { key: Box::new(K::data_type()), value: Box::new(V::data_type()), nullable: V::NULLABLE }
            }

            fn migration(stored: &DataType) -> Option<Migration> {
                let DataType::Map { key, value, nullable } = stored else { return None };
                let parts = vec![K::migration(key).filter(Migration::keeps_apart)?, V::migration(value)?];
                (*nullable == V::NULLABLE).then(|| Migration::inside(parts))
            }

            fn holds(cell: crate::row::Cell<'_>) -> bool {
                let map = cell.get::<crate::row::Map<'_>>().ok().flatten();
                map.is_none_or(|map| map.keys().iter().all(K::holds) && map.values().iter().all(V::holds))
            }

            fn heap_size(&self) -> usize {
                self.structure_size() + self.iter().map(|(key, value)| key.heap_size() + value.heap_size()).sum::<usize>()
            }

            fn payload_len(view: MapView<'_, Self>) -> usize {
                view.object.map_or(view.encoded.len(), |map| {
                    encode::map_len(elements::<K>(map.keys().map(K::view)), elements::<V>(map.values().map(V::view)))
                })
            }

            fn write(view: MapView<'_, Self>, out: &mut [u8]) {
                match view.object {
                    Some(map) => {
                        encode::write_map(elements::<K>(map.keys().map(K::view)), elements::<V>(map.values().map(V::view)), out);
                    }
                    None => out.copy_from_slice(view.encoded),
                }
            }

            unsafe fn read(bytes: Option<&[u8]>) -> MapView<'_, Self> {
                MapView { object: None, encoded: bytes.unwrap_or_default(), invariant: PhantomData }
            }
        }
    };
}

map_record!([K: NotNull + Ord, V: Record] BTreeMap<K, V>);
map_record!([K: NotNull + Eq + Hash, V: Record, S: BuildHasher + Default + Send + Sync + 'static] HashMap<K, V, S>);
