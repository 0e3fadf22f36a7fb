//! `Vec<T>` and `[T; N]` as `array` columns, and their view.

use std::borrow::Cow;
use std::fmt;

use crate::prefetch::{self, CACHE_LINE};
use crate::row::encode::{self, Elements};
use crate::row::layout::{Slot, array_element, read_u64, spark_bitmap};
use crate::row::{Cell, DataType};

use super::{Element, Migration, NotNull, Record, RecordDatum, allocation_size, depth_around};

/// The view of a `Vec<T>` or `[T; N]`.
pub struct ListView<'a, T>(Form<'a, T>, std::marker::PhantomData<fn(T)>);

enum Form<'a, T> {
    Objects(&'a [T]),
    /// A valid array of `T` whose strings are UTF-8.
    Encoded(&'a [u8]),
}

impl<'a, T: Record> ListView<'a, T> {
    /// # Safety
    /// `bytes` is a valid array of `T` whose strings are UTF-8.
    #[inline]
    pub(super) unsafe fn encoded(bytes: &'a [u8]) -> Self {
        Self(Form::Encoded(bytes), std::marker::PhantomData)
    }

    #[inline]
    pub(super) fn of_objects(objects: &'a [T]) -> Self {
        Self(Form::Objects(objects), std::marker::PhantomData)
    }

    /// The number of elements.
    #[inline]
    pub fn len(self) -> usize {
        match self.0 {
            Form::Objects(objects) => objects.len(),
            Form::Encoded(bytes) => read_u64(bytes, 0),
        }
    }

    /// Whether there are no elements.
    #[inline]
    pub fn is_empty(self) -> bool {
        self.len() == 0
    }

    /// Element `index`, or `None` past the end.
    #[inline]
    pub fn get(self, index: usize) -> Option<T::View<'a>> {
        (index < self.len()).then(|| self.at(index))
    }

    /// The elements in order.
    #[inline]
    pub fn iter(self) -> impl ExactSizeIterator<Item = T::View<'a>> + DoubleEndedIterator + Clone {
        self.prefetch_next_row();
        // With no branch or check for each element, a loop over numbers compiles as one over a slice does.
        let (plain, width) = (self.plain_bytes(), size_of::<T>());
        (0..self.len()).map(move |index| match T::IS_PLAIN {
            // SAFETY: there are that many bytes for each element, and any such bytes are a `T`.
            true => unsafe { T::read(Some(plain.get_unchecked(index * width..(index + 1) * width))) },
            false => self.at(index),
        })
    }

    /// The elements as a slice. Signed integers, floats and [`U64`](super::U64) are borrowed, unless a string or binary
    /// field of a compact row has left them unaligned. All others are collected.
    #[inline]
    pub fn to_slice(self) -> Cow<'a, [T::View<'a>]> {
        let start = self.plain_bytes().as_ptr().cast::<T::View<'a>>();
        match T::IS_PLAIN && start.is_aligned() {
            true => {
                self.prefetch_next_row();
                // SAFETY: the bytes are those of the views, and are borrowed for as long.
                Cow::Borrowed(unsafe { std::slice::from_raw_parts(start, self.len()) })
            }
            false => self.iter().collect(),
        }
    }

    /// The next row's list most likely lies just below this one and is as long. A scan therefore reads forwards and
    /// jumps back, which the processor's own prefetcher follows only in lists of many pages.
    #[inline(always)]
    fn prefetch_next_row(self) {
        const LENGTHS: std::ops::Range<usize> = 4 * CACHE_LINE..16 << 10;
        if let Form::Encoded(bytes) = self.0
            && T::IS_PLAIN
            && LENGTHS.contains(&bytes.len())
        {
            let next = bytes.as_ptr().wrapping_sub(bytes.len() + CACHE_LINE);
            (0..bytes.len()).step_by(CACHE_LINE).for_each(|offset| prefetch::for_reading(next.wrapping_add(offset)));
        }
    }

    /// The bytes of all the elements if they are plain numbers, and otherwise none.
    #[inline(always)]
    fn plain_bytes(self) -> &'a [u8] {
        match self.0 {
            _ if !T::IS_PLAIN => &[],
            // SAFETY: a plain number has no padding.
            Form::Objects(objects) => unsafe {
                std::slice::from_raw_parts(objects.as_ptr().cast(), size_of_val(objects))
            },
            Form::Encoded(bytes) => &bytes[8 + spark_bitmap(self.len())..][..self.len() * size_of::<T>()],
        }
    }

    /// `index` must be below the length.
    #[inline]
    pub(super) fn at(self, index: usize) -> T::View<'a> {
        match self.0 {
            Form::Objects(objects) => objects[index].view(),
            // SAFETY: each element of a valid array is a valid `T`.
            Form::Encoded(bytes) => unsafe { T::read(array_element(bytes, T::SLOT, index)) },
        }
    }
}

