//! `Box<T>`, which is stored as `T` is.

use crate::row::encode::Sink;
use crate::row::layout::Slot;
use crate::row::{Cell, DataType, Schema};

use super::{Element, Migration, NotNull, RawView, Record, allocation_size};

impl<T: NotNull> NotNull for Box<T> {}
impl<T: Record> Element for Box<T> {}

// SAFETY: every item is `T`'s own.
unsafe impl<T: Record> Record for Box<T> {
    type View<'a> = T::View<'a>;
    const SLOT: Slot = T::SLOT;
    const NULLABLE: bool = T::NULLABLE;
    const DEPTH: usize = T::DEPTH;
    const COLUMNS: &'static [Slot] = T::COLUMNS;
    const SKIPS: bool = T::SKIPS;

    #[inline(always)]
    fn view(&self) -> T::View<'_> {
        T::view(self)
    }

    fn from_view(view: T::View<'_>) -> Self {
        Box::new(T::from_view(view))
    }

    fn schema() -> Schema {
        T::schema()
    }

    fn data_type() -> DataType {
        T::data_type()
    }

    fn migration(stored: &DataType) -> Option<Migration> {
        T::migration(stored)
    }

    fn migration_of_columns(stored: &Schema) -> Option<Migration> {
        T::migration_of_columns(stored)
    }

    fn holds(cell: Cell<'_>) -> bool {
        T::holds(cell)
    }

    fn holds_columns<'a>(cells: impl Iterator<Item = Cell<'a>>) -> bool {
        T::holds_columns(cells)
    }

    fn heap_size(&self) -> usize {
        allocation_size(size_of::<T>()) + T::heap_size(self)
    }

    #[inline(always)]
    fn is_null(view: T::View<'_>) -> bool {
        T::is_null(view)
    }

    #[inline(always)]
    fn payload_len(view: T::View<'_>) -> usize {
        T::payload_len(view)
    }

    #[inline(always)]
    fn write(view: T::View<'_>, out: &mut [u8]) {
        T::write(view, out);
    }

    #[inline(always)]
    fn write_columns(view: T::View<'_>, sink: &mut impl Sink) {
        T::write_columns(view, sink);
    }

    #[inline(always)]
    unsafe fn read(bytes: Option<&[u8]>) -> T::View<'_> {
        // SAFETY: the caller's promise.
        unsafe { T::read(bytes) }
    }

    #[inline(always)]
    unsafe fn read_columns(row: RawView<'_, Self>) -> T::View<'_> {
        // SAFETY: the row is encoded, and has `T`'s columns.
        unsafe { T::read_columns(row.cast()) }
    }
}
