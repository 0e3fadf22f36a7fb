//! Equality, order and a hash that agree, on chosen columns of encoded rows.

use std::cmp::Ordering;
use std::hash::{Hash, Hasher};

use super::layout::bytes_at;
use super::types::Physical;
use super::{Cell, DataType, Interval, Row, RowError, Schema};

/// One column of a key, and how it sorts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[must_use]
pub struct KeyColumn {
    index: usize,
    descending: bool,
    nulls_first: bool,
}

impl KeyColumn {
    /// Smallest first, with nulls before them, as Spark's `ASC`.
    pub fn ascending(index: usize) -> Self {
        Self { index, descending: false, nulls_first: true }
    }

    /// Largest first, with nulls after them, as Spark's `DESC`.
    pub fn descending(index: usize) -> Self {
        Self { index, descending: true, nulls_first: false }
    }

    /// Puts nulls before all values.
    pub fn nulls_first(self) -> Self {
        Self { nulls_first: true, ..self }
    }

    /// Puts nulls after all values.
    pub fn nulls_last(self) -> Self {
        Self { nulls_first: false, ..self }
    }
}

impl From<usize> for KeyColumn {
    fn from(index: usize) -> Self {
        Self::ascending(index)
    }
}

/// The columns by which rows are sorted, grouped or joined.
///
/// The rules are Spark's: null equals null, `-0.0` equals `0.0`, NaN equals NaN and is larger than
/// any other number, strings compare by their bytes, and arrays and structs compare element by
/// element with nulls first.
///
/// ```
/// use offheap::row::{KeyColumn, KeyColumns, Layout, RowBuf, Schema, Value};
///
/// let schema: Schema = "score double".parse()?;
/// let low = RowBuf::new(&schema, Layout::Compact, [Value::F64(1.5)])?;
/// let high = RowBuf::new(&schema, Layout::Spark, [Value::F64(9.0)])?;
/// let best_first = KeyColumns::new(&schema, [KeyColumn::descending(0)])?;
/// assert!(best_first.key(high.as_row())? < best_first.key(low.as_row())?);
/// # Ok::<(), offheap::row::RowError>(())
/// ```
#[derive(Debug, Clone)]
pub struct KeyColumns {
    schema: Schema,
    columns: Vec<KeyColumn>,
}

impl KeyColumns {
    /// Chooses columns of `schema`. A bare column number sorts ascending.
    ///
    /// # Errors
    /// A column does not exist, or holds a map or variant, which have no order.
    pub fn new(schema: &Schema, columns: impl IntoIterator<Item = impl Into<KeyColumn>>) -> Result<Self, RowError> {
        let columns: Vec<KeyColumn> = columns.into_iter().map(Into::into).collect();
        for column in &columns {
            let field = schema.field(column.index)?;
            if !is_ordered(field.data_type()) {
                return Err(RowError::unsupported(field.name(), "maps and variants cannot be part of a key"));
            }
        }
        Ok(Self { schema: schema.clone(), columns })
    }

    /// The key of `row`, which is not decoded or copied.
    ///
    /// # Errors
    /// The row has another schema.
    #[inline]
    pub fn key<'a>(&'a self, row: Row<'a>) -> Result<Key<'a>, RowError> {
        self.schema.require(row.schema())?;
        Ok(Key { columns: &self.columns, row })
    }
}

fn is_ordered(data_type: &DataType) -> bool {
    match data_type {
        DataType::Map { .. } | DataType::Variant => false,
        DataType::Array { element, .. } => is_ordered(element),
        DataType::Struct(schema) => schema.fields().iter().all(|field| is_ordered(field.data_type())),
        _ => true,
    }
}

/// The key columns of one row, with [`Eq`], [`Ord`] and [`Hash`].
///
/// Keys compare across layouts, and across schemas if their columns have the same types and
/// directions, as the two sides of a join do. Values are not converted: an `int` never equals a
/// `bigint` or a `date`, nor a decimal one of another scale.
#[derive(Debug, Clone, Copy)]
pub struct Key<'a> {
    columns: &'a [KeyColumn],
    row: Row<'a>,
}

