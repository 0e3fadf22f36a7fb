//! Reads a CSV file through once to infer its types and outline, and afterwards reads any byte range of it.

use std::fs::File;
use std::io::Cursor;
use std::path::Path;

use anyhow::{Result, bail, ensure};
use arrow_schema::{ArrowError, DataType, Field, Schema, SchemaRef};
use csv::StringRecord;
use regex::Regex;
use serde::{Deserialize, Serialize};

use crate::args::{Format, LevelsArgs};
use crate::input::outline::{Outline, Piece, TextMarks};
use crate::input::{BATCH_ROWS, Batches, choose_columns};

use super::column::Column;
use super::header::{self, explain, filled_fields, line_of};
use super::spelling::{Notation, Spelling};

/// How one file is written.
#[derive(Clone, Serialize, Deserialize)]
pub struct Dialect {
    delimiter: u8,
    nulls: Vec<String>,
    spellings: Vec<Spelling>,
    /// Whether Arrow can parse the file's bytes as they are, without `tidy` rewriting them.
    is_tidy: bool,
}

/// Types are settled from every row that will be read, so a late odd value cannot be misread.
pub fn outline(path: &Path, format: Format, args: &LevelsArgs, notes: &mut Vec<String>) -> Result<(Dialect, Outline)> {
    let usual = if format == Format::Tsv { b'\t' } else { b',' };
    let delimiter = args.delimiter.map_or_else(|| header::sniff_delimiter(path, usual), Ok)?;
    let (mut reader, mut record) = (header::records(File::open(path)?, delimiter), StringRecord::new());
    let titles = if args.header_line.is_some() { 0 } else { header::count_titles(path, delimiter)? };
    for seen in 0.. {
        ensure!(reader.read_record(&mut record).map_err(explain)?, "it has no header row");
        if seen >= titles && filled_fields(&record) > 0 && line_of(&record, &reader) >= args.header_line.unwrap_or(0) {
            break;
        }
    }
    let (header, header_line) = (record.clone(), line_of(&record, &reader));
    if args.delimiter.is_none() {
        header::refuse_undivided(&header)?;
    }
    if titles > 0 {
        notes.push(format!("line {header_line} is taken as the header; --header-line names another"));
    }

    let mut names: Vec<&str> = header.iter().map(str::trim).collect();
    let (wanted, texts) = (choose_columns(&names, &args.columns)?, choose_columns(&names, &args.text)?);
    let candidates = Spelling::candidates(args.decimals, args.date_format.as_deref());
    // `None` for a column that is not read, or that `--text` names.
    let mut columns: Vec<Option<Column<'_>>> = names.iter().map(|_| None).collect();
    wanted.iter().for_each(|&index| columns[index] = Some(Column::new(&candidates)));
    texts.iter().filter(|_| !args.text.is_empty()).for_each(|&index| columns[index] = None);
    let mut dialect = Dialect { delimiter, nulls: args.null.clone(), spellings: Vec::new(), is_tidy: true };
    let named = names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
    let (mut marks, mut position, mut blanks) = (TextMarks::new(), reader.position().byte(), 0);
    while marks.rows < args.sample.unwrap_or(u64::MAX) && reader.read_record(&mut record).map_err(explain)? {
        if filled_fields(&record) == 0 {
            blanks += 1;
            continue;
        }
        let line = line_of(&record, &reader);
        if record.len() < named || record.iter().skip(names.len()).any(|field| !field.trim().is_empty()) {
            bail!(
                "line {line} has {} fields, but the header on line {header_line} has {}; \
                 if that is not the header, add --header-line or --delimiter",
                record.len(),
                names.len()
            );
        }
        dialect.is_tidy &= record.len() == names.len();
        for (field, column) in record.iter().zip(&mut columns) {
            let value = field.trim();
            dialect.is_tidy &= value.len() == field.len();
            if let Some(column) = column.as_mut().filter(|_| !dialect.is_null(value)) {
                column.add(line, value);
            }
        }
        marks.add_row(std::mem::replace(&mut position, reader.position().byte()));
    }
    if blanks > 0 {
        notes.push(format!("rows with every field empty are left out: {blanks}"));
    }

    let commas_are_likely = delimiter == b';' && args.decimals.is_none();
    for (column, name) in columns.iter().zip(&names) {
        let settled = column.as_ref().map(|column| column.settle(name, commas_are_likely, notes)).transpose()?;
        dialect.spellings.push(settled.unwrap_or(Spelling::plain(DataType::Utf8)));
    }
    // A delimiter at the end of each line is not a column.
    while names.len() > named && dialect.spellings.pop_if(|last| last.data_type == DataType::Null).is_some() {
        names.pop();
    }
    dialect.is_tidy &= blanks == 0
        && names.len() == header.len()
        && dialect.spellings.iter().all(|spelling| spelling.notation == Notation::Plain);
    let fields = names
        .iter()
        .zip(&dialect.spellings)
        .map(|(name, spelling)| Field::new(*name, spelling.data_type.clone(), true));
    let schema = Schema::new(fields.collect::<Vec<_>>());
    Ok((dialect, marks.finish(schema, position)))
}

impl Dialect {
    fn is_null(&self, value: &str) -> bool {
        value.is_empty() || self.nulls.iter().any(|null| null == value)
    }

    pub fn open(&self, piece: &Piece, schema: &SchemaRef, columns: &[usize]) -> Result<Batches> {
        let nulls: Vec<String> = self.nulls.iter().map(|text| regex::escape(text)).collect();
        let nulls = Regex::new(&format!("^(|{})$", nulls.join("|")))?;
        let format = arrow_csv::reader::Format::default().with_delimiter(self.delimiter).with_null_regex(nulls);
        let (schema, columns) = (schema.clone(), columns.to_vec());
        let arrow_reader = move || {
            let reader = arrow_csv::ReaderBuilder::new(schema.clone()).with_format(format.clone());
            reader.with_projection(columns.clone()).with_batch_size(BATCH_ROWS)
        };
        if self.is_tidy {
            return Ok(Box::new(arrow_reader().build_buffered(piece.bytes()?)?));
        }
        let (dialect, records) = (self.clone(), header::records(piece.bytes()?, self.delimiter).into_records());
        let mut rows = records.filter(|record| !record.as_ref().is_ok_and(|record| filled_fields(record) == 0));
        Ok(Box::new(std::iter::from_fn(move || {
            let text =
                dialect.tidy(rows.by_ref().take(BATCH_ROWS)).map_err(|error| ArrowError::CsvError(error.to_string()));
            text.and_then(|text| arrow_reader().build_buffered(Cursor::new(text))?.next().transpose()).transpose()
        })))
    }

    /// Rewrites records in the spelling that Arrow parses. Text keeps its spaces.
    fn tidy(&self, records: impl Iterator<Item = csv::Result<StringRecord>>) -> Result<Vec<u8>> {
        let mut writer = csv::WriterBuilder::new().delimiter(self.delimiter).from_writer(Vec::new());
        for record in records {
            let record = record?;
            for (field, spelling) in record.iter().chain(std::iter::repeat("")).zip(&self.spellings) {
                match field.trim() {
                    _ if spelling.data_type == DataType::Utf8 => writer.write_field(field)?,
                    value => {
                        writer.write_field(spelling.notation.to_plain(value).unwrap_or(value.into()).as_bytes())?
                    }
                }
            }
            writer.write_record(None::<&str>)?;
        }
        Ok(writer.into_inner()?)
    }
}