#[inline]
pub(super) fn elements<'a, T: Record>(
    views: impl ExactSizeIterator<Item = T::View<'a>>,
) -> Elements<impl ExactSizeIterator<Item = RecordDatum<'a, T>>> {
    (T::SLOT, views.map(RecordDatum))
}

impl<T> Clone for Form<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Form<'_, T> {}

impl<T> Clone for ListView<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for ListView<'_, T> {}

impl<T: Record> fmt::Debug for ListView<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}

pub(super) fn array_of<T: Record>() -> DataType {
    DataType::Array { element: Box::new(T::data_type()), nullable: T::NULLABLE }
}

pub(super) fn migration_of_elements<T: Record>(stored: &DataType) -> Option<Migration> {
    let DataType::Array { element, nullable } = stored else { return None };
    T::migration(element).filter(|_| *nullable == T::NULLABLE).map(|element| Migration::inside(vec![element]))
}

/// `$len` is the number of elements that every value has, if there is one.
macro_rules! list_record {
    ([$($generics:tt)*] $list:ty, $len:expr, |$view:ident| $from_view:expr, |$this:ident| $allocated:expr) => {
        impl<$($generics)*> NotNull for $list {}
        impl<$($generics)*> Element for $list {}

        // SAFETY: the payload is an array of `T`, written by the array encoder or copied from a valid one.
        unsafe impl<$($generics)*> Record for $list {
            type View<'a> = ListView<'a, T>;
            const SLOT: Slot = Slot::Variable;
            const DEPTH: usize = depth_around(&[T::DEPTH]);
            const SKIPS: bool = T::SKIPS;

            #[inline]
            fn view(&self) -> ListView<'_, T> {
                ListView::of_objects(self)
            }

            fn from_view($view: ListView<'_, T>) -> Self {
                $from_view
            }

            fn data_type() -> DataType {
                array_of::<T>()
            }

            fn migration(stored: &DataType) -> Option<Migration> {
                migration_of_elements::<T>(stored)
            }

            fn holds(cell: Cell<'_>) -> bool {
                let has_len = cell.bytes().zip($len).is_none_or(|(bytes, len): (_, usize)| read_u64(bytes, 0) == len);
                has_len && (T::IS_PLAIN || cell.children().all(T::holds))
            }

            #[inline]
            fn heap_size(&self) -> usize {
                let $this = self;
                allocation_size($allocated * size_of::<T>()) + self.iter().map(T::heap_size).sum::<usize>()
            }

            #[inline]
            fn payload_len(view: ListView<'_, T>) -> usize {
                match view.0 {
                    Form::Objects(objects) => encode::array_len(elements::<T>(objects.iter().map(T::view))),
                    Form::Encoded(bytes) => bytes.len(),
                }
            }

            #[inline]
            fn write(view: ListView<'_, T>, out: &mut [u8]) {
                match view.0 {
                    Form::Objects(objects) => _ = encode::write_array(elements::<T>(objects.iter().map(T::view)), out),
                    Form::Encoded(bytes) => out.copy_from_slice(bytes),
                }
            }

            #[inline]
            unsafe fn read(bytes: Option<&[u8]>) -> ListView<'_, T> {
                // SAFETY: the caller's promise is the one that `encoded` needs.
                unsafe { ListView::encoded(bytes.unwrap_or_default()) }
            }
        }
    };
}

list_record!([T: Element] Vec<T>, None, |view| view.iter().map(T::from_view).collect(), |list| list.capacity());
list_record!(
    [T: Element, const N: usize] [T; N],
    Some(N),
    |view| std::array::from_fn(|index| T::from_view(view.get(index).expect("the view is of an array this long"))),
    |_array| 0
);