impl<'a> Key<'a> {
    #[inline]
    fn cells(self) -> impl Iterator<Item = Cell<'a>> {
        // The columns were checked against the row's schema, so none is skipped.
        self.columns.iter().flat_map(move |column| self.row.cell(column.index))
    }
}

/// A value in a form whose derived order and hash are Spark's.
#[derive(PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Comparable<'a> {
    Null,
    Integer(i64),
    Decimal(i128),
    Interval(Interval),
    Bytes(&'a [u8]),
    Nested,
}

#[inline]
fn comparable(cell: Cell<'_>) -> Comparable<'_> {
    let Some(bytes) = cell.bytes() else { return Comparable::Null };
    Comparable::Integer(match cell.data_type().physical() {
        Physical::Bool | Physical::I8 => (bytes[0] as i8).into(),
        Physical::I16 => i16::from_le_bytes(bytes_at(bytes, 0)).into(),
        Physical::I32 => i32::from_le_bytes(bytes_at(bytes, 0)).into(),
        Physical::I64 => i64::from_le_bytes(bytes_at(bytes, 0)),
        Physical::F32 => float_rank(f32::from_le_bytes(bytes_at(bytes, 0)).into()),
        Physical::F64 => float_rank(f64::from_le_bytes(bytes_at(bytes, 0))),
        Physical::Decimal => return Comparable::Decimal(cell.unscaled(bytes)),
        Physical::Interval => return Comparable::Interval(Interval::decode(bytes)),
        Physical::Void | Physical::Bytes | Physical::Variant => return Comparable::Bytes(bytes),
        Physical::Array | Physical::Map | Physical::Struct => return Comparable::Nested,
    })
}

/// An integer that orders as Spark orders floats. Both zeros give 0.
#[inline]
fn float_rank(value: f64) -> i64 {
    let magnitude = value.abs().to_bits() as i64;
    match value {
        _ if value.is_nan() => i64::MAX,
        ..0.0 => -magnitude,
        _ => magnitude,
    }
}

/// Distinguishes types that are stored alike but mean different things, such as `int` and `date`.
#[inline]
fn logical_type(data_type: &DataType) -> (Physical, u8) {
    let within_physical = match data_type {
        DataType::Decimal(_, scale) => *scale,
        DataType::Date | DataType::Timestamp | DataType::Binary => 1,
        DataType::YearMonthInterval | DataType::DayTimeInterval => 2,
        DataType::TimestampNtz => 3,
        DataType::Time(_) => 4,
        _ => 0,
    };
    (data_type.physical(), within_physical)
}

fn compare(left: Cell<'_>, right: Cell<'_>) -> Ordering {
    match (comparable(left), comparable(right)) {
        (Comparable::Null, Comparable::Null) => Ordering::Equal,
        (Comparable::Null, _) => Ordering::Less,
        (_, Comparable::Null) => Ordering::Greater,
        (Comparable::Nested, Comparable::Nested) => {
            let (mut left, mut right) = (left.children(), right.children());
            loop {
                match (left.next(), right.next()) {
                    (Some(left), Some(right)) => match compare(left, right) {
                        Ordering::Equal => {}
                        unequal => return unequal,
                    },
                    (left, right) => return left.is_some().cmp(&right.is_some()),
                }
            }
        }
        (a, b) => logical_type(left.data_type()).cmp(&logical_type(right.data_type())).then(a.cmp(&b)),
    }
}

fn hash(cell: Cell<'_>, state: &mut impl Hasher) {
    let value = comparable(cell);
    value.hash(state);
    if value == Comparable::Nested {
        let count = cell.children().map(|child| hash(child, state)).count();
        state.write_usize(count);
    }
}

impl Ord for Key<'_> {
    fn cmp(&self, other: &Self) -> Ordering {
        for (column, (left, right)) in self.columns.iter().zip(self.cells().zip(other.cells())) {
            let order = compare(left, right);
            if order.is_ne() {
                let reversed = if left.is_null() || right.is_null() { !column.nulls_first } else { column.descending };
                return if reversed { order.reverse() } else { order };
            }
        }
        self.columns.len().cmp(&other.columns.len())
    }
}

impl PartialOrd for Key<'_> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Key<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Key<'_> {}

impl Hash for Key<'_> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.cells().for_each(|cell| hash(cell, state));
    }
}
