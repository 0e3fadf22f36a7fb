//! The [`Record`] trait, and [`RawView`], through which a record reads its columns. Each is defined in terms of the other.

use std::marker::PhantomData;
use std::ptr::NonNull;

use crate::prefetch;
use crate::row::encode::{Datum, Sink};
use crate::row::layout::{Geometry, Layout, Place, Slot};
use crate::row::{Cell, DataType, Field, Schema, table};

use super::migration::{Migration, Planner};

/// A Rust type that is stored as a row, or as a field of one. Derive it for structs and enums; the
/// [macro](macro@crate::Record) lists its attributes.
///
/// | Rust | column type | view |
/// | --- | --- | --- |
/// | `bool`, `i8` to `i64`, `isize`, `f32`, `f64` | the same | the value |
/// | `u8`, `u16`, `u32`, `char` | the next wider signed type (`char`: `int`) | the value |
/// | `u64`, `usize` | `decimal(20,0)` | the value |
/// | [`Date`](crate::row::Date), [`Timestamp`](crate::row::Timestamp), [`Interval`](crate::row::Interval) | `date`, `timestamp`, `interval` | the value |
/// | [`Decimal`](crate::row::Decimal), [`WideDecimal`](crate::row::WideDecimal) | `decimal(p,s)` | the value |
/// | [`U64`](super::U64), or a `u64` with `#[record(bigint)]` | `bigint` | `u64` |
/// | `i128`, `u128` | `binary`, 16 bytes, big-endian | the value |
/// | `Duration` | `decimal(29,9)`, in seconds | the value |
/// | `String`, `Box<str>`, `Arc<str>` | `string` | `&str` |
/// | `Vec<u8>`, `[u8; N]` | `binary` | `&[u8]`, `&[u8; N]` |
/// | `Box<T>` | `T` | `T`'s view |
/// | `Option<T>` | `T`, nullable | `Option` of `T`'s view |
/// | `Vec<T>`, `[T; N]` | `array` | [`ListView`](super::ListView) |
/// | `HashSet<T>`, `BTreeSet<T>` | `array` | [`SetView`](super::SetView) |
/// | `HashMap<K, V>`, `BTreeMap<K, V>` | `map` | [`MapView`](super::MapView) |
/// | tuples of up to 12 | `struct` | a tuple of views |
/// | a derived struct `Name` | `struct` | `NameView`, with a method for each field |
/// | a derived enum with no data | `enum`, one byte | the value |
/// | a derived enum `Name` with data | `struct`, with an optional `struct` for each variant | the enum `NameView` |
///
/// | feature | Rust | column type |
/// | --- | --- | --- |
/// | `chrono`, `jiff` | `NaiveDate`, `civil::Date` | `date` |
/// | | `NaiveTime`, `civil::Time` | `time(9)` |
/// | | `DateTime<Utc>`, `NaiveDateTime`, `Timestamp`, `civil::DateTime` | `decimal(22,9)`, in seconds since 1970 |
/// | | `TimeDelta`, `SignedDuration` | `decimal(29,9)`, in seconds |
/// | `uuid` | `Uuid` | `binary`, 16 bytes |
/// | `rust_decimal` | `Decimal` | `binary`, as its `serialize` gives it |
///
/// These are their own views, and come back exactly, but for chrono's leap seconds, which become the moment before.
///
/// A struct or tuple is a row of its fields. Any other type is a row of one column, `value`.
///
/// ```
/// use offheap::Record;
///
/// #[derive(Record)]
/// struct Order { id: i64, note: Option<String> }
///
/// assert_eq!(Order::schema().to_string(), "id bigint NOT NULL, note string");
/// assert_eq!(Order { id: 7, note: Some("rush".into()) }.view().note(), Some("rush"));
/// ```
///
/// A field of a type that is not listed does not compile:
///
/// ```compile_fail,E0277
/// #[derive(offheap::Record)]
/// struct Job { started: std::time::Instant }
/// ```
///
/// # Safety
/// Do not implement this by hand: its hidden items are not a stable interface, and readers trust
/// them to agree with one another.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be stored in a row",
    label = "not a Record",
    note = "put #[derive(Record)] on it if it is yours, and otherwise #[record(with = \"module\")] or #[record(skip)] on the field",
    note = "the types of chrono, jiff, uuid and rust_decimal need offheap's feature of that name"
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
    /// The type is past [`MAX_DEPTH`](crate::row::MAX_DEPTH) or [`MAX_FIELDS`](crate::row::MAX_FIELDS).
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

    /// Whether it is a number whose value, view and stored form are the same bytes, and any such bytes are one.
    #[doc(hidden)]
    const IS_PLAIN: bool = false;
    /// Whether a value may hold more than is stored of it, and so more than `heap_size` knows of.
    #[doc(hidden)]
    const SKIPS: bool = false;

    #[doc(hidden)]
    fn data_type() -> DataType;

    /// How to read a field that an earlier version of this type was stored as, if that is possible.
    #[doc(hidden)]
    fn migration(stored: &DataType) -> Option<Migration> {
        (*stored == Self::data_type()).then_some(Migration::NONE)
    }

    /// The same for whole rows.
    #[doc(hidden)]
    fn migration_of_columns(stored: &Schema) -> Option<Migration> {
        Planner::new(stored).add(&Self::field("value"), Self::migration, || None)?.finish_enum()
    }

    #[doc(hidden)]
    fn field(name: &str) -> Field {
        Field::new(name, Self::data_type(), Self::NULLABLE)
    }

    /// Whether the value in a cell is in this type's range. The column type may be wider, as `bigint` is for `u32`.
    #[doc(hidden)]
    fn holds(_cell: Cell<'_>) -> bool {
        true
    }

    /// Like `holds`, for all the cells of a row.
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
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be stored in a row",
    label = "not a Record",
    note = "put #[derive(Record)] on it if it is yours, and otherwise #[record(with = \"module\")] or #[record(skip)] on the field"
)]
pub trait Element: Record {}

