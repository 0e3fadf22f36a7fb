//! Tuples are structs whose fields are named `_1`, `_2` and so on, as in Spark.

use crate::row::encode::Sink;
use crate::row::layout::{Place, Slot};
use crate::row::{Cell, DataType, Schema};

use super::{
    Element, Migration, NotNull, Planner, RawView, Record, RecordDatum, depth_around, holds_struct,
    migration_of_struct, plan_field, schema_of, struct_len, write_struct,
};

macro_rules! tuple {
    ($($name:ident $index:tt)+) => {
        impl<$($name: Record),+> NotNull for ($($name,)+) {}
        impl<$($name: Record),+> Element for ($($name,)+) {}

        // SAFETY: the schema, slots, writes and reads all list the same fields in the same order.
        unsafe impl<$($name: Record),+> Record for ($($name,)+) {
            type View<'a> = ($($name::View<'a>,)+);
            const SLOT: Slot = Slot::Variable;
            const DEPTH: usize = depth_around(&[$($name::DEPTH),+]);
            const COLUMNS: &'static [Slot] = &[$($name::SLOT),+];
            const SKIPS: bool = $($name::SKIPS)||+;

            #[inline(always)]
            fn view(&self) -> Self::View<'_> {
                ($(self.$index.view(),)+)
            }

            #[inline]
            fn from_view(view: Self::View<'_>) -> Self {
                ($($name::from_view(view.$index),)+)
            }

            fn schema() -> Schema {
                schema_of([$($name::field(&format!("_{}", $index + 1))),+])
            }

            fn data_type() -> DataType {
                DataType::Struct(Self::schema())
            }

            fn migration(stored: &DataType) -> Option<Migration> {
                migration_of_struct::<Self>(stored)
            }

            /// Its fields have no names to be followed by, so it may neither gain nor lose one.
            fn migration_of_columns(stored: &Schema) -> Option<Migration> {
                let planner = Some(Planner::new(stored)).filter(|_| stored.fields().len() == Self::COLUMNS.len())?;
                $(let planner = plan_field::<$name>(planner, &format!("_{}", $index + 1), None)?;)+
                planner.finish_struct(&[])
            }

            fn holds(cell: Cell<'_>) -> bool {
                holds_struct::<Self>(cell)
            }

            fn holds_columns<'a>(mut cells: impl Iterator<Item = Cell<'a>>) -> bool {
                $(cells.next().is_none_or($name::holds))&&+
            }

            #[inline(always)]
            fn heap_size(&self) -> usize {
                0 $(+ self.$index.heap_size())+
            }

            #[inline]
            fn payload_len(view: Self::View<'_>) -> usize {
                struct_len::<Self>(view)
            }

            #[inline]
            fn write(view: Self::View<'_>, out: &mut [u8]) {
                write_struct::<Self>(view, out);
            }

            #[inline(always)]
            fn write_columns(view: Self::View<'_>, sink: &mut impl Sink) {
                $(sink.put(RecordDatum::<$name>(view.$index));)+
            }

            #[inline(always)]
            unsafe fn read(bytes: Option<&[u8]>) -> Self::View<'_> {
                // SAFETY: a valid struct payload is an encoded row of this schema.
                unsafe { Self::read_columns(RawView::of_struct(bytes)) }
            }

            #[inline(always)]
            unsafe fn read_columns(row: RawView<'_, Self>) -> Self::View<'_> {
                // SAFETY: the row is encoded, and each place is that of the field read from it.
                unsafe { ($(row.field::<$name>(const { Place::of(Self::COLUMNS, $index) }),)+) }
            }
        }
    };
}

tuple!(A 0);
tuple!(A 0 B 1);
tuple!(A 0 B 1 C 2);
tuple!(A 0 B 1 C 2 D 3);
tuple!(A 0 B 1 C 2 D 3 E 4);
tuple!(A 0 B 1 C 2 D 3 E 4 F 5);
tuple!(A 0 B 1 C 2 D 3 E 4 F 5 G 6);
tuple!(A 0 B 1 C 2 D 3 E 4 F 5 G 6 H 7);
tuple!(A 0 B 1 C 2 D 3 E 4 F 5 G 6 H 7 I 8);
tuple!(A 0 B 1 C 2 D 3 E 4 F 5 G 6 H 7 I 8 J 9);
tuple!(A 0 B 1 C 2 D 3 E 4 F 5 G 6 H 7 I 8 J 9 K 10);
tuple!(A 0 B 1 C 2 D 3 E 4 F 5 G 6 H 7 I 8 J 9 K 10 L 11);
