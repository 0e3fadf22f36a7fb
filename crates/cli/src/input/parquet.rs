//! Parquet. A mark is a row number: the reader starts at the row group that holds it.

use std::ffi::OsString;
use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

use crate::args::Format;

use super::outline::{Mark, Outline, Piece};
use super::{BATCH_ROWS, Batches};

pub(super) fn outline(path: &Path, limit: u64) -> Result<Outline> {
    let reader = ParquetRecordBatchReaderBuilder::try_new(File::open(path)?)?;
    let (mut marks, mut row, mut bytes) = (vec![Mark { row: 0, position: 0 }], 0, 0);
    for group in reader.metadata().row_groups() {
        if row < limit {
            row = (row + u64::try_from(group.num_rows())?).min(limit);
            bytes += u64::try_from(group.total_byte_size()).unwrap_or(0);
            marks.push(Mark { row, position: 0 });
        }
    }
    Ok(Outline { schema: reader.schema().as_ref().clone(), marks, bytes })
}

/// The Parquet files in and below a folder. Names that start with `_` or `.` are the writer's own
/// records and unfinished work, which Spark and Hive pass over too.
pub(super) fn outline_folder(folder: &Path, mut limit: u64) -> Result<Vec<(OsString, Outline)>> {
    let is_data = |entry: &walkdir::DirEntry| {
        entry.depth() == 0 || !matches!(entry.file_name().as_encoded_bytes(), [b'_' | b'.', ..])
    };
    let mut outlines = Vec::new();
    for entry in walkdir::WalkDir::new(folder).follow_links(true).sort_by_file_name().into_iter().filter_entry(is_data)
    {
        let entry = entry?;
        // Hive writes its files with no extension.
        let is_parquet = entry.path().extension().is_none()
            || Format::of(entry.path()).is_ok_and(|format| format == Format::Parquet);
        if entry.file_type().is_file() && is_parquet {
            let outline = outline(entry.path(), limit)
                .with_context(|| entry.path().strip_prefix(folder).unwrap_or(folder).display().to_string())?;
            limit -= outline.marks.last().map_or(0, |mark| mark.row);
            outlines.push((entry.into_path().into(), outline));
        }
    }
    Ok(outlines)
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

pub(super) fn open(piece: &Piece, columns: &[usize]) -> Result<Batches> {
    let reader = ParquetRecordBatchReaderBuilder::try_new(File::open(&piece.path)?)?;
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
