use std::marker::PhantomData;
use std::ptr::NonNull;

use crate::prefetch;
use crate::row::layout::{Geometry, Layout, Place, Slot};
use crate::row::table;

use super::Record;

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
                    let end = match place.borrowed_end {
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
