//! The names of blocks and of their datasets.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::column::cursor::{Cursor, Decoded, Malformed, Put};

/// A group of blocks that are removed together, and that by default never evict one another.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DatasetId(Group);

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Group {
    Rdd(u32),
    Shuffle(u32),
    Broadcast(u64),
    Named(Arc<str>),
    Lineage(u64),
    Temporary(Arc<str>, u64),
    /// `name@version`, and a number whose upper half is the count of partitions and whose lower is the name's length.
    Versioned(Arc<str>, u64),
}

fn next_number() -> u64 {
    static DATASETS: AtomicU64 = AtomicU64::new(0);
    DATASETS.fetch_add(1, Ordering::Relaxed)
}

impl DatasetId {
    /// The blocks made by [`BlockId::rdd`] with this number.
    pub fn rdd(rdd: u32) -> Self {
        Self(Group::Rdd(rdd))
    }

    /// The blocks made by [`BlockId::shuffle`] with this number.
    pub fn shuffle(shuffle: u32) -> Self {
        Self(Group::Shuffle(shuffle))
    }

    /// A broadcast value and its pieces.
    pub fn broadcast(broadcast: u64) -> Self {
        Self(Group::Broadcast(broadcast))
    }

    /// A dataset under a name of the engine's own. It never equals one of Spark's.
    pub fn named(name: impl Into<Arc<str>>) -> Self {
        Self(Group::Named(name.into()))
    }

    /// A dataset that equals no other, and whose blocks never outlive the process, even in a
    /// [persistent folder](crate::Builder::persistent_disk). It prints as `label#number`.
    pub fn temporary(label: impl Into<Arc<str>>) -> Self {
        Self(Group::Temporary(label.into(), next_number()))
    }

    /// The same, for a dataset with lineage.
    pub(crate) fn unique() -> Self {
        Self(Group::Lineage(next_number()))
    }

    /// The same items cut into another number of partitions are another dataset.
    pub(crate) fn versioned(name: &str, version: &str, partitions: u32) -> Self {
        Self(Group::Versioned(format!("{name}@{version}").into(), u64::from(partitions) << 32 ^ name.len() as u64))
    }

    /// Whether it means the same in another process.
    #[inline]
    pub(crate) fn persists(&self) -> bool {
        !matches!(self.0, Group::Lineage(_) | Group::Temporary(..))
    }

    /// A code for its kind, which is not 0, and the number and name that tell it from others.
    #[inline(always)]
    pub(crate) fn parts(&self) -> (u8, u64, Option<&str>) {
        match &self.0 {
            &Group::Rdd(number) => (1, number.into(), None),
            &Group::Shuffle(number) => (2, number.into(), None),
            &Group::Broadcast(number) => (3, number, None),
            &Group::Lineage(number) => (4, number, None),
            Group::Named(name) => (5, 0, Some(name)),
            Group::Versioned(name, number) => (6, *number, Some(name)),
            &Group::Temporary(_, number) => (7, number, None),
        }
    }

    /// The heap memory of its name.
    pub(crate) fn name_bytes(&self) -> usize {
        match &self.0 {
            Group::Named(name) | Group::Temporary(name, _) | Group::Versioned(name, _) => name.len() + 40,
            _ => 0,
        }
    }

    /// The block with this number in the dataset.
    #[inline]
    pub fn partition(&self, partition: u32) -> BlockId {
        BlockId { dataset: Some(self.clone()), member: Member::Number(partition.into()) }
    }

    /// The block with this name in the dataset.
    pub fn key(&self, name: impl Into<Arc<str>>) -> BlockId {
        BlockId { dataset: Some(self.clone()), member: Member::Name(name.into()) }
    }
}

/// The name of a block. Spark's kinds print and parse as Spark spells them.
///
/// ```
/// use offheap::{BlockId, DatasetId};
///
/// assert_eq!("rdd_5_3".parse::<BlockId>()?, BlockId::rdd(5, 3));
/// let sales = DatasetId::named("sales");
/// assert_eq!(sales.partition(3).dataset(), Some(&sales));
/// assert_eq!(BlockId::key("user/42").dataset(), None);
/// # Ok::<(), offheap::Error>(())
/// ```
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BlockId {
    pub(crate) dataset: Option<DatasetId>,
    pub(crate) member: Member,
}

/// What tells the blocks of one dataset apart.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Member {
    Whole,
    Number(u64),
    Pair(u64, u32),
    Name(Arc<str>),
}

impl BlockId {
    /// `rdd_{rdd}_{partition}`.
    #[inline]
    pub fn rdd(rdd: u32, partition: u32) -> Self {
        Self { dataset: Some(DatasetId::rdd(rdd)), member: Member::Number(partition.into()) }
    }

    /// `shuffle_{shuffle}_{map}_{reduce}`.
    pub fn shuffle(shuffle: u32, map: u64, reduce: u32) -> Self {
        Self { dataset: Some(DatasetId::shuffle(shuffle)), member: Member::Pair(map, reduce) }
    }

