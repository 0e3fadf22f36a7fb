//! The values of one column.

use std::ops::Range;

use crate::row::RowError;

use super::{Mask, Number, Numbers, Strings, with_numbers};

/// The values of one column, for some rows.
///
/// | the column's type | is read with |
/// | --- | --- |
/// | numbers, dates, times and booleans | [`values`](Self::values), as the integer or float that stores them |
/// | decimals | `values`, unscaled: `i64` up to 18 digits and `i128` above, or the width that Arrow's type names |
/// | strings and binary | [`str`](Self::str) or [`bytes`](Self::bytes) |
/// | arrays | [`elements`](Self::elements), which are rows of the one child |
/// | maps | `elements`, whose one child has two children: keys and values |
/// | structs | [`children`](Self::children) |
/// | calendar intervals and variants | `children`: months, days and microseconds, or value and metadata |
#[derive(Debug, Clone)]
pub struct Column {
    pub(crate) len: usize,
    /// A set bit is a null. It ends at the last word that has one, so it is empty if there are none.
    pub(crate) nulls: Vec<u64>,
    pub(crate) values: Values,
}

/// A null number is zero, and a null string is empty. A column of no rows also serves to name a type.
#[derive(Debug, Clone)]
pub(crate) enum Values {
    Numbers(Numbers),
    Strings(Strings),
    /// The offsets start at 0, and end at the length of the elements.
    List(Vec<u32>, Box<Column>),
    /// A column of type `void` is a struct with no fields whose rows are all null.
    Struct(Vec<Column>),
}

impl Column {
    /// How many rows it has.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has no rows.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Whether any row is null.
    #[inline]
    pub fn has_nulls(&self) -> bool {
        !self.nulls.is_empty()
    }

    /// Whether `row` is null.
    #[inline]
    pub fn is_null(&self, row: usize) -> bool {
        self.nulls.get(row / 64).is_some_and(|word| word >> (row % 64) & 1 != 0)
    }

    /// A value for each row. That of a null row is zero.
    ///
    /// # Errors
    /// The column does not hold `T`.
    pub fn values<T: Number>(&self) -> Result<&[T], RowError> {
        let values = if let Values::Numbers(numbers) = &self.values { T::slice(numbers) } else { None };
        values.ok_or_else(|| self.wrong_type(std::any::type_name::<T>()))
    }

    /// The bytes of `row`, or `None` if it is null.
    ///
    /// # Errors
    /// The column does not hold strings or binary.
    ///
    /// # Panics
    /// There is no such row.
    #[inline]
    pub fn bytes(&self, row: usize) -> Result<Option<&[u8]>, RowError> {
        let Values::Strings(strings) = &self.values else { return Err(self.wrong_type("bytes")) };
        Ok((!self.is_null(row)).then(|| strings.get(row)))
    }

    /// The text of `row`, or `None` if it is null.
    ///
    /// # Errors
    /// The column does not hold strings or binary, or this one is not UTF-8.
    ///
    /// # Panics
    /// There is no such row.
    #[inline]
    pub fn str(&self, row: usize) -> Result<Option<&str>, RowError> {
        self.bytes(row)?.map(|bytes| simdutf8::basic::from_utf8(bytes).map_err(|_| RowError::NotUtf8)).transpose()
    }

    /// Which rows of the child are the elements of the array or map in `row`, or `None` if it is null.
    ///
    /// # Errors
    /// The column does not hold arrays or maps.
    ///
    /// # Panics
    /// There is no such row.
    pub fn elements(&self, row: usize) -> Result<Option<Range<usize>>, RowError> {
        let Values::List(offsets, _) = &self.values else { return Err(self.wrong_type("an array")) };
        Ok((!self.is_null(row)).then(|| offsets[row] as usize..offsets[row + 1] as usize))
    }

    /// The columns nested in it.
    pub fn children(&self) -> &[Column] {
        match &self.values {
            Values::List(_, elements) => std::slice::from_ref(elements),
            Values::Struct(fields) => fields,
            Values::Numbers(_) | Values::Strings(_) => &[],
        }
    }

