//! `offheap inspect`: describes checkpoints, and reads every byte of them.

use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use arrow_array::RecordBatch;
use arrow_cast::display::{ArrayFormatter, FormatOptions};
use bytesize::ByteSize;
use comfy_table::{Table, presets};
use indicatif::HumanCount;
use offheap::BlockManager;
use offheap::checkpoint::{Checkpoint, CheckpointError, Checkpoints};
use offheap::row::{ArrowConverter, Row, RowBuf};

use crate::args::InspectArgs;
use crate::text::{count, one_line};

/// The store's budget. Only one chunk is in memory at a time, and this has room for the largest possible.
const BUDGET: usize = 8 << 30;
const LONGEST_VALUE: usize = 60;

pub fn run(args: &InspectArgs) -> Result<()> {
    let (checkpoints, names) = find(&args.path, &args.options).with_context(|| args.path.display().to_string())?;
    let (store, mut failures) = (BlockManager::builder().memory(BUDGET).build()?, Vec::new());
    for name in &names {
        let text = match checkpoints.open(name) {
            Ok(checkpoint) => describe(&store, &checkpoint, args.rows, &mut failures)?,
            Err(error) => {
                failures.push(error.to_string());
                one_line(&error.to_string())
            }
        };
        match writeln!(io::stdout(), "Checkpoint  {name}\n{text}\n") {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => return Err(error).context("cannot print"),
            _ => {}
        }
    }
    failures
        .first()
        .map_or(Ok(()), |first| bail!("{} failed; the first: {first}", count(failures.len() as u64, "file", "files")))
}

/// `path` is a checkpoint, its manifest, or a target that holds any number of them.
fn find(path: &Path, options: &[(String, String)]) -> Result<(Checkpoints, Vec<String>)> {
    let mut path = match path.to_str().filter(|text| text.contains("://")) {
        Some(_) => path.to_owned(),
        None => path.canonicalize()?,
    };
    if path.is_file() {
        ensure!(path.ends_with("manifest"), "it is not a checkpoint's folder or manifest");
        path.pop();
    }
    // A URL that ends at its bucket has no parent.
    let parent = path.parent().filter(|parent| !parent.as_os_str().as_encoded_bytes().ends_with(b":"));
    if let Some((parent, name)) = parent.zip(path.file_name().and_then(|name| name.to_str())) {
        let checkpoints = target(parent, options)?;
        if !matches!(checkpoints.open(name), Err(CheckpointError::NotFound { .. } | CheckpointError::Name { .. })) {
            return Ok((checkpoints, vec![name.to_owned()]));
        }
    }
    let checkpoints = target(&path, options)?;
    let names = checkpoints.list()?;
    ensure!(
        !names.is_empty(),
        "no checkpoint has been committed there: it has no manifest, and nor has any folder in it"
    );
    Ok((checkpoints, names))
}

fn target(path: &Path, options: &[(String, String)]) -> Result<Checkpoints> {
    match path.to_str().filter(|text| text.contains("://")) {
        None if options.is_empty() => Ok(Checkpoints::directory(path)),
        None => bail!("--option is for URLs, and this is a folder"),
        #[cfg(feature = "object-store")]
        Some(url) => {
            let options: Vec<_> = options.iter().map(|(key, value)| (key.as_str(), value.as_str())).collect();
            Ok(Checkpoints::from_env(url, &options)?)
        }
        #[cfg(not(feature = "object-store"))]
        Some(_) => bail!("this build reads directories only; build it with --features object-store"),
    }
}

fn describe(
    store: &BlockManager,
    checkpoint: &Checkpoint,
    shown_rows: usize,
    failures: &mut Vec<String>,
) -> Result<String> {
    let (mut partitions, mut first_rows, failed_before) =
        (table(["partition", "rows", "size", "check"]), Vec::new(), failures.len());
    for (size, partition) in checkpoint.partitions().iter().zip(0..) {
        let mut read = || {
            store.read_checkpoint(checkpoint, partition)?.try_for_each(|chunk| {
                for row in chunk?.iter().take(shown_rows - first_rows.len()) {
                    first_rows.push(RowBuf::new(row.schema(), Default::default(), row)?);
                }
                Ok::<(), offheap::Error>(())
            })
        };
        let verdict = read().map_or_else(|error| failures.push_mut(error.to_string()).clone(), |()| "ok".to_owned());
        partitions.add_row([
            partition.to_string(),
            HumanCount(size.rows).to_string(),
            ByteSize(size.bytes).to_string(),
            one_line(&verdict),
        ]);
    }
    let (schema, sizes) = (checkpoint.schema(), checkpoint.partitions());
    let (converter, mut rows) =
        (ArrowConverter::for_rows(schema), table(schema.fields().iter().map(|field| one_line(field.name()))));
    first_rows.iter().for_each(|row| _ = rows.add_row(values(&converter, row.as_row())));
    let (total_rows, bytes) = sizes
        .iter()
        .fold((0, 0), |(rows, bytes), size| (size.rows.saturating_add(rows), size.bytes.saturating_add(bytes)));
    Ok(format!(
        "Schema      {}\nSize        {} in {}, {}\n\n{}\n\n{}\n\n{}",
        one_line(&schema.to_string()),
        count(total_rows, "row", "rows"),
        count(sizes.len() as u64, "partition", "partitions"),
        ByteSize(bytes),
        partitions.trim_fmt(),
        rows.trim_fmt(),
        if failures.len() == failed_before {
            "Every checksum matches, and every row is valid."
        } else {
            "It is DAMAGED."
        },
    ))
}

fn table(header: impl IntoIterator<Item = impl ToString>) -> Table {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header.into_iter().map(|name| name.to_string()));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table
}

/// Arrow prints dates and decimals as people write them. A value that it cannot hold is shown raw.
fn values(converter: &ArrowConverter, row: Row<'_>) -> Vec<String> {
    let (batch, options) = (converter.to_batch([row]).ok(), FormatOptions::new().with_null("null"));
    let pretty = |batch: &RecordBatch, column| {
        ArrayFormatter::try_new(batch.column(column), &options).ok()?.value(0).try_to_string().ok()
    };
    let texts = row.cells().enumerate().map(|(column, cell)| {
        batch.as_ref().and_then(|batch| pretty(batch, column)).unwrap_or_else(|| format!("{cell:?}"))
    });
    texts
        .map(|text| match text.char_indices().nth(LONGEST_VALUE) {
            Some((end, _)) => one_line(&text[..end]) + "…",
            None => one_line(&text),
        })
        .collect()
}
