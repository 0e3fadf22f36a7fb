//! Arrow arrays in the few forms that the row encoder reads.

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::types::{
    Decimal32Type, Decimal64Type, Decimal128Type, Decimal256Type, Int64Type, IntervalDayTimeType,
    IntervalMonthDayNanoType, UInt64Type,
};
use arrow_array::{
    Array, ArrayRef, BinaryArray, BinaryViewArray, BooleanArray, Decimal128Array, Int32Array, Int64Array,
    LargeBinaryArray, OffsetSizeTrait,
};
use arrow_buffer::{Buffer, NullBuffer, OffsetBuffer};
use arrow_schema::{ArrowError, DataType as Arrow, IntervalUnit};
use arrow_select::take::take;

use crate::prefetch;
use crate::row::copy::copy_bytes;
use crate::row::encode::{self, Datum, Fields, Sink};
use crate::row::layout::{Geometry, Slot, WIDE, bytes_at};
use crate::row::scalar::{fits_precision, wide_len, write_wide};
use crate::row::{DataType, Interval, Schema, Variant};

use super::types::{cast, inexact, list_element, number_type, retype, time_scale};

pub(super) struct Column {
    pub(super) slot: Slot,
    pub(super) nulls: Option<NullBuffer>,
    is_required: bool,
    /// This column, or one nested in it, is required but has nulls. That is an error unless they all lie under null
    /// parents.
    may_have_forbidden_nulls: bool,
    pub(super) values: Values,
}

pub(super) enum Values {
    /// Each value is the slot's bytes.
    Fixed(Buffer),
    Bool(BooleanArray),
    WideDecimal(Decimal128Array),
    Interval(Vec<Interval>),
    Binary(BinaryArray),
    LargeBinary(LargeBinaryArray),
    BinaryView(BinaryViewArray),
    Variant(Box<[BinaryArray; 2]>),
    List(OffsetBuffer<i64>, Box<Column>),
    Map(OffsetBuffer<i32>, Box<[Column; 2]>),
    Struct(Columns),
}

pub(super) struct Columns {
    pub(super) geometry: Geometry,
    pub(super) columns: Vec<Column>,
}

impl Column {
    /// `array` has the Arrow type that was paired with `data_type`.
    pub(super) fn new(array: &dyn Array, data_type: &DataType, nullable: bool) -> Result<Self, ArrowError> {
        match array.data_type() {
            Arrow::Dictionary(..) => {
                let dictionary = array.as_any_dictionary();
                return Self::new(&take(dictionary.values(), dictionary.keys(), None)?, data_type, nullable);
            }
            Arrow::RunEndEncoded(_, values) => {
                return Self::new(&cast(array, values.data_type())?, data_type, nullable);
            }
            _ => {}
        }
        let (nulls, values) = (array.logical_nulls().filter(|nulls| nulls.null_count() > 0), values(array, data_type)?);
        let may_have_forbidden_nulls =
            !nullable && nulls.is_some() || values.children().iter().any(|child| child.may_have_forbidden_nulls);
        Ok(Self { slot: data_type.slot(), nulls, is_required: !nullable, may_have_forbidden_nulls, values })
    }

    /// Whether these values, or anything inside them, would put a null where the schema allows none.
    pub(super) fn has_forbidden_null(&self, mut range: Range<usize>) -> bool {
        self.may_have_forbidden_nulls
            && range.any(|index| match At(self, index) {
                at if at.is_null() => self.is_required,
                at => self.values.children().iter().any(|child| child.has_forbidden_null(at.inner_range())),
            })
    }

    fn elements(&self, range: Range<usize>) -> (Slot, impl ExactSizeIterator<Item = At<'_>>) {
        (self.slot, range.map(|index| At(self, index)))
    }
}

impl Values {
    fn children(&self) -> &[Column] {
        match self {
            Self::List(_, element) => std::slice::from_ref(element),
            Self::Map(_, pair) => &pair[..],
            Self::Struct(fields) => &fields.columns,
            _ => &[],
        }
    }
}

