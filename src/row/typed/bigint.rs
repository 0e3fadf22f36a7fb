//! `u64`s in 8 bytes, for fields that ask for it with `#[record(bigint)]`.

use crate::row::DataType;
use crate::row::layout::{Slot, bytes_at};

use super::{Element, ListView, NotNull, Record};

/// A `u64` that is stored as the `bigint` with the same bits, in 8 bytes and not 16. Its view is the `u64`.
///
/// To filters, run-time rows and Arrow, values from 2^63 on are negative. `#[record(bigint)]` stores a struct's field
/// this way without changing its type.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(transparent)]
pub struct U64(pub u64);

impl NotNull for U64 {}
impl Element for U64 {}

// SAFETY: the slot is a `bigint`'s, and any 8 bytes are a `U64` and a `u64` alike.
unsafe impl Record for U64 {
    type View<'a> = u64;
    const SLOT: Slot = Slot::Fixed(8);
    const IS_PLAIN: bool = cfg!(target_endian = "little");

    #[inline(always)]
    fn view(&self) -> u64 {
        self.0
    }

    #[inline(always)]
    fn from_view(view: u64) -> Self {
        Self(view)
    }

    fn data_type() -> DataType {
        DataType::Int64
    }

    #[inline(always)]
    fn write(view: u64, out: &mut [u8]) {
        out.copy_from_slice(&view.to_le_bytes());
    }

    #[inline(always)]
    unsafe fn read(bytes: Option<&[u8]>) -> u64 {
        u64::from_le_bytes(bytes_at(bytes.unwrap_or_default(), 0))
    }
}

/// A type that can be stored with [`U64`] in place of `u64`.
#[diagnostic::on_unimplemented(
    message = "`#[record(bigint)]` does not apply to `{Self}`",
    note = "it is for u64, Vec<u64>, [u64; N] and an Option of one of those"
)]
pub trait Bigint: Record {
    /// The same type, with `U64`.
    type Stored: Record;

    /// Borrows the value as its stored type.
    fn view_stored(&self) -> <Self::Stored as Record>::View<'_>;

    /// Copies a view into an owned value.
    fn from_stored(view: <Self::Stored as Record>::View<'_>) -> Self;
}

impl Bigint for u64 {
    type Stored = U64;

    #[inline(always)]
    fn view_stored(&self) -> u64 {
        *self
    }

    #[inline(always)]
    fn from_stored(view: u64) -> Self {
        view
    }
}

fn list_of(values: &[u64]) -> ListView<'_, U64> {
    // SAFETY: `U64` is transparent.
    ListView::of_objects(unsafe { std::slice::from_raw_parts(values.as_ptr().cast(), values.len()) })
}

impl Bigint for Vec<u64> {
    type Stored = Vec<U64>;

    fn view_stored(&self) -> ListView<'_, U64> {
        list_of(self)
    }

    fn from_stored(view: ListView<'_, U64>) -> Self {
        view.iter().collect()
    }
}

impl<const N: usize> Bigint for [u64; N] {
    type Stored = [U64; N];

    fn view_stored(&self) -> ListView<'_, U64> {
        list_of(self)
    }

    fn from_stored(view: ListView<'_, U64>) -> Self {
        <[U64; N]>::from_view(view).map(|value| value.0)
    }
}

impl<T: Bigint<Stored: NotNull> + NotNull> Bigint for Option<T> {
    type Stored = Option<T::Stored>;

    fn view_stored(&self) -> <Self::Stored as Record>::View<'_> {
        self.as_ref().map(T::view_stored)
    }

    fn from_stored(view: <Self::Stored as Record>::View<'_>) -> Self {
        view.map(T::from_stored)
    }
}
