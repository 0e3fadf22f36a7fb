//! Collecting one column from tiles of rows. The common types go straight into Arrow's buffers.

use std::sync::Arc;

use arrow_array::{ArrayRef, Decimal128Array, GenericBinaryArray, GenericStringArray, OffsetSizeTrait};
use arrow_buffer::{BooleanBuffer, Buffer, NullBuffer, OffsetBuffer};
use arrow_schema::{ArrowError, DataType as Arrow};

use crate::prefetch;
use crate::row::copy::copy_bytes;
use crate::row::layout::{Place, Slot};
use crate::row::{Cell, DataType, Field, Row};

use super::to_arrow;
use super::types::{cast, number_type, with_wide_indexes};

/// The rows in a tile. Every column reads the tile in turn, so it should fit in the L1 cache. It is a multiple of
/// 64, so that a tile fills whole words of a bitmap.
pub(super) const TILE_ROWS: usize = 128;

pub(super) struct Gatherer<'a> {
    field: &'a Field,
    place: &'a Place,
    arrow: &'a Arrow,
    rows: usize,
    /// A bit for each row that has a value, if the column is nullable.
    validity: Vec<u64>,
    values: Values<'a>,
}

enum Values<'a> {
    Narrow(Vec<u32>),
    Wide(Vec<u64>),
    Decimals(Vec<i128>),
    Short(Strings<i32>),
    Long(Strings<i64>),
    Cells(Vec<Cell<'a>>),
}

impl<'a> Gatherer<'a> {
    pub(super) fn new(field: &'a Field, place: &'a Place, arrow: &'a Arrow, rows: usize) -> Self {
        let values = match (field.data_type(), place.slot, arrow) {
            (_, _, Arrow::Dictionary(..) | Arrow::RunEndEncoded(..)) => Values::Cells(Vec::with_capacity(rows)),
            (_, Slot::Fixed(8), Arrow::Decimal128(..)) => Values::Decimals(Vec::with_capacity(rows)),
            (_, Slot::Fixed(8), Arrow::Decimal64(..)) => Values::Wide(Vec::with_capacity(rows)),
            (DataType::Decimal(..), ..) => Values::Cells(Vec::with_capacity(rows)),
            (_, Slot::Fixed(8), _) => Values::Wide(Vec::with_capacity(rows)),
            (_, Slot::Fixed(4), _) => Values::Narrow(Vec::with_capacity(rows)),
            (DataType::String | DataType::Binary, _, Arrow::Utf8 | Arrow::Binary) => Values::Short(Strings::new(rows)),
            (DataType::String | DataType::Binary, ..) => Values::Long(Strings::new(rows)),
            _ => Values::Cells(Vec::with_capacity(rows)),
        };
        Self { field, place, arrow, rows, validity: Vec::new(), values }
    }

    /// Appends this column of `tile`, whose rows must have the schema that the field belongs to.
    pub(super) fn add<'row: 'a>(&mut self, tile: &[Row<'row>]) -> Result<(), ArrowError> {
        let place = *self.place;
        match &mut self.values {
            Values::Narrow(values) => values.extend(tile.iter().map(|row| u32::from_le_bytes(row.fixed_at(&place)))),
            Values::Wide(values) => values.extend(tile.iter().map(|row| u64::from_le_bytes(row.fixed_at(&place)))),
            Values::Decimals(values) => {
                values.extend(tile.iter().map(|row| i128::from(i64::from_le_bytes(row.fixed_at(&place)))));
            }
            Values::Short(strings) => strings.add(tile, &place)?,
            Values::Long(strings) => strings.add(tile, &place)?,
            Values::Cells(cells) => {
                cells.extend(tile.iter().flat_map(|row| row.cell(place.index)));
                return Ok(());
            }
        }
        if self.field.is_nullable() {
            let word =
                |rows: &[Row<'_>]| rows.iter().rfold(0, |word, row| word << 1 | u64::from(!row.is_null_at(&place)));
            self.validity.extend(tile.chunks(64).map(word));
        }
        Ok(())
    }

    pub(super) fn finish(self) -> Result<ArrayRef, ArrowError> {
        let (data_type, arrow) = (self.field.data_type(), self.arrow);
        let nulls = (!self.validity.is_empty()).then(|| BooleanBuffer::new(self.validity.into(), 0, self.rows));
        let nulls = nulls.map(NullBuffer::new).filter(|nulls| nulls.null_count() > 0);
        let numbers = |len, bytes: Buffer, nulls| to_arrow::numbers(number_type(data_type), len, bytes, nulls, arrow);
        match self.values {
            Values::Narrow(values) => numbers(values.len(), values.into(), nulls),
            Values::Wide(values) => numbers(values.len(), values.into(), nulls),
            Values::Decimals(values) => {
                Ok(Arc::new(Decimal128Array::try_new(values.into(), nulls)?.with_data_type(arrow.clone())))
            }
            Values::Short(strings) => strings.finish(nulls, data_type, arrow),
            Values::Long(strings) => strings.finish(nulls, data_type, arrow),
            Values::Cells(cells) => match to_arrow::array(&cells, data_type, arrow) {
                Err(ArrowError::DictionaryKeyOverflowError | ArrowError::RunEndIndexOverflowError) => {
                    to_arrow::array(&cells, data_type, &with_wide_indexes(arrow))
                }
                built => built,
            },
        }
    }
}

struct Strings<O> {
    offsets: Vec<O>,
    bytes: Vec<u8>,
}

impl<O: OffsetSizeTrait> Strings<O> {
    fn new(rows: usize) -> Self {
        let mut offsets = Vec::with_capacity(rows + 1);
        offsets.push(O::zero());
        Self { offsets, bytes: Vec::new() }
    }

    fn add(&mut self, tile: &[Row<'_>], place: &Place) -> Result<(), ArrowError> {
        let mut values: [&[u8]; TILE_ROWS] = [&[]; TILE_ROWS];
        let (values, start) = (&mut values[..tile.len()], self.bytes.len());
        let mut end = start;
        self.offsets.extend(values.iter_mut().zip(tile).map(|(value, row)| {
            *value = row.bytes_at(place).unwrap_or_default();
            prefetch::for_reading(value.as_ptr());
            end += value.len();
            O::usize_as(end)
        }));
        O::from_usize(end).ok_or(ArrowError::OffsetOverflowError(end))?;
        if start == 0 {
            // Reserve for the remaining rows by the size of the first, with a cap in case those few are huge.
            let tiles_left = (self.offsets.capacity() - self.offsets.len()).div_ceil(TILE_ROWS);
            self.bytes.reserve(end + (end + end / 8).min(256 * TILE_ROWS) * tiles_left);
        }
        self.bytes.resize(end, 0);
        let mut unwritten = &mut self.bytes[start..];
        for value in values {
            let (out, rest) = unwritten.split_at_mut(value.len());
            copy_bytes(out, value);
            unwritten = rest;
        }
        Ok(())
    }

    fn finish(
        mut self,
        nulls: Option<NullBuffer>,
        data_type: &DataType,
        arrow: &Arrow,
    ) -> Result<ArrayRef, ArrowError> {
        // Query engines count a buffer's whole capacity against their memory limit.
        self.bytes.shrink_to(self.bytes.len() + self.bytes.len() / 4);
        let (offsets, bytes) = (OffsetBuffer::new(self.offsets.into()), self.bytes.into());
        if *data_type == DataType::String {
            cast(&GenericStringArray::<O>::try_new(offsets, bytes, nulls)?, arrow)
        } else {
            cast(&GenericBinaryArray::<O>::try_new(offsets, bytes, nulls)?, arrow)
        }
    }
}
