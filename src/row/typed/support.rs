//! Helpers for implementations of [`Record`], both this crate's and derived ones.

use crate::row::encode::{self, Fields, Sink};
use crate::row::layout::Geometry;
use crate::row::{Cell, MAX_DEPTH};

use super::Record;

/// Adapts a view to [`Fields`], to encode it as a whole row.
pub(crate) struct RecordFields<'a, T: Record>(pub(crate) T::View<'a>);

impl<T: Record> Fields for RecordFields<'_, T> {
    #[inline(always)]
    fn geometry(&self) -> Geometry {
        const { Geometry::of(T::COLUMNS) }
    }

    #[inline(always)]
    fn each(&self, sink: &mut impl Sink) {
        T::write_columns(self.0, sink);
    }
}

/// The payload length of a struct or tuple that is a field.
#[inline]
pub fn struct_len<T: Record>(view: T::View<'_>) -> usize {
    encode::struct_len(&RecordFields::<T>(view))
}

/// Writes a struct or tuple that is a field.
#[inline]
pub fn write_struct<T: Record>(view: T::View<'_>, out: &mut [u8]) {
    encode::write_struct(&RecordFields::<T>(view), out);
}

/// [`Record::holds`] of a struct or tuple.
pub fn holds_struct<T: Record>(cell: Cell<'_>) -> bool {
    T::holds_columns(cell.children())
}

/// [`Record::DEPTH`] of a type that contains types of these depths.
pub const fn depth_around(mut depths: &[usize]) -> usize {
    let mut deepest = 0;
    while let [depth, rest @ ..] = depths {
        if *depth > deepest {
            deepest = *depth;
        }
        depths = rest;
    }
    assert!(deepest <= MAX_DEPTH, "this type nests too deeply to be a record");
    deepest + 1
}

/// What glibc's allocator takes for a request: an 8-byte header, 16-byte steps and 32 at least.
#[inline(always)]
pub(crate) fn allocation_size(bytes: usize) -> usize {
    if bytes == 0 { 0 } else { (bytes + 8).next_multiple_of(16).max(32) }
}
