//! [`ArrowConverter`], the entry point of Arrow conversion. `from_arrow` and `tile` encode rows; `gather` and
//! `to_arrow` build arrays.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow_schema::{DataType as Arrow, SchemaRef};

use crate::row::table::{ChunkBuilder, SpaceNeeded};
use crate::row::{Field, Layout, Row, RowError, Schema, encode};

use super::from_arrow::{Column, Columns, RowAt};
use super::gather::{Gatherer, TILE_ROWS};
use super::{tile, types};

/// Turns record batches of one Arrow schema into rows, and those rows back into batches of equal values.
///
/// Types that Spark lacks go into a column type that keeps their values exactly:
///
/// | Arrow | column type |
/// | --- | --- |
/// | `UInt8`, `UInt16`, `UInt32`, `Float16` | the next wider type |
/// | `UInt64` | `decimal(20,0)` |
/// | timestamps and durations in nanoseconds, `Date64` | `bigint`, the count as it is |
/// | timestamps and durations in seconds or milliseconds | the same in microseconds |
/// | `Interval(MonthDayNano)` | `struct<months:int,days:int,nanoseconds:bigint>` |
/// | a decimal with a negative scale | `decimal(p,0)`, the unscaled value |
/// | large, view and fixed-size strings, binaries and lists | `string`, `binary`, `array` |
/// | dictionaries and run-end encoding | the type of their values |
///
/// Unions, decimals of over 38 digits and times that overflow as microseconds are refused, by the
/// name of their column. A dictionary is built anew in the order that its values appear, so the
/// order of an ordered one is not kept.
#[derive(Debug, Clone)]
pub struct ArrowConverter {
    arrow: SchemaRef,
    schema: Schema,
}

impl ArrowConverter {
    /// A converter for batches of this schema.
    ///
    /// # Errors
    /// No column type holds every value of one of the Arrow types.
    pub fn new(arrow: SchemaRef) -> Result<Self, RowError> {
        let fields = arrow.fields().iter().map(|field| {
            let data_type =
                types::row_type(field.data_type(), 0).map_err(|reason| RowError::unsupported(field.name(), reason))?;
            // These have nulls that Arrow does not count against a required field.
            let hides_nulls =
                matches!(field.data_type(), Arrow::Null | Arrow::Dictionary(..) | Arrow::RunEndEncoded(..));
            Ok(Field::new(field.name(), data_type, field.is_nullable() || hides_nulls))
        });
        let schema = Schema::new(fields.collect::<Result<Vec<_>, RowError>>()?)?;
        Ok(Self { arrow, schema })
    }

    /// A converter for rows of this schema, with the Arrow types that Spark itself uses.
    pub fn for_rows(schema: &Schema) -> Self {
        let fields = schema
            .fields()
            .iter()
            .map(|field| types::arrow_field(field.name(), field.data_type(), field.is_nullable()));
        Self { arrow: Arc::new(arrow_schema::Schema::new(fields.collect::<Vec<_>>())), schema: schema.clone() }
    }

    /// The schema of the rows.
    pub fn schema(&self) -> &Schema {
        &self.schema
    }

    /// The schema of the batches.
    pub fn arrow_schema(&self) -> &SchemaRef {
        &self.arrow
    }

    /// Checks a batch and readies its rows for writing, to a block or a
    /// [`ChunkWriter`](crate::row::ChunkWriter). They are encoded straight from its columns.
    ///
    /// # Errors
    /// The batch has other types than the converter, or a value does not fit its column.
    pub fn rows(&self, batch: &RecordBatch) -> Result<ArrowRows, RowError> {
        if batch.num_columns() != self.arrow.fields().len() {
            return Err(RowError::ColumnCount { expected: self.arrow.fields().len(), found: batch.num_columns() });
        }
        let columns =
            batch.columns().iter().zip(self.arrow.fields()).zip(self.schema.fields()).map(|((array, arrow), field)| {
                if !array.data_type().equals_datatype(arrow.data_type()) {
                    return Err(RowError::value(
                        field.name(),
                        format!("expected {}, found {}", arrow.data_type(), array.data_type()),
                    ));
                }
                let column = Column::new(array, field.data_type(), field.is_nullable())
                    .map_err(|error| RowError::value(field.name(), error))?;
                if column.has_forbidden_null(0..batch.num_rows()) {
                    return Err(RowError::value(field.name(), "it has a null where the schema allows none"));
                }
                Ok(column)
            });
        let columns = Columns { geometry: self.schema.geometry(), columns: columns.collect::<Result<_, _>>()? };
        Ok(ArrowRows { schema: self.schema.clone(), columns, rest: 0..batch.num_rows(), tile_rows: 16 })
    }

