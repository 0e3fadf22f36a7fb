//! Views of the arrays and maps in a row of a run-time schema.

use std::fmt;

use crate::row::DataType;
use crate::row::layout::{array_element, read_u64};

use super::Cell;

/// An `array`, read in place.
#[derive(Clone, Copy)]
pub struct Array<'a> {
    element: &'a DataType,
    bytes: &'a [u8],
    all_utf8: bool,
}

impl<'a> Array<'a> {
    #[inline]
    pub(super) fn new(element: &'a DataType, bytes: &'a [u8], all_utf8: bool) -> Self {
        Self { element, bytes, all_utf8 }
    }

    /// The number of elements.
    #[inline]
    pub fn len(self) -> usize {
        read_u64(self.bytes, 0)
    }

    /// Whether there are no elements.
    #[inline]
    pub fn is_empty(self) -> bool {
        self.len() == 0
    }

    /// Element `index`, or `None` past the end.
    #[inline]
    pub fn get(self, index: usize) -> Option<Cell<'a>> {
        (index < self.len()).then(|| self.at(index))
    }

    /// The elements in order.
    #[inline]
    pub fn iter(self) -> impl ExactSizeIterator<Item = Cell<'a>> + Clone {
        (0..self.len()).map(move |index| self.at(index))
    }

    #[inline]
    fn at(self, index: usize) -> Cell<'a> {
        Cell::new(self.element, array_element(self.bytes, self.element.slot(), index), self.all_utf8)
    }
}

impl fmt::Debug for Array<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}

/// A `map`, read in place: two arrays of one length.
#[derive(Debug, Clone, Copy)]
pub struct Map<'a> {
    keys: Array<'a>,
    values: Array<'a>,
}

impl<'a> Map<'a> {
    #[inline]
    pub(super) fn new(keys: Array<'a>, values: Array<'a>) -> Self {
        Self { keys, values }
    }

    /// The keys, in the order they were written.
    #[inline]
    pub fn keys(self) -> Array<'a> {
        self.keys
    }

    /// The values, in the order of their keys.
    #[inline]
    pub fn values(self) -> Array<'a> {
        self.values
    }

    /// Each key with its value.
    #[inline]
    pub fn iter(self) -> impl ExactSizeIterator<Item = (Cell<'a>, Cell<'a>)> + Clone {
        self.keys.iter().zip(self.values.iter())
    }
}
