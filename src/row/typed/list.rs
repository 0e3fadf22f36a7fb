//! `Vec<T>` as an `array` column, and its view.

use std::fmt;

use crate::row::encode::{self, Elements};
use crate::row::layout::{Slot, array_element, read_u64};
use crate::row::{Cell, DataType};

use super::{Element, NotNull, Record, RecordDatum, allocation_size, depth_around};

/// The view of a `Vec<T>`.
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
        (0..self.len()).map(move |index| self.at(index))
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

impl<T: Element> NotNull for Vec<T> {}
impl<T: Element> Element for Vec<T> {}

// SAFETY: the payload is an array of `T`, written by the array encoder or copied from a valid one.
unsafe impl<T: Element> Record for Vec<T> {
    type View<'a> = ListView<'a, T>;
    const SLOT: Slot = Slot::Variable;
    const DEPTH: usize = depth_around(&[T::DEPTH]);

    #[inline]
    fn view(&self) -> ListView<'_, T> {
        ListView(Form::Objects(self), std::marker::PhantomData)
    }

    fn from_view(view: ListView<'_, T>) -> Self {
        view.iter().map(T::from_view).collect()
    }

    fn data_type() -> DataType {
        DataType::Array { element: Box::new(T::data_type()), nullable: T::NULLABLE }
    }

    fn holds(cell: Cell<'_>) -> bool {
        cell.children().all(T::holds)
    }

    #[inline]
    fn heap_size(&self) -> usize {
        allocation_size(self.capacity() * size_of::<T>()) + self.iter().map(T::heap_size).sum::<usize>()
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
            Form::Objects(objects) => drop(encode::write_array(elements::<T>(objects.iter().map(T::view)), out)),
            Form::Encoded(bytes) => out.copy_from_slice(bytes),
        }
    }

    #[inline]
    unsafe fn read(bytes: Option<&[u8]>) -> ListView<'_, T> {
        // SAFETY: the caller's promise is the one that `encoded` needs.
        unsafe { ListView::encoded(bytes.unwrap_or_default()) }
    }
}