    /// Builds a batch from rows.
    ///
    /// Rows of several batches may have more distinct values than a dictionary's keys can number, or be more than its
    /// run ends can count. That column then comes with `Int32` ones, so the batch's schema is not the converter's.
    ///
    /// # Errors
    /// A row has another schema, or a value does not fit its Arrow type, as a string that is not UTF-8.
    pub fn to_batch<'a>(&self, rows: impl IntoIterator<Item = Row<'a>>) -> Result<RecordBatch, RowError> {
        let (mut all, fields) = (Vec::new(), self.schema.fields());
        rows.into_iter().for_each(|row| all.push(row));
        all.iter().try_for_each(|row| self.schema.require(row.schema()))?;
        let columns = fields.iter().zip(self.schema.places()).zip(self.arrow.fields());
        let mut columns: Vec<_> =
            columns.map(|((field, place), arrow)| Gatherer::new(field, place, arrow.data_type(), all.len())).collect();
        for tile in all.chunks(TILE_ROWS) {
            for (column, field) in columns.iter_mut().zip(fields) {
                column.add(tile).map_err(|error| RowError::value(field.name(), error))?;
            }
        }
        let columns = columns.into_iter().zip(fields);
        let columns =
            columns.map(|(column, field)| column.finish().map_err(|error| RowError::value(field.name(), error)));
        let columns: Vec<ArrayRef> = columns.collect::<Result<_, _>>()?;
        let options = RecordBatchOptions::new().with_row_count(Some(all.len()));
        RecordBatch::try_new_with_options(self.schema_of(&columns), columns, &options)
            .map_err(|error| RowError::value("*", error))
    }

    /// The converter's own schema, unless a column has had its indexes widened.
    fn schema_of(&self, columns: &[ArrayRef]) -> SchemaRef {
        let pairs = || self.arrow.fields().iter().zip(columns);
        if pairs().all(|(field, column)| column.data_type().equals_datatype(field.data_type())) {
            return Arc::clone(&self.arrow);
        }
        let fields = pairs().map(|(field, column)| field.as_ref().clone().with_data_type(column.data_type().clone()));
        Arc::new(arrow_schema::Schema::new_with_metadata(fields.collect::<Vec<_>>(), self.arrow.metadata().clone()))
    }
}

/// The rows of one batch, from [`ArrowConverter::rows`].
pub struct ArrowRows {
    schema: Schema,
    columns: Columns,
    rest: Range<usize>,
    /// How many rows to try in the next tile. It adapts to how many fitted, because a tile measures all its rows,
    /// and large rows are slow to measure.
    tile_rows: usize,
}

impl ArrowRows {
    /// How many rows have yet to be written.
    pub fn remaining(&self) -> usize {
        self.rest.len()
    }

    pub(crate) fn append_rest(
        &mut self,
        table: &mut ChunkBuilder<'_>,
        schema: &Schema,
        layout: Layout,
    ) -> Result<Option<SpaceNeeded>, RowError> {
        schema.require(&self.schema)?;
        while !self.rest.is_empty() {
            let tile = self.rest.start..self.rest.end.min(self.rest.start + self.tile_rows);
            if layout == Layout::Compact
                && let count @ 1.. = tile::append(table, &self.columns, schema.places(), tile)
            {
                self.rest.start += count;
                self.tile_rows = 2 * count;
                continue;
            }
            self.tile_rows = self.tile_rows.div_ceil(2);
            if let Err(needs) = encode::append_row(table, layout, &RowAt(&self.columns, self.rest.start)) {
                return Ok(Some(needs));
            }
            self.rest.start += 1;
        }
        Ok(None)
    }
}

impl fmt::Debug for ArrowRows {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ArrowRows").field("schema", &self.schema).field("remaining", &self.remaining()).finish()
    }
}