/// Adapts a view to `Datum`, to encode it as a field or an array element.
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

/// Builds the schema of a Rust type. It panics if the type is past the limits on nesting or field count.
pub fn schema_of(fields: impl IntoIterator<Item = Field>) -> Schema {
    Schema::new(fields).unwrap_or_else(|error| panic!("this type cannot be a record: {error}"))
}

const PAYLOADS_AHEAD: usize = 1024;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Form {
    Object,
    Compact,
    Spark,
}

/// A `T` as an object or as an encoded row: the inside of every derived view.
///
/// It is two scalars, so it travels in registers. A scan makes its views with a constant form, and
/// the compiler then removes the other forms from each accessor.
pub struct RawView<'a, T> {
    start: NonNull<u8>,
    form: Form,
    borrow: PhantomData<InvariantRef<'a, T>>,
}

/// Invariant in `T`, because a subtype of `T` may be a different record.
type InvariantRef<'a, T> = (&'a T, fn(T));

impl<T> Clone for RawView<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for RawView<'_, T> {}

// SAFETY: this is a `&T` or a `&[u8]`, and both are `Send` when `T` is `Sync`.
unsafe impl<T: Sync> Send for RawView<'_, T> {}
// SAFETY: as above.
unsafe impl<T: Sync> Sync for RawView<'_, T> {}

impl<'a, T> RawView<'a, T> {
    /// Views an object.
    #[inline(always)]
    pub fn of_object(object: &'a T) -> Self {
        Self { start: NonNull::from(object).cast(), form: Form::Object, borrow: PhantomData }
    }

    /// Views a nested struct.
    ///
    /// # Safety
    /// `bytes` is a valid UnsafeRow of `T`'s schema, and its strings are UTF-8.
    #[inline(always)]
    pub unsafe fn of_struct(bytes: Option<&'a [u8]>) -> Self {
        Self { start: NonNull::from(bytes.unwrap_or_default()).cast(), form: Form::Spark, borrow: PhantomData }
    }

    /// # Safety
    /// This does not view an object, and `Other` has the columns of `T`.
    #[inline(always)]
    pub(super) unsafe fn cast<Other>(self) -> RawView<'a, Other> {
        RawView { start: self.start, form: self.form, borrow: PhantomData }
    }

    /// The object, if this views one.
    #[inline(always)]
    pub fn object(self) -> Option<&'a T> {
        // SAFETY: this form is made only from a `&'a T`.
        (self.form == Form::Object).then(|| unsafe { self.start.cast().as_ref() })
    }

    /// Reads a field of an encoded row.
    ///
    /// # Safety
    /// This does not view an object, and `place` is that of one of `T`'s columns, of type `F`.
    #[inline(always)]
    pub unsafe fn field<F: Record>(self, place: Place) -> F::View<'a> {
        // SAFETY: the row is valid for `T`'s schema. So its bitmap and slots exist, each slot of a
        // value that is not null leads to bytes of the same chunk, and those are a valid `F`. Four
        // bytes before a compact row lie the previous row's last slot or the header's stand-in.
        unsafe {
            if F::NULLABLE && self.start.add(place.index / 8).read() & (1 << (place.index % 8)) != 0 {
                return F::read(None);
            }
            let slot_at =
                |offset: isize| u32::from_le(self.start.offset(offset).cast::<u32>().read_unaligned()) as usize;
            let (offset, len) = match (self.form, F::SLOT) {
                (Form::Compact, Slot::Variable) => {
                    let start = slot_at(place.compact as isize);
                    let end = match place.end_in_previous_row {
                        Some(stride) => slot_at(-4) - stride,
                        None => slot_at(place.compact as isize - 4),
                    };
                    // Later rows have their values at lower addresses.
                    prefetch::for_reading(self.start.as_ptr().wrapping_add(start).wrapping_sub(PAYLOADS_AHEAD));
                    (start, end - start)
                }
                (Form::Compact, slot) => (place.compact, slot.compact_width()),
                (_, Slot::Fixed(width)) => (place.spark, width as usize),
                _ => (slot_at(place.spark as isize + 4), slot_at(place.spark as isize)),
            };
            F::read(Some(std::slice::from_raw_parts(self.start.add(offset).as_ptr(), len)))
        }
    }
}

/// Views row `index` of a chunk.
///
/// # Safety
/// `chunk` is a valid chunk of `T`'s schema in `layout` with more than `index` rows, and its
/// strings are UTF-8.
#[inline(always)]
pub(crate) unsafe fn view_in_chunk<T: Record>(chunk: &[u8], layout: Layout, index: usize) -> T::View<'_> {
    let stride = const { Geometry::of(T::COLUMNS) }.shape(layout).stride;
    // SAFETY: the entry exists, and in the Spark layout it is a slot that leads to the row. The
    // pointer comes from the whole chunk, so it may reach the row's payloads.
    unsafe {
        let entry = NonNull::from(chunk).cast::<u8>().add(table::entry_start(stride, index));
        let (start, form) = match layout {
            Layout::Compact => (entry, Form::Compact),
            Layout::Spark => (entry.add(u32::from_le(entry.cast::<u32>().read_unaligned()) as usize), Form::Spark),
        };
        T::read_columns(RawView { start, form, borrow: PhantomData })
    }
}
