//! Helpers for implementations of [`Record`], both this crate's and derived ones.

use crate::row::encode::{self, Fields, Sink};
use crate::row::layout::{Geometry, Slot};
use crate::row::{Cell, DataType, MAX_DEPTH};

use super::{Migration, Planner, Record};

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
    cell.is_null() || T::holds_columns(cell.children())
}

/// [`Record::migration`] of a struct or tuple.
pub fn migration_of_struct<T: Record>(stored: &DataType) -> Option<Migration> {
    match stored {
        DataType::Struct(stored) if *stored == T::schema() => Some(Migration::NONE),
        DataType::Struct(stored) => T::migration_of_columns(stored),
        _ => None,
    }
}

/// Adds a field of type `T` to a plan. `default` gives what [`encoded`] gives, if the field has one.
pub fn plan_field<'a, T: Record>(
    planner: Planner<'a>,
    name: &str,
    default: Option<&dyn Fn() -> Option<Vec<u8>>>,
) -> Option<Planner<'a>> {
    planner.add(&T::field(name), T::migration, || default.map(|encode| encode()).or(T::NULLABLE.then_some(None)))
}

/// The bytes of a value, or `None` if it is null.
pub fn encoded<T: Record>(view: T::View<'_>) -> Option<Vec<u8>> {
    (!T::is_null(view)).then(|| {
        let mut bytes = vec![0; if let Slot::Fixed(width) = T::SLOT { width.into() } else { T::payload_len(view) }];
        T::write(view, &mut bytes);
        bytes
    })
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