fn values(array: &dyn Array, data_type: &DataType) -> Result<Values, ArrowError> {
    let arrow = array.data_type();
    Ok(match data_type {
        DataType::Void => Values::Fixed(Buffer::default()),
        DataType::Boolean => Values::Bool(array.as_boolean().clone()),
        DataType::Decimal(precision, _) => {
            let unscaled = unscaled(array)?;
            if let Some(narrow) =
                (data_type.slot() == Slot::Fixed(8)).then(|| narrowed(unscaled.values(), *precision)).flatten()
            {
                return Ok(Values::Fixed(narrow.into()));
            }
            // The fast path above also sees the slots of nulls, which may hold anything. Only this check, which
            // skips them, may fail.
            if let Some(value) = unscaled.iter().flatten().find(|&value| !fits_precision(value, *precision)) {
                return Err(inexact(value, data_type));
            }
            match data_type.slot() {
                Slot::WideDecimal => Values::WideDecimal(unscaled),
                _ => fixed(&unscaled.unary::<_, Int64Type>(|value| value as i64)),
            }
        }
        DataType::CalendarInterval => Values::Interval(intervals(array)?),
        DataType::String | DataType::Binary => match arrow {
            Arrow::Utf8 | Arrow::Binary => Values::Binary(cast(array, &Arrow::Binary)?.as_binary().clone()),
            Arrow::Utf8View | Arrow::BinaryView => {
                Values::BinaryView(cast(array, &Arrow::BinaryView)?.as_binary_view().clone())
            }
            _ => Values::LargeBinary(cast(array, &Arrow::LargeBinary)?.as_binary().clone()),
        },
        DataType::Variant => {
            Values::Variant(Box::new([0, 1].map(|part| array.as_struct().column(part).as_binary().clone())))
        }
        DataType::Array { element, nullable } => {
            let field = list_element(arrow).expect("arrays are paired with lists").as_ref().clone().with_nullable(true);
            let list = cast(array, &Arrow::LargeList(field.into()))?;
            let list = list.as_list::<i64>();
            let (offsets, elements) = own_elements(list.offsets(), list.values());
            Values::List(offsets, Box::new(Column::new(&elements, element, *nullable)?))
        }
        DataType::Map { key, value, nullable } => {
            let map = array.as_map();
            let (offsets, entries) = own_elements(map.offsets(), map.entries());
            let [keys, values] = [0, 1].map(|part| entries.as_struct().column(part));
            Values::Map(offsets, Box::new([Column::new(keys, key, false)?, Column::new(values, value, *nullable)?]))
        }
        DataType::Struct(schema) => Values::Struct(match array.as_primitive_opt::<IntervalMonthDayNanoType>() {
            Some(intervals) => {
                let months = Int32Array::from_iter_values(intervals.values().iter().map(|interval| interval.months));
                let days = Int32Array::from_iter_values(intervals.values().iter().map(|interval| interval.days));
                let nanoseconds =
                    Int64Array::from_iter_values(intervals.values().iter().map(|interval| interval.nanoseconds));
                fields(schema, [&months as &dyn Array, &days, &nanoseconds])?
            }
            None => fields(schema, array.as_struct().columns().iter().map(AsRef::as_ref))?,
        }),
        _ => match time_scale(arrow) {
            Some((integer, scale @ 2..)) => {
                let counts = cast(&retype(array, &integer)?, &Arrow::Int64)?;
                let scaled = |count: i64| count.checked_mul(scale).ok_or_else(|| inexact(count, data_type));
                fixed(&counts.as_primitive::<Int64Type>().try_unary::<_, Int64Type, _>(scaled)?)
            }
            _ if arrow.primitive_width() == Some(data_type.slot().compact_width()) => fixed(array),
            _ => fixed(&cast(array, &number_type(data_type))?),
        },
    })
}

/// A slice of a list or map still has all its parent's elements. This gives its own, with offsets from the first.
fn own_elements<O: OffsetSizeTrait>(offsets: &OffsetBuffer<O>, elements: &dyn Array) -> (OffsetBuffer<O>, ArrayRef) {
    let (start, end) = (offsets[0].as_usize(), offsets[offsets.len() - 1].as_usize());
    let offsets = if start == 0 { offsets.clone() } else { OffsetBuffer::from_lengths(offsets.lengths()) };
    (offsets, elements.slice(start, end - start))
}

fn fields<'a>(schema: &Schema, arrays: impl IntoIterator<Item = &'a dyn Array>) -> Result<Columns, ArrowError> {
    let columns = arrays
        .into_iter()
        .zip(schema.fields())
        .map(|(array, field)| Column::new(array, field.data_type(), field.is_nullable()));
    Ok(Columns { geometry: schema.geometry(), columns: columns.collect::<Result<_, _>>()? })
}

fn fixed(array: &dyn Array) -> Values {
    let data = array.to_data();
    Values::Fixed(data.buffers()[0].slice(data.offset() * data.data_type().primitive_width().unwrap_or(0)))
}

fn unscaled(array: &dyn Array) -> Result<Decimal128Array, ArrowError> {
    Ok(match array.data_type() {
        Arrow::UInt64 => array.as_primitive::<UInt64Type>().unary(i128::from),
        Arrow::Decimal32(..) => array.as_primitive::<Decimal32Type>().unary(i128::from),
        Arrow::Decimal64(..) => array.as_primitive::<Decimal64Type>().unary(i128::from),
        Arrow::Decimal256(..) => array
            .as_primitive::<Decimal256Type>()
            .try_unary(|value| value.to_i128().ok_or_else(|| inexact(value, "38 digits")))?,
        _ => array.as_primitive::<Decimal128Type>().clone(),
    })
}

/// The values as they are stored, if all fit a precision of 18 digits or fewer.
fn narrowed(values: &[i128], precision: u8) -> Option<Vec<i64>> {
    let largest = 10_i128.pow(precision.into()) - 1;
    let (mut narrow, mut all_fit) = (vec![0; values.len()], true);
    for (out, value) in narrow.iter_mut().zip(values) {
        prefetch::for_reading(std::ptr::from_ref(value).wrapping_add(128));
        all_fit &= value.wrapping_add(largest) as u128 <= 2 * largest as u128;
        *out = *value as i64;
    }
    all_fit.then_some(narrow)
}

