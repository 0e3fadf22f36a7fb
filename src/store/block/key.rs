//! A block's id in the form that records keep it in.
//!
//! The dataset and the kind of member are in the record's class, which many blocks share. The first eight bytes of
//! the member, its *head*, are in the record. The rest, its *tail*, lies with the value.

use std::hash::{BuildHasher, Hasher};

use crate::store::types::{BlockId, DatasetId, Member};

/// It pads names. UTF-8 never has this byte.
pub(super) const PADDING: u8 = 0xff;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum MemberKind {
    Whole,
    Number,
    Pair,
    Name,
}

/// What a class has of a key, except the name of a named dataset. It is compared in two instructions.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Scope {
    dataset_number: u64,
    dataset_kind: u8,
    pub(super) member_kind: MemberKind,
}

#[derive(Clone, Copy)]
pub(crate) struct Key<'a> {
    pub(crate) id: &'a BlockId,
    /// Records keep its lower half.
    pub(crate) hash: u64,
    pub(crate) scope: Scope,
    pub(super) head: u64,
    pair_tail: [u8; 4],
    /// Its scope and head may be those of another key too, so names or tails must be compared.
    pub(super) is_long: bool,
}

/// Hashes a dataset, or the lack of one.
#[inline]
pub(crate) fn hash_dataset(dataset: Option<&DatasetId>, hasher: &impl BuildHasher) -> u64 {
    match dataset.map_or((0, 0, None), DatasetId::parts) {
        (kind, number, None) => hasher.hash_one((number, kind)),
        (_, _, Some(name)) => hasher.hash_one(name),
    }
}

impl<'a> Key<'a> {
    #[inline(always)]
    pub(crate) fn new(id: &'a BlockId, hasher: &impl BuildHasher) -> Self {
        let (dataset_kind, dataset_number, dataset_name) = id.dataset().map_or((0, 0, None), DatasetId::parts);
        let (member_kind, head, pair_tail, has_tail) = match &id.member {
            Member::Whole => (MemberKind::Whole, 0, 0, false),
            Member::Number(number) => (MemberKind::Number, *number, 0, false),
            Member::Pair(first, second) => (MemberKind::Pair, *first, *second, true),
            Member::Name(name) => (MemberKind::Name, head_of(name.as_bytes()), 0, name.len() >= 8),
        };
        let (scope, is_long) =
            (Scope { dataset_number, dataset_kind, member_kind }, has_tail || dataset_name.is_some());
        let mut key = Self { id, hash: 0, scope, head, pair_tail: pair_tail.to_le_bytes(), is_long };
        let numbers = u128::from(dataset_number ^ u64::from(dataset_kind << 2 | member_kind as u8) << 56) << 64
            | u128::from(head);
        let mut hasher = hasher.build_hasher();
        hasher.write_u128(numbers);
        if is_long {
            hasher.write(dataset_name.unwrap_or_default().as_bytes());
            hasher.write(key.tail());
        }
        key.hash = hasher.finish();
        key
    }

    #[inline(always)]
    pub(crate) fn short_hash(&self) -> u32 {
        self.hash as u32
    }

    #[inline]
    pub(crate) fn tail(&self) -> &[u8] {
        match &self.id.member {
            Member::Pair(..) => &self.pair_tail,
            Member::Name(name) => name.as_bytes().get(8..).unwrap_or_default(),
            Member::Whole | Member::Number(_) => &[],
        }
    }
}

#[inline]
fn head_of(name: &[u8]) -> u64 {
    match name.first_chunk() {
        Some(head) => u64::from_le_bytes(*head),
        None => name.iter().rfold(u64::MAX, |head, &byte| head << 8 | u64::from(byte)),
    }
}

impl MemberKind {
    /// The tail at the start of `padded`.
    #[inline]
    pub(super) fn tail_in(self, padded: &[u8]) -> &[u8] {
        match self {
            Self::Whole | Self::Number => &[],
            Self::Pair => &padded[..4],
            Self::Name => &padded[..padded.iter().position(|&byte| byte == PADDING).unwrap_or(padded.len())],
        }
    }

    /// Undoes [`Key::new`].
    pub(super) fn id(self, dataset: Option<DatasetId>, head: u64, tail: &[u8]) -> BlockId {
        let member = match self {
            Self::Whole => Member::Whole,
            Self::Number => Member::Number(head),
            Self::Pair => Member::Pair(head, u32::from_le_bytes(tail.try_into().expect("a pair's tail has 4 bytes"))),
            Self::Name => {
                let name = [self.tail_in(&head.to_le_bytes()), tail].concat();
                Member::Name(str::from_utf8(&name).expect("it was a string").into())
            }
        };
        BlockId { dataset, member }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kind_of_id_comes_back_from_its_head_and_padded_tail() {
        let names = ["", "a", "\0", "7 bytes", "8 bytes.", "seven b\u{e9} split inside a character"];
        let numbered = [BlockId::broadcast(1), BlockId::rdd(1, u32::MAX), BlockId::shuffle(1, u64::MAX, u32::MAX)];
        for id in names.into_iter().map(BlockId::key).chain(numbered) {
            let key = Key::new(&id, &std::hash::RandomState::new());
            let padded = [key.tail(), &[PADDING; 3]].concat();
            assert_eq!(
                key.scope.member_kind.id(id.dataset.clone(), key.head, key.scope.member_kind.tail_in(&padded)),
                id
            );
            assert!(key.is_long || key.tail().is_empty());
        }
    }
}
