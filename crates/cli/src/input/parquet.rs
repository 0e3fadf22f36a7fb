//! Parquet. A mark is a row number: the reader starts at the row group that holds it.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use arrow_schema::{DataType, Field, FieldRef, Schema, TimeUnit};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::basic::{ConvertedType, Type as PhysicalType};
use parquet::file::metadata::{FileMetaData, ParquetMetaData, ParquetMetaDataReader};
use parquet::schema::types::{SchemaDescriptor, Type, TypePtr};
use serde::{Deserialize, Serialize};

use super::outline::{Mark, Outline, Piece};
use super::parts::Part;
use super::{BATCH_ROWS, Batches};

/// What is the same for all the files of an input.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Reading {
    /// The columns whose strings are read as binary, because some are not UTF-8.
    binary: Vec<String>,
}

/// `wanted` are the columns that will be read, or none for all.
pub(super) fn outline(
    parts: &[Part],
    mut limit: u64,
    wanted: &[String],
    notes: &mut Vec<String>,
) -> Result<(Reading, Vec<Outline>)> {
    let (mut reading, mut all_marks) = (Reading::default(), Vec::new());
    for part in parts {
        let marks = part.blame(reading.look_through(&part.path, limit, wanted, notes))?;
        limit -= marks.0.last().map_or(0, |mark| mark.row);
        all_marks.push(marks);
    }
    let outlines = parts.iter().zip(all_marks).map(|(part, (marks, bytes))| {
        Ok(Outline { schema: reading.metadata(&part.path)?.schema().as_ref().clone(), marks, bytes })
    });
    let outlines = outlines.collect::<Result<_>>()?;
    Ok((reading, outlines))
}

impl Reading {
    /// The file's marks and its size once decompressed.
    fn look_through(
        &mut self,
        path: &Path,
        limit: u64,
        wanted: &[String],
        notes: &mut Vec<String>,
    ) -> Result<(Vec<Mark>, u64)> {
        let metadata = self.metadata(path).map_err(|error| match path.extension() {
            None => {
                error.context("as Parquet (for Hive's text, add --format csv --delimiter ^A --no-header --null '\\N')")
            }
            Some(_) => error,
        })?;
        let (mut marks, mut row, mut bytes) = (vec![Mark { row: 0, position: 0 }], 0, 0);
        for group in metadata.metadata().row_groups() {
            if row < limit {
                row = (row + u64::try_from(group.num_rows())?).min(limit);
                bytes += u64::try_from(group.total_byte_size()).unwrap_or(0);
                marks.push(Mark { row, position: 0 });
            }
        }
        let (schema, mut with_text) = (metadata.parquet_schema(), BTreeSet::new());
        for (leaf, column) in schema.columns().iter().enumerate() {
            let name = schema.get_column_root(leaf).name();
            let is_wanted = wanted.is_empty() || wanted.iter().any(|wanted| wanted.trim() == name);
            if is_wanted && column.physical_type() == PhysicalType::INT96 {
                let note = format!("column `{name}` is INT96, and is read to the microsecond, as Spark reads it");
                notes.extend((!notes.contains(&note)).then_some(note));
            }
            if is_wanted && column.converted_type() == ConvertedType::UTF8 {
                with_text.insert(schema.get_column_root_idx(leaf));
            }
        }
        // Any other fault in a column is left for the run to meet.
        let has_other_text = |roots: Vec<usize>| -> Result<bool> {
            let reader = ParquetRecordBatchReaderBuilder::new_with_metadata(File::open(path)?, metadata.clone());
            let mut batches =
                reader.with_projection(ProjectionMask::roots(schema, roots)).with_limit(row as usize).build()?;
            Ok(batches.find_map(Result::err).is_some_and(|error| error.to_string().to_uppercase().contains("UTF")))
        };
        if !with_text.is_empty() && has_other_text(with_text.iter().copied().collect())? {
            for root in with_text {
                if has_other_text(vec![root])? {
                    let name = schema.root_schema().get_fields()[root].name();
                    notes.push(format!("column `{name}` is read as binary, because not all of its strings are UTF-8"));
                    self.binary.push(name.to_owned());
                }
            }
        }
        Ok((marks, bytes))
    }