fn intervals(array: &dyn Array) -> Result<Vec<Interval>, ArrowError> {
    if array.data_type() == &Arrow::Interval(IntervalUnit::DayTime) {
        let values = array.as_primitive::<IntervalDayTimeType>().values().iter();
        return Ok(values
            .map(|value| Interval { months: 0, days: value.days, micros: i64::from(value.milliseconds) * 1000 })
            .collect());
    }
    let values = array.as_primitive::<IntervalMonthDayNanoType>().iter().map(Option::unwrap_or_default);
    values
        .map(|value| match value.nanoseconds % 1000 {
            0 => Ok(Interval { months: value.months, days: value.days, micros: value.nanoseconds / 1000 }),
            _ => Err(inexact(value, DataType::CalendarInterval)),
        })
        .collect()
}

/// One value of a column.
pub(super) struct At<'a>(pub(super) &'a Column, pub(super) usize);

impl At<'_> {
    /// The range of this value's elements in the child columns.
    fn inner_range(&self) -> Range<usize> {
        match &self.0.values {
            Values::List(offsets, _) => offsets[self.1] as usize..offsets[self.1 + 1] as usize,
            Values::Map(offsets, _) => offsets[self.1] as usize..offsets[self.1 + 1] as usize,
            _ => self.1..self.1 + 1,
        }
    }

    fn variant<'v>(&self, [values, metadata]: &'v [BinaryArray; 2]) -> Variant<'v> {
        Variant { value: values.value(self.1), metadata: metadata.value(self.1) }
    }

    /// Kept separate from the common types, so that their code is small enough to inline.
    fn rare_len(&self) -> usize {
        match &self.0.values {
            Values::WideDecimal(values) => wide_len(values.value(self.1)),
            Values::LargeBinary(values) => values.value(self.1).len(),
            Values::Variant(parts) => self.variant(parts).encoded_len(),
            Values::List(_, element) => encode::array_len(element.elements(self.inner_range())),
            Values::Map(_, pair) => {
                encode::map_len(pair[0].elements(self.inner_range()), pair[1].elements(self.inner_range()))
            }
            Values::Struct(columns) => encode::struct_len(&RowAt(columns, self.1)),
            _ => WIDE,
        }
    }

    fn write_rare(&self, out: &mut [u8]) {
        match &self.0.values {
            Values::Fixed(values) => out.copy_from_slice(&values[self.1 * out.len()..][..out.len()]),
            Values::Bool(values) => out[0] = values.value(self.1).into(),
            Values::WideDecimal(values) => write_wide(values.value(self.1), out),
            Values::Interval(values) => values[self.1].encode(out),
            Values::Binary(values) => out.copy_from_slice(values.value(self.1)),
            Values::LargeBinary(values) => out.copy_from_slice(values.value(self.1)),
            Values::BinaryView(values) => out.copy_from_slice(values.value(self.1)),
            Values::Variant(parts) => self.variant(parts).encode(out),
            Values::List(_, element) => _ = encode::write_array(element.elements(self.inner_range()), out),
            Values::Map(_, pair) => {
                encode::write_map(pair[0].elements(self.inner_range()), pair[1].elements(self.inner_range()), out)
            }
            Values::Struct(columns) => encode::write_struct(&RowAt(columns, self.1), out),
        }
    }
}

impl Datum for At<'_> {
    #[inline(always)]
    fn slot(&self) -> Slot {
        self.0.slot
    }

    #[inline(always)]
    fn is_null(&self) -> bool {
        self.0.nulls.as_ref().is_some_and(|nulls| nulls.is_null(self.1))
    }

    #[inline(always)]
    fn payload_len(&self) -> usize {
        match &self.0.values {
            Values::Binary(values) => values.value(self.1).len(),
            Values::BinaryView(values) => values.views()[self.1] as u32 as usize,
            _ => self.rare_len(),
        }
    }

    #[inline(always)]
    fn write(&self, out: &mut [u8]) {
        match (&self.0.values, out.len()) {
            (Values::Fixed(values), 8) => out.copy_from_slice(&bytes_at::<8>(values, 8 * self.1)),
            (Values::Fixed(values), 4) => out.copy_from_slice(&bytes_at::<4>(values, 4 * self.1)),
            (Values::Binary(values), _) => copy_bytes(out, values.value(self.1)),
            (Values::BinaryView(values), _) => copy_bytes(out, values.value(self.1)),
            _ => self.write_rare(out),
        }
    }
}

/// One row of some columns.
pub(super) struct RowAt<'a>(pub(super) &'a Columns, pub(super) usize);

impl Fields for RowAt<'_> {
    #[inline(always)]
    fn geometry(&self) -> Geometry {
        self.0.geometry
    }

    #[inline(always)]
    fn each(&self, sink: &mut impl Sink) {
        for column in &self.0.columns {
            sink.put(At(column, self.1));
        }
    }
}
