use crate::row::encode::{self, Datum, Fields, Sink};
use crate::row::layout::{Geometry, Place, Slot};
use crate::row::{Cell, DataType, Field, MAX_DEPTH, Schema};

use super::RawView;

/// A Rust type that is stored as a row, or as a field of one. Derive it for structs.
///
/// | Rust | column type | view |
/// | --- | --- | --- |
/// | `bool`, `i8` to `i64`, `isize`, `f32`, `f64` | the same | the value |
/// | `u8`, `u16`, `u32`, `char` | the next wider signed type (`char`: `int`) | the value |
/// | `u64`, `usize` | `decimal(20,0)` | the value |
/// | [`Date`](crate::row::Date), [`Timestamp`](crate::row::Timestamp), [`Interval`](crate::row::Interval) | `date`, `timestamp`, `interval` | the value |
/// | [`Decimal`](crate::row::Decimal), [`WideDecimal`](crate::row::WideDecimal) | `decimal(p,s)` | the value |
/// | `String` | `string` | `&str` |
/// | `Vec<u8>` | `binary` | `&[u8]` |
/// | `Option<T>` | `T`, nullable | `Option` of `T`'s view |
/// | `Vec<T>` | `array` | [`ListView`](super::ListView) |
/// | `HashMap<K, V>`, `BTreeMap<K, V>` | `map` | [`MapView`](super::MapView) |
/// | tuples of up to 12 | `struct` | a tuple of views |
/// | a derived struct `Name` | `struct` | `NameView`, with a method for each field |
///
/// A struct or tuple is a row of its fields. Any other type is a row of one column, `value`.
/// A field of a type that is not listed does not compile:
///
/// ```compile_fail,E0277
/// #[derive(offheap::Record)]
/// struct Job { timeout: std::time::Duration }
/// ```
///
/// # Safety
/// Do not implement this by hand: its hidden items are not a stable interface, and readers trust
/// them to agree with one another.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be stored in a row",
    label = "not a Record",
    note = "rows hold numbers, bool, char, String, Date, Timestamp, Interval, Decimal, Option, Vec, HashMap, BTreeMap, tuples, and structs with #[derive(Record)]"
)]
pub unsafe trait Record: Sized + Send + Sync + 'static {
    /// A borrowed value of this type. It is the same whether the value is an object or encoded.
    type View<'a>: Copy + Send + Sync + std::fmt::Debug;

    /// Borrows the value.
    fn view(&self) -> Self::View<'_>;

    /// Copies a view into an owned value.
    fn from_view(view: Self::View<'_>) -> Self;

    /// The columns of this type's rows.
    ///
    /// # Panics
    /// The type is past [`MAX_DEPTH`] or [`MAX_FIELDS`](crate::row::MAX_FIELDS).
    fn schema() -> Schema {
        schema_of([Self::field("value")])
    }

    #[doc(hidden)]
    const SLOT: Slot;
    #[doc(hidden)]
    const NULLABLE: bool = false;
    /// How deep types nest inside this one. A recursive type fails to compile here.
    #[doc(hidden)]
    const DEPTH: usize = 0;
    /// The slots of this type's columns when it is a whole row.
    #[doc(hidden)]
    const COLUMNS: &'static [Slot] = &[Self::SLOT];

    #[doc(hidden)]
    fn data_type() -> DataType;

    #[doc(hidden)]
    fn field(name: &str) -> Field {
        Field::new(name, Self::data_type(), Self::NULLABLE)
    }

    /// Whether this type holds a value of its column type, which may be wider.
    #[doc(hidden)]
    fn holds(_cell: Cell<'_>) -> bool {
        true
    }

    /// The same for the cells of a whole row.
    #[doc(hidden)]
    fn holds_columns<'a>(mut cells: impl Iterator<Item = Cell<'a>>) -> bool {
        cells.all(Self::holds)
    }

    /// The heap memory that the value owns, allocator overhead included.
    #[doc(hidden)]
    #[inline(always)]
    fn heap_size(&self) -> usize {
        0
    }

    #[doc(hidden)]
    #[inline(always)]
    fn is_null(_view: Self::View<'_>) -> bool {
        false
    }

    #[doc(hidden)]
    #[inline(always)]
    fn payload_len(_view: Self::View<'_>) -> usize {
        0
    }

    #[doc(hidden)]
    fn write(view: Self::View<'_>, out: &mut [u8]);

    #[doc(hidden)]
    #[inline(always)]
    fn write_columns(view: Self::View<'_>, sink: &mut impl Sink) {
        sink.put(RecordDatum::<Self>(view));
    }

    /// # Safety
    /// `bytes` is a valid value of this type whose strings are UTF-8, and is `None` only if the
    /// type is nullable.
    #[doc(hidden)]
    unsafe fn read(bytes: Option<&[u8]>) -> Self::View<'_>;

    /// # Safety
    /// `row` is encoded, not an object.
    #[doc(hidden)]
    #[inline(always)]
    unsafe fn read_columns(row: RawView<'_, Self>) -> Self::View<'_> {
        // SAFETY: the row is encoded, and this type is its only column.
        unsafe { row.field::<Self>(const { Place::of(Self::COLUMNS, 0) }) }
    }
}

/// A [`Record`] that is never null.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be a map key or the inside of an Option",
    note = "it must be a Record, and not itself an Option: a row has one null bit for each value"
)]
pub trait NotNull: Record {}

/// A [`Record`] whose `Vec` is an array: every one but `u8`, whose `Vec` is binary.
#[diagnostic::on_unimplemented(message = "`{Self}` cannot be stored in a row", label = "not a Record")]
pub trait Element: Record {}

/// A view on its way into a row or array.
pub struct RecordDatum<'a, T: Record>(pub T::View<'a>);

impl<T: Record> Datum for RecordDatum<'_, T> {
    #[inline(always)]
    fn slot(&self) -> Slot {
        T::SLOT
    }

    #[inline(always)]
    fn is_null(&self) -> bool {
        T::is_null(self.0)
    }

    #[inline(always)]
    fn payload_len(&self) -> usize {
        T::payload_len(self.0)
    }

    #[inline(always)]
    fn write(&self, out: &mut [u8]) {
        T::write(self.0, out);
    }
}

/// A view on its way into a chunk, as a whole row.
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

/// The schema of a Rust type, which only a type past the limits lacks.
pub fn schema_of(fields: impl IntoIterator<Item = Field>) -> Schema {
    Schema::new(fields).unwrap_or_else(|error| panic!("this type cannot be a record: {error}"))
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