    fn metadata(&self, path: &Path) -> Result<ArrowReaderMetadata> {
        let stated = ParquetMetaDataReader::new().parse_and_finish(&File::open(path)?)?;
        let (footer, groups) = (stated.file_metadata(), stated.row_groups().to_vec());
        let columns = footer.schema().get_fields().iter().map(|column| {
            match self.binary.iter().any(|name| name == column.name()) {
                true => without_strings(column),
                false => Ok(Arc::clone(column)),
            }
        });
        let root =
            Type::group_type_builder(footer.schema().name()).with_fields(columns.collect::<Result<_>>()?).build()?;
        // Old writers left a wrong count in the footer, and the reader gives no rows at all if that is 0.
        let rows =
            groups.iter().try_fold(0_i64, |sum, group| sum.checked_add(group.num_rows())).context("it is damaged")?;
        let (schema, extras) = (Arc::new(SchemaDescriptor::new(Arc::new(root))), footer.key_value_metadata().cloned());
        let footer = FileMetaData::new(footer.version(), rows, None, extras, Arc::clone(&schema), None);
        // A stored Arrow schema would make strings of those columns again.
        let options = ArrowReaderOptions::new().with_skip_arrow_metadata(!self.binary.is_empty());
        let metadata = Arc::new(ParquetMetaData::new(footer, groups));
        let mut metadata = ArrowReaderMetadata::try_new(metadata, options)?;
        if schema.columns().iter().any(|column| column.physical_type() == PhysicalType::INT96) {
            let is_int96 = &mut schema.columns().iter().map(|column| column.physical_type() == PhysicalType::INT96);
            let fields: Vec<_> = metadata.schema().fields().iter().map(|field| in_micros(field, is_int96)).collect();
            let options = ArrowReaderOptions::new().with_schema(Arc::new(Schema::new(fields)));
            metadata = ArrowReaderMetadata::try_new(Arc::clone(metadata.metadata()), options)?;
        }
        Ok(metadata)
    }

    pub(super) fn open(&self, piece: &Piece, columns: &[usize]) -> Result<Batches> {
        let (file, metadata) = (File::open(&piece.path)?, self.metadata(piece.path.as_ref())?);
        let reader = ParquetRecordBatchReaderBuilder::new_with_metadata(file, metadata);
        let (mut groups, mut skipped, mut start) = (Vec::new(), 0, 0);
        for (index, group) in reader.metadata().row_groups().iter().enumerate() {
            let end = start + group.num_rows() as u64;
            if end <= piece.span.start.row {
                skipped = end;
            } else if start < piece.span.end.row {
                groups.push(index);
            }
            start = end;
        }
        let mask = ProjectionMask::roots(reader.parquet_schema(), columns.iter().copied());
        let reader = reader
            .with_row_groups(groups)
            .with_offset((piece.span.start.row - skipped) as usize)
            .with_limit(piece.rows() as usize);
        Ok(Box::new(reader.with_projection(mask).with_batch_size(BATCH_ROWS).build()?))
    }
}

/// The reader checks the text of any column that is marked as a string, whatever type it is asked for.
fn without_strings(column: &TypePtr) -> Result<TypePtr> {
    let info = column.get_basic_info();
    Ok(Arc::new(match column.as_ref() {
        Type::PrimitiveType { .. } if info.converted_type() != ConvertedType::UTF8 => return Ok(Arc::clone(column)),
        Type::PrimitiveType { physical_type, .. } => {
            Type::primitive_type_builder(info.name(), *physical_type).with_repetition(info.repetition()).build()?
        }
        Type::GroupType { fields, .. } => {
            let fields = fields.iter().map(without_strings).collect::<Result<_>>()?;
            Type::GroupType { basic_info: info.clone(), fields }
        }
    }))
}

/// As nanoseconds, which is the reader's default, INT96 wraps outside the years 1677 to 2262. `is_int96` has an item
/// for each leaf, in order.
fn in_micros(field: &FieldRef, is_int96: &mut dyn Iterator<Item = bool>) -> FieldRef {
    let data_type = match field.data_type() {
        DataType::List(element) => DataType::List(in_micros(element, is_int96)),
        DataType::LargeList(element) => DataType::LargeList(in_micros(element, is_int96)),
        DataType::FixedSizeList(element, size) => DataType::FixedSizeList(in_micros(element, is_int96), *size),
        DataType::Map(entries, is_sorted) => DataType::Map(in_micros(entries, is_int96), *is_sorted),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(|field| in_micros(field, is_int96)).collect()),
        _ if is_int96.next() == Some(true) => DataType::Timestamp(TimeUnit::Microsecond, Some("+00:00".into())),
        leaf => leaf.clone(),
    };
    Arc::new(Field::clone(field).with_data_type(data_type))
}

/// Adds marks inside the row groups that are larger than a partition. Starting at one skips the
/// pages before it by their headers.
pub(super) fn split_row_groups(files: &mut [(OsString, Vec<Mark>)], partitions: u32) {
    let rows: u64 = files.iter().filter_map(|(_, marks)| marks.last()).map(|mark| mark.row).sum();
    let share = (rows / u64::from(partitions)).max(1);
    for (_, marks) in files {
        let split = marks.windows(2).flat_map(|group| {
            let (start, len) = (group[0].row, group[1].row - group[0].row);
            let parts = len.div_ceil(share);
            (1..=parts).map(move |part| start + (u128::from(len) * u128::from(part) / u128::from(parts)) as u64)
        });
        *marks = std::iter::once(0).chain(split).map(|row| Mark { row, position: 0 }).collect();
    }
}
