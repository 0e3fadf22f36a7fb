//! CSV and TSV with a header row. A mark is the byte offset of a record.

use std::fs::File;
use std::path::Path;

use anyhow::{Result, anyhow, bail};
use arrow_schema::SchemaRef;
use regex::Regex;
use serde::{Deserialize, Serialize};

use crate::args::LevelsArgs;

use super::outline::{Outline, Piece, TextMarks, open_range};
use super::{BATCH_ROWS, Batches, Format};

#[derive(Serialize, Deserialize)]
pub(super) struct Dialect {
    delimiter: u8,
    /// The user named the delimiter, so a file of one column is not in doubt.
    is_certain: bool,
    nulls: Vec<String>,
}

impl Dialect {
    pub(super) fn new(format: Format, args: &LevelsArgs) -> Self {
        let delimiter = args.delimiter.unwrap_or(if format == Format::Tsv { b'\t' } else { b',' });
        Self { delimiter, is_certain: args.delimiter.is_some(), nulls: args.null.clone() }
    }

    fn arrow_format(&self) -> Result<arrow_csv::reader::Format> {
        let nulls: Vec<String> = self.nulls.iter().map(|text| regex::escape(text)).collect();
        let nulls = Regex::new(&format!("^(|{})$", nulls.join("|")))?;
        Ok(arrow_csv::reader::Format::default().with_delimiter(self.delimiter).with_null_regex(nulls))
    }
}

/// Types are inferred from every row that will be read, so a late odd value cannot be misread.
pub(super) fn outline(path: &Path, dialect: &Dialect, limit: u64) -> Result<Outline> {
    let mut reader = csv::ReaderBuilder::new().delimiter(dialect.delimiter).from_reader(File::open(path)?);
    let header = reader.headers().map_err(explain)?;
    if header.is_empty() {
        bail!("it has no header row");
    }
    if let Some(other) = header[0]
        .chars()
        .find(|character| ",;\t|".contains(*character))
        .filter(|_| header.len() == 1 && !dialect.is_certain)
    {
        let other = if other == '\t' { "tab".to_owned() } else { format!("'{other}'") };
        bail!("its header is one column with {other} in it; if that separates the fields, add --delimiter {other}");
    }
    let (mut marks, mut record) = (TextMarks::new(), csv::StringRecord::new());
    let mut position = reader.position().byte();
    while marks.rows < limit && reader.read_record(&mut record).map_err(explain)? {
        marks.add_row(std::mem::replace(&mut position, reader.position().byte()));
    }
    let (schema, _) = dialect.arrow_format()?.with_header(true).infer_schema(open_range(path, 0..position)?, None)?;
    Ok(marks.finish(schema, position))
}

fn explain(error: csv::Error) -> anyhow::Error {
    let line = error.position().map_or(0, csv::Position::line);
    match error.kind() {
        csv::ErrorKind::Utf8 { .. } => anyhow!("line {line} is not UTF-8; save the file as UTF-8"),
        csv::ErrorKind::UnequalLengths { expected_len, len, .. } => {
            anyhow!("line {line} has {len} fields, but the header (the first line) has {expected_len}")
        }
        _ => error.into(),
    }
}

pub(super) fn open(piece: &Piece, schema: &SchemaRef, columns: &[usize], dialect: &Dialect) -> Result<Batches> {
    let reader = arrow_csv::ReaderBuilder::new(schema.clone()).with_format(dialect.arrow_format()?);
    Ok(Box::new(reader.with_projection(columns.to_vec()).with_batch_size(BATCH_ROWS).build_buffered(piece.bytes()?)?))
}
