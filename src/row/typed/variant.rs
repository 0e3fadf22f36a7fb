//! Helpers for derived enums with data. Such an enum is a struct with an optional field for each variant, of which
//! exactly one is set. That field is a struct of the variant's own fields.

use crate::row::Cell;
use crate::row::encode::{self, Datum, Fields, Sink};
use crate::row::layout::{Geometry, Slot};

use super::Record;

/// Variant number `INDEX` of an enum.
///
/// # Safety
/// `write_fields` gives values of the slots in `FIELDS`, which are those of the variant's column.
pub unsafe trait Variant<const INDEX: usize>: Record {
    /// The slots of its fields.
    const FIELDS: &'static [Slot];

    /// Whether the value is of this variant.
    fn is(view: Self::View<'_>) -> bool;

    /// Gives its fields in order. It is called only for a value of this variant.
    fn write_fields(view: Self::View<'_>, sink: &mut impl Sink);
}

/// The field for one variant, which is null if the value is of another.
pub struct VariantDatum<'a, T: Record, const INDEX: usize>(pub T::View<'a>);

impl<T: Variant<INDEX>, const INDEX: usize> Fields for VariantDatum<'_, T, INDEX> {
    #[inline(always)]
    fn geometry(&self) -> Geometry {
        const { Geometry::of(T::FIELDS) }
    }

    #[inline(always)]
    fn each(&self, sink: &mut impl Sink) {
        T::write_fields(self.0, sink);
    }
}

impl<T: Variant<INDEX>, const INDEX: usize> Datum for VariantDatum<'_, T, INDEX> {
    #[inline(always)]
    fn slot(&self) -> Slot {
        Slot::Variable
    }

    #[inline(always)]
    fn is_null(&self) -> bool {
        !T::is(self.0)
    }

    #[inline]
    fn payload_len(&self) -> usize {
        encode::struct_len(self)
    }

    #[inline]
    fn write(&self, out: &mut [u8]) {
        encode::write_struct(self, out);
    }
}

/// [`Record::holds_columns`] of an enum. `holds` takes the number of the variant that is set, and its fields.
pub fn holds_variant<'a>(
    cells: impl Iterator<Item = Cell<'a>>,
    holds: impl FnOnce(usize, &mut dyn Iterator<Item = Cell<'a>>) -> bool,
) -> bool {
    let mut set = cells.enumerate().filter(|(_, cell)| !cell.is_null());
    matches!((set.next(), set.next()), (Some((number, cell)), None) if holds(number, &mut cell.children()))
}
