//! An input file of any format: planning its partitions in the parent process, and reading one of them in a worker.

use std::ffi::OsString;
use std::panic::{self, AssertUnwindSafe};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail};
use arrow_array::RecordBatch;
use arrow_schema::{Field, Schema, SchemaRef};
use offheap::row::{ArrowConverter, ArrowRows};
use serde::{Deserialize, Serialize};

use crate::args::{Format, LevelsArgs};

use super::gzip::is_gzip;
use super::hive::FolderColumns;
use super::outline::{self, Mark, Outline, Piece};
use super::parts::{self, Part};
use super::{Batches, choose_columns, csv, ipc, json, parquet};

const MIN_PARTITIONS: u64 = 16;
const PARTITION_BYTES: u64 = 16 << 20;

/// A file or folder, cut into partitions.
#[derive(Serialize, Deserialize)]
pub struct FileInput {
    pub name: String,
    /// What was assumed in reading it.
    pub notes: Vec<String>,
    /// The length of the file, or of the folder's files that are read.
    pub bytes: u64,
    /// Whether each of its rows and columns is cached, once.
    pub is_whole: bool,
    reader: Reader,
    /// All the files' own columns.
    schema: SchemaRef,
    /// The columns that come after those.
    folder_columns: FolderColumns,
    columns: Vec<usize>,
    partitions: Vec<Vec<Piece>>,
}

#[derive(Serialize, Deserialize)]
enum Reader {
    Parquet(parquet::Reading),
    Ipc(ipc::Framing),
    Csv(csv::Dialect),
    Json(json::Reading),
}

pub fn default_partitions(bytes: u64) -> u32 {
    (bytes / PARTITION_BYTES).clamp(MIN_PARTITIONS, 100_000) as u32
}

impl FileInput {
    pub fn plan(path: &Path, args: &LevelsArgs) -> Result<Self> {
        let name = path.display().to_string();
        without_panics(|| Self::read_through(path, name.clone(), args)).context(name)
    }

    fn read_through(path: &Path, name: String, args: &LevelsArgs) -> Result<Self> {
        let mut notes = Vec::new();
        let (format, parts) = parts::find(path, args.format, &mut notes)?;
        let (reader, outlines) = outline_parts(&parts, format, args, &mut notes)?;
        let outlines: Vec<(OsString, Outline)> =
            parts.iter().map(|part| part.path.clone().into()).zip(outlines).collect();
        let count = args
            .partitions
            .unwrap_or_else(|| default_partitions(outlines.iter().map(|(_, outline)| outline.bytes).sum()));
        let schema = Arc::new(common_schema(&outlines)?);
        let folder_columns = FolderColumns::find(&parts, &schema, &args.text, &mut notes);
        let mut files: Vec<(OsString, Vec<Mark>)> =
            outlines.into_iter().map(|(path, outline)| (path, outline.marks)).collect();
        if matches!(reader, Reader::Parquet(_)) {
            parquet::split_row_groups(&mut files, count);
        }
        for (_, marks) in files.iter_mut().filter(|(path, marks)| is_gzip(path.as_ref()) && marks.len() > 2) {
            marks.drain(1..marks.len() - 1);
        }
        let all = all_fields(&schema, &folder_columns);
        let names: Vec<&str> = all.iter().map(|field| field.name().as_str()).collect();
        let columns = choose_columns(&names, &args.columns)?;
        if matches!(reader, Reader::Csv(_)) {
            choose_columns(&names, &args.text)?;
        }
        let bytes = files.iter().map(|(path, _)| Ok(std::fs::metadata(path)?.len())).sum::<Result<u64>>()?;
        let is_whole = args.sample.is_none() && args.columns.is_empty();
        let input = Self {
            name,
            notes,
            bytes,
            is_whole,
            reader,
            schema,
            folder_columns,
            columns,
            partitions: outline::partition(&files, count),
        };
        input.converter().map_err(|error| anyhow!("{error}; leave it out with --columns"))?;
        Ok(input)
    }

    pub fn partitions(&self) -> u32 {
        self.partitions.len() as u32
    }

    pub fn converter(&self) -> Result<ArrowConverter> {
        let all = all_fields(&self.schema, &self.folder_columns);
        Ok(ArrowConverter::new(Arc::new(Schema::new(all).project(&self.columns)?))?)
    }

