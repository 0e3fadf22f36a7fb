//! An input file of any format: planning its partitions in the parent process, and reading one of them in a worker.

use std::ffi::OsString;
use std::panic::{self, AssertUnwindSafe};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use arrow_schema::{Schema, SchemaRef};
use offheap::row::{ArrowConverter, ArrowRows};
use serde::{Deserialize, Serialize};

use crate::args::{Format, LevelsArgs};

use super::outline::{self, Mark, Outline, Piece};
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
    /// All the file's columns.
    schema: SchemaRef,
    columns: Vec<usize>,
    partitions: Vec<Vec<Piece>>,
}

#[derive(Serialize, Deserialize)]
enum Reader {
    Parquet,
    Ipc(ipc::Framing),
    Csv(csv::Dialect),
    /// Numbers may be read as text only if the user asked for some column to be.
    Json {
        coerces: bool,
    },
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
        let (metadata, limit) = (path.metadata()?, args.sample.unwrap_or(u64::MAX));
        let mut notes = Vec::new();
        let (reader, outlines) = if metadata.is_dir() {
            ensure!(args.format.is_none_or(|format| format == Format::Parquet), "only Parquet is read from a folder");
            (Reader::Parquet, parquet::outline_folder(path, limit)?)
        } else {
            ensure!(metadata.is_file(), "it is not a regular file, and partitions must be read more than once");
            ensure!(metadata.len() > 0, "the file is empty");
            let (reader, outline) = outline_file(path, args, limit, &mut notes)?;
            (reader, vec![(path.into(), outline)])
        };
        let count = args
            .partitions
            .unwrap_or_else(|| default_partitions(outlines.iter().map(|(_, outline)| outline.bytes).sum()));
        let schema = Arc::new(common_schema(&outlines)?);
        let mut files: Vec<(OsString, Vec<Mark>)> =
            outlines.into_iter().map(|(path, outline)| (path, outline.marks)).collect();
        if matches!(reader, Reader::Parquet) {
            parquet::split_row_groups(&mut files, count);
        }
        let columns = choose_columns(
            &schema.fields().iter().map(|field| field.name().as_str()).collect::<Vec<_>>(),
            &args.columns,
        )?;
        let bytes = files.iter().map(|(path, _)| Ok(std::fs::metadata(path)?.len())).sum::<Result<u64>>()?;
        let is_whole = args.sample.is_none() && args.columns.is_empty();
        let input = Self {
            name,
            notes,
            bytes,
            is_whole,
            reader,
            schema,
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
        Ok(ArrowConverter::new(Arc::new(self.schema.project(&self.columns)?))?)
    }

    /// Reads one partition, batch by batch. An error is one line that names its file.
    pub fn rows<'a>(
        &'a self,
        partition: u32,
        converter: &'a ArrowConverter,
    ) -> impl Iterator<Item = Result<ArrowRows, String>> + Send + 'a {
        // Readers want their columns in the file's order, and each once.
        let mut read_columns = self.columns.clone();
        read_columns.sort_unstable();
        read_columns.dedup();
        let order: Vec<usize> =
            self.columns.iter().map(|column| read_columns.partition_point(|read| read < column)).collect();
        self.partitions[partition as usize].iter().flat_map(move |piece| {
            let (read_columns, order) = (read_columns.clone(), order.clone());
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
                Ok(Some(converter.rows(&batch.project(&order)?)?))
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
            Reader::Parquet => parquet::open(piece, columns),
            Reader::Ipc(framing) => ipc::open(piece, columns, framing),
            Reader::Csv(dialect) => dialect.open(piece, &self.schema, columns),
            Reader::Json { coerces } => json::open(piece, &self.schema, columns, *coerces),
        }
    }
}

fn outline_file(path: &Path, args: &LevelsArgs, limit: u64, notes: &mut Vec<String>) -> Result<(Reader, Outline)> {
    let format = args.format.map_or_else(|| Format::of(path), Ok)?;
    Ok(match format {
        Format::Parquet => (Reader::Parquet, parquet::outline(path, limit)?),
        Format::Arrow => ipc::outline(path, limit)
            .map(|(framing, outline)| (Reader::Ipc(framing), outline))
            .context("as Arrow IPC")?,
        Format::Jsonl => (Reader::Json { coerces: !args.text.is_empty() }, json::outline(path, limit, args)?),
        Format::Csv | Format::Tsv => {
            let (dialect, outline) = csv::outline(path, format, args, notes)?;
            (Reader::Csv(dialect), outline)
        }
    })
}

/// The files' columns, which must be alike but for whether they may be null.
fn common_schema(outlines: &[(OsString, Outline)]) -> Result<Schema> {
    let Some((first_path, first)) = outlines.first() else { bail!("the folder has no .parquet files") };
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
