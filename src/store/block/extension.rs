//! All that the record of a copy in memory has no room for, unless its value is in a cell. It is on the heap, and charged as a loan.

use std::sync::Arc;
use std::time::Duration;

use crate::arena::Loan;
use crate::row::typed::allocation_size;

use super::class::Class;
use super::key::Key;
use super::parts::MemoryCopy;

pub(crate) struct Extension {
    pub(crate) memory: MemoryCopy,
    pub(crate) facts: Facts,
    pub(super) key_tail: Box<[u8]>,
    _charge: Loan,
    /// Declared last, so that a class is gone only once the objects of its blocks are.
    pub(super) class: Option<Arc<Class>>,
}

/// What is the same for both copies of a block.
#[derive(Clone, Copy)]
pub(crate) struct Facts {
    pub(crate) compute_time: Duration,
    /// Its size in memory in the form that it is written or promoted in, and so before `AUTO` compresses it.
    pub(crate) memory_bytes: usize,
    /// The plain length of its largest chunk, or of the one that its largest object would take.
    pub(crate) largest_chunk: usize,
}

impl Extension {
    /// `charge` covers [`Extension::bytes_with`] of the key's tail.
    pub(crate) fn new(key: &Key<'_>, memory: MemoryCopy, facts: Facts, charge: Loan) -> Box<Self> {
        Box::new(Self { memory, facts, key_tail: key.tail().into(), _charge: charge, class: None })
    }

    /// The heap memory of one whose key has a tail of `tail_len` bytes, without its parts.
    pub(crate) fn bytes_with(tail_len: usize) -> usize {
        allocation_size(size_of::<Self>()) + allocation_size(tail_len)
    }
}