    /// Reads one partition, batch by batch. An error is one line that names its file.
    pub fn rows<'a>(
        &'a self,
        partition: u32,
        converter: &'a ArrowConverter,
    ) -> impl Iterator<Item = Result<ArrowRows, String>> + Send + 'a {
        // Readers want their columns in the file's order, and each once.
        let in_files = self.schema.fields().len();
        let mut read_columns: Vec<_> = self.columns.iter().copied().filter(|&column| column < in_files).collect();
        read_columns.sort_unstable();
        read_columns.dedup();
        self.partitions[partition as usize].iter().flat_map(move |piece| {
            let read_columns = read_columns.clone();
            let (mut opened, mut rows_left): (Option<Batches>, u64) = (None, piece.rows());
            let mut next_rows = move || -> Result<Option<ArrowRows>> {
                if rows_left == 0 {
                    return Ok(None);
                }
                let batches = match &mut opened {
                    Some(batches) => batches,
                    none => none.insert(self.open(piece, &read_columns)?),
                };
                let batch =
                    batches.next().context("it has fewer rows than it had; was it changed during the run?")??;
                let batch = batch.slice(0, batch.num_rows().min(rows_left as usize));
                rows_left -= batch.num_rows() as u64;
                let arrays = self.columns.iter().map(|&column| match column.checked_sub(in_files) {
                    Some(number) => self.folder_columns.array(number, piece.path.as_ref(), batch.num_rows()),
                    None => Ok(Arc::clone(batch.column(read_columns.partition_point(|&read| read < column)))),
                });
                let arrays = arrays.collect::<Result<Vec<_>>>()?.into_iter().map(|array| ("", array));
                Ok(Some(converter.rows(&RecordBatch::try_from_iter(arrays)?)?))
            };
            std::iter::from_fn(move || {
                without_panics(&mut next_rows)
                    .map_err(|error| format!("{}: {error:#}", piece.path.display()))
                    .transpose()
            })
        })
    }

    fn open(&self, piece: &Piece, columns: &[usize]) -> Result<Batches> {
        match &self.reader {
            Reader::Parquet(reading) => reading.open(piece, columns),
            Reader::Ipc(framing) => ipc::open(piece, columns, framing),
            Reader::Csv(dialect) => dialect.open(piece, &self.schema, columns),
            Reader::Json(reading) => reading.open(piece, &self.schema, columns),
        }
    }
}

/// There is an outline for each part.
fn outline_parts(
    parts: &[Part],
    format: Format,
    args: &LevelsArgs,
    notes: &mut Vec<String>,
) -> Result<(Reader, Vec<Outline>)> {
    let limit = args.sample.unwrap_or(u64::MAX);
    Ok(match format {
        Format::Parquet => {
            let (reading, outlines) = parquet::outline(parts, limit, &args.columns, notes)?;
            (Reader::Parquet(reading), outlines)
        }
        Format::Arrow => {
            let (framing, outline) = ipc::outline(&parts[0].path, limit).context("as Arrow IPC")?;
            (Reader::Ipc(framing), vec![outline])
        }
        Format::Jsonl => {
            let (reading, outlines) = json::outline(parts, args, notes)?;
            (Reader::Json(reading), outlines)
        }
        Format::Csv | Format::Tsv => {
            let (dialect, outlines) = csv::outline(parts, format, args, notes)?;
            (Reader::Csv(dialect), outlines)
        }
    })
}

fn all_fields(in_files: &Schema, folder_columns: &FolderColumns) -> Vec<Field> {
    let own = in_files.fields().iter().map(|field| field.as_ref().clone());
    own.chain(folder_columns.fields.iter().cloned()).collect()
}

/// The files' columns, which must be alike but for whether they may be null.
fn common_schema(outlines: &[(OsString, Outline)]) -> Result<Schema> {
    let (first_path, first) = &outlines[0];
    let mut fields: Vec<_> = first.schema.fields().iter().map(|field| field.as_ref().clone()).collect();
    for (path, Outline { schema, .. }) in outlines {
        let differs = |what: String| anyhow!("{} differs from {}: {what}", path.display(), first_path.display());
        if schema.fields().len() != fields.len() {
            return Err(differs(format!("it has {} columns, not {}", schema.fields().len(), fields.len())));
        }
        for (field, other) in fields.iter_mut().zip(schema.fields()) {
            if field.name() != other.name() || !field.data_type().equals_datatype(other.data_type()) {
                return Err(differs(format!(
                    "it has `{}` {} in place of `{}` {}",
                    other.name(),
                    other.data_type(),
                    field.name(),
                    field.data_type()
                )));
            }
            field.set_nullable(field.is_nullable() || other.is_nullable());
        }
    }
    Ok(Schema::new(fields))
}

/// arrow-rs panics on some damaged files, and that is bad input like any other.
fn without_panics<T>(read: impl FnOnce() -> Result<T>) -> Result<T> {
    thread_local! {
        static IS_READING: std::cell::Cell<bool> = const { std::cell::Cell::new(false) };
    }
    static QUIET_HOOK: std::sync::Once = std::sync::Once::new();
    QUIET_HOOK.call_once(|| {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            if !IS_READING.get() {
                report(panic);
            }
        }));
    });
    IS_READING.set(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(read));
    IS_READING.set(false);
    outcome.unwrap_or_else(|panic| {
        let message =
            panic.downcast_ref::<String>().map(String::as_str).or_else(|| panic.downcast_ref::<&str>().copied());
        bail!("the file is damaged: {}", message.unwrap_or("its reader gave up"))
    })
}