    #[cold]
    fn wrong_type(&self, requested: &'static str) -> RowError {
        let stored = match &self.values {
            Values::Numbers(numbers) => numbers.type_name(),
            Values::Strings(_) => "bytes",
            Values::List(..) => "array",
            Values::Struct(_) => "struct",
        };
        RowError::WrongType { stored: stored.to_owned(), requested }
    }
}

impl Column {
    pub(crate) fn numbers(numbers: Numbers) -> Self {
        Self::new(Values::Numbers(numbers))
    }

    pub(crate) fn strings() -> Self {
        Self::new(Values::Strings(Strings::default()))
    }

    pub(crate) fn list(elements: Self) -> Self {
        Self::new(Values::List(vec![0], Box::new(elements)))
    }

    pub(crate) fn of_fields(fields: Vec<Self>) -> Self {
        Self::new(Values::Struct(fields))
    }

    fn new(values: Values) -> Self {
        Self { len: 0, nulls: Vec::new(), values }
    }

    /// Removes every row, and keeps the memory.
    pub(crate) fn clear(&mut self) {
        self.len = 0;
        self.nulls.clear();
        match &mut self.values {
            Values::Numbers(numbers) => with_numbers!(numbers, values => values.clear()),
            Values::Strings(strings) => strings.clear(),
            Values::List(offsets, elements) => {
                offsets.truncate(1);
                elements.clear();
            }
            Values::Struct(fields) => fields.iter_mut().for_each(Self::clear),
        }
    }

    /// Makes room for `rows` more rows, whose [`size`](Self::size) is `size`.
    pub(crate) fn reserve(&mut self, rows: usize, size: usize) {
        match &mut self.values {
            Values::Numbers(numbers) => with_numbers!(numbers, values => values.reserve_exact(rows)),
            Values::Strings(strings) => {
                strings.offsets.reserve_exact(rows);
                // Decoders copy whole blocks of bytes, and so write a little past a string's end.
                strings.bytes.reserve_exact(size.saturating_sub(4 * rows) + 64);
            }
            Values::List(offsets, _) => offsets.reserve_exact(rows),
            Values::Struct(fields) => fields.iter_mut().for_each(|field| field.reserve(rows, 0)),
        }
    }

    /// The bytes that each row takes, whatever it holds.
    pub(crate) fn width(&self) -> usize {
        match &self.values {
            Values::Numbers(numbers) => numbers.width(),
            Values::Strings(_) | Values::List(..) => 4,
            Values::Struct(_) => 1,
        }
    }

    /// The bytes that `rows` take.
    pub(crate) fn size(&self, rows: Range<usize>) -> usize {
        let inner = match &self.values {
            Values::Numbers(_) => 0,
            Values::Strings(strings) => strings.joined(rows.clone()).len(),
            Values::List(offsets, elements) => elements.size(offsets[rows.start] as usize..offsets[rows.end] as usize),
            Values::Struct(fields) => fields.iter().map(|field| field.size(rows.clone())).sum(),
        };
        rows.len() * self.width() + inner
    }

    #[inline]
    pub(crate) fn set_null(&mut self, row: usize) {
        Self::set_bit(&mut self.nulls, row);
    }

    #[inline]
    pub(crate) fn set_bit(nulls: &mut Vec<u64>, row: usize) {
        if nulls.len() <= row / 64 {
            nulls.resize(row / 64 + 1, 0);
        }
        nulls[row / 64] |= 1 << (row % 64);
    }

    /// Makes null the rows of a vector that starts at row `first`.
    pub(crate) fn set_nulls(&mut self, first: usize, nulls: &Mask) {
        nulls.each(|row| self.set_null(first + row));
    }

    /// The null rows among the vector `rows`, counted from its start.
    pub(crate) fn nulls_among(&self, rows: Range<usize>) -> Mask {
        if !self.has_nulls() {
            return Mask::NONE;
        }
        let word = |index: usize| u128::from(self.nulls.get(rows.start / 64 + index).copied().unwrap_or(0));
        let mut nulls = Mask::first(rows.len());
        for (index, bits) in nulls.0[..rows.len().div_ceil(64)].iter_mut().enumerate() {
            *bits &= ((word(index) | word(index + 1) << 64) >> (rows.start % 64)) as u64;
        }
        nulls
    }
}