    /// `broadcast_{broadcast}`. A piece of it is `DatasetId::broadcast(n).key("piece0")`.
    pub fn broadcast(broadcast: u64) -> Self {
        Self { dataset: Some(DatasetId::broadcast(broadcast)), member: Member::Whole }
    }

    /// `taskresult_{task}`, which is in no dataset.
    pub fn task_result(task: u64) -> Self {
        Self { dataset: None, member: Member::Number(task) }
    }

    /// A name of the engine's own, in no dataset. It never equals one of Spark's.
    pub fn key(name: impl Into<Arc<str>>) -> Self {
        Self { dataset: None, member: Member::Name(name.into()) }
    }

    /// The dataset that the block is in.
    pub fn dataset(&self) -> Option<&DatasetId> {
        self.dataset.as_ref()
    }

    /// Whether it is one number in a dataset that has no name.
    #[inline(always)]
    pub(crate) fn is_numbered(&self) -> bool {
        matches!(self.member, Member::Number(_))
            && !matches!(self.dataset, Some(DatasetId(Group::Named(_) | Group::Versioned(..))))
    }

    /// Whether it has a name of its own, and that starts with `prefix`.
    pub(crate) fn has_prefix(&self, prefix: &str) -> bool {
        matches!(&self.member, Member::Name(name) if name.starts_with(prefix))
    }

    /// The block's number in its dataset, if it has one.
    pub fn partition(&self) -> Option<u32> {
        match (&self.dataset, &self.member) {
            (Some(_), &Member::Number(partition)) => partition.try_into().ok(),
            _ => None,
        }
    }
}

/// An id in a persistent folder: a byte for the kinds of its dataset and member, and then their numbers and names.
impl BlockId {
    pub(crate) fn write(&self, out: &mut Vec<u8>) {
        let put_name = |out: &mut Vec<u8>, name: &str| {
            out.put_count(name.len());
            out.extend_from_slice(name.as_bytes());
        };
        let ((dataset_kind, number, name), first) = (self.dataset().map_or((0, 0, None), DatasetId::parts), out.len());
        out.push(dataset_kind << 2);
        self.dataset.iter().for_each(|_| out.put_varint(number));
        name.into_iter().for_each(|name| put_name(out, name));
        let member_kind = match &self.member {
            Member::Whole => 0,
            &Member::Number(number) => (out.put_varint(number), 1).1,
            &Member::Pair(first, second) => ([first, second.into()].map(|number| out.put_varint(number)), 2).1,
            Member::Name(name) => (put_name(out, name), 3).1,
        };
        out[first] |= member_kind;
    }

    pub(crate) fn encoded(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.write(&mut bytes);
        bytes
    }

    #[inline]
    pub(crate) fn read(input: &mut Cursor<'_>) -> Decoded<Self> {
        let name = |input: &mut Cursor<'_>| {
            str::from_utf8(input.sized()?).map(Arc::from).or(Err(Malformed("a name is not UTF-8")))
        };
        let short = |input: &mut Cursor<'_>| input.count(u32::MAX as usize).map(|number| number as u32);
        let kinds = input.byte()?;
        let group = match kinds >> 2 {
            0 => None,
            1 => Some(Group::Rdd(short(input)?)),
            2 => Some(Group::Shuffle(short(input)?)),
            3 => Some(Group::Broadcast(input.varint()?)),
            5 => Some(input.count(0).and_then(|_| name(input)).map(Group::Named)?),
            6 => Some(input.varint().and_then(|number| Ok(Group::Versioned(name(input)?, number)))?),
            _ => return Err(Malformed("there is no such kind of dataset")),
        };
        let member = match kinds & 3 {
            0 => Member::Whole,
            1 => Member::Number(input.varint()?),
            2 => Member::Pair(input.varint()?, short(input)?),
            _ => Member::Name(name(input)?),
        };
        Ok(Self { dataset: group.map(DatasetId), member })
    }
}

impl fmt::Display for DatasetId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Group::Rdd(rdd) => write!(f, "rdd_{rdd}"),
            Group::Shuffle(shuffle) => write!(f, "shuffle_{shuffle}"),
            Group::Broadcast(broadcast) => write!(f, "broadcast_{broadcast}"),
            Group::Named(name) => f.write_str(name),
            Group::Lineage(number) => write!(f, "dataset_{number}"),
            Group::Temporary(label, number) => write!(f, "{label}#{number}"),
            Group::Versioned(name, _) => f.write_str(name),
        }
    }
}

impl fmt::Display for BlockId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.dataset, &self.member) {
            (None, Member::Name(name)) => return f.write_str(name),
            (None, _) => f.write_str("taskresult")?,
            (Some(dataset), _) => write!(f, "{dataset}")?,
        }
        match &self.member {
            Member::Whole => Ok(()),
            Member::Number(number) => write!(f, "_{number}"),
            Member::Pair(map, reduce) => write!(f, "_{map}_{reduce}"),
            Member::Name(name) => write!(f, "_{name}"),
        }
    }
}

impl fmt::Debug for DatasetId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "DatasetId({self})")
    }
}

impl fmt::Debug for BlockId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "BlockId({self})")
    }
}
