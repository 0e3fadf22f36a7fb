//! Reads CSV files through once to infer their types and outlines, and afterwards reads any byte range of one.

use std::io::{BufRead, Cursor};

use anyhow::{Context, Result, bail, ensure};
use arrow_schema::{ArrowError, DataType, Field, Schema, SchemaRef};
use csv::{Reader, StringRecord};
use regex::Regex;
use serde::{Deserialize, Serialize};

use crate::args::{Format, LevelsArgs};
use crate::input::outline::{Outline, Piece, TextMarks};
use crate::input::parts::Part;
use crate::input::{BATCH_ROWS, Batches};

use super::column::Column;
use super::header::{self, Syntax, explain, filled_fields, line_of};
use super::quoting;
use super::spelling::{Notation, Spelling};

/// Titles, blank rows and a header come before a sample's rows.
const ROWS_BESIDE_A_SAMPLE: u64 = 100;

type Records = Reader<Box<dyn BufRead + Send>>;

/// How an input is written.
#[derive(Clone, Serialize, Deserialize)]
pub struct Dialect {
    syntax: Syntax,
    nulls: Vec<String>,
    spellings: Vec<Spelling>,
    /// A file with no header was written by a program, for which a row of empty fields is a row of nulls.
    keeps_blank_rows: bool,
    /// Whether Arrow can parse the file's bytes as they are, without `tidy` rewriting them.
    is_tidy: bool,
}

/// What is known of the rows so far.
struct Survey<'a> {
    dialect: Dialect,
    names: Vec<String>,
    /// How many fields each row must have. Any after those have no name, and may be left out.
    named: usize,
    /// `None` for a column that is not read, or that `--text` names.
    columns: Vec<Option<Column<'a>>>,
    rows_left: u64,
    blanks: u64,
}

/// Types are settled from every row that will be read, so a late odd value cannot be misread.
pub fn outline(
    parts: &[Part],
    format: Format,
    args: &LevelsArgs,
    notes: &mut Vec<String>,
) -> Result<(Dialect, Vec<Outline>)> {
    let limit = args.sample.unwrap_or(u64::MAX);
    let has_text =
        |part: &&Part| part.text().and_then(|mut text| Ok(text.fill_buf()?.is_empty())).is_ok_and(|empty| !empty);
    let first = parts.iter().find(has_text).unwrap_or(&parts[0]);
    let usual = if format == Format::Tsv { b'\t' } else { b',' };
    let delimiter = first.blame(args.delimiter.map_or_else(|| header::sniff_delimiter(first, usual), Ok))?;
    let mut syntax = Syntax { delimiter, has_escapes: false };
    if syntax.has_quotes() && quoting::has_escapes(parts, delimiter, limit.saturating_add(ROWS_BESIDE_A_SAMPLE))? {
        syntax.has_escapes = true;
        notes.push("a backslash is taken to escape a quote, as Spark writes it".to_owned());
    }
    let (_, top) = first.blame(open_at_top(first, syntax, args, notes))?;
    let (top, _) = top.context("it has no header row")?;
    if args.delimiter.is_none() && !args.no_header {
        header::refuse_undivided(&top)?;
    }
    let candidates = Spelling::candidates(args.decimals, args.date_format.as_deref());
    let mut survey = Survey::new(syntax, &top, args, &candidates);
    let marks = parts.iter().map(|part| part.blame(survey.add_part(part, &top, args))).collect::<Result<Vec<_>>>()?;
    let (dialect, schema) = survey.settle(args, notes)?;
    // Spark writes no header unless asked to, and among text alone nothing shows whether it was.
    let is_sparks = first.path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"part-"));
    let is_all_text = schema.fields().iter().all(|field| matches!(field.data_type(), DataType::Utf8 | DataType::Null));
    if !args.no_header && is_all_text && parts.len() == 1 && (is_sparks || !first.within.as_os_str().is_empty()) {
        notes.push("its first row is taken as the header; if it is data, add --no-header".to_owned());
    }
    Ok((dialect, marks.into_iter().map(|(marks, end)| marks.finish(schema.clone(), end)).collect()))
}

/// Reads as far as the header, or the first row if there is none, and gives that with its line.
fn open_at_top(
    part: &Part,
    syntax: Syntax,
    args: &LevelsArgs,
    notes: &mut Vec<String>,
) -> Result<(Records, Option<(StringRecord, u64)>)> {
    let (mut reader, mut record) = (syntax.records(part.text()?), StringRecord::new());
    // A program writes the parts of a folder, and gives them no titles.
    let may_have_titles = args.header_line.is_none() && !args.no_header && part.within.as_os_str().is_empty();
    let titles = if may_have_titles { header::count_titles(part, syntax)? } else { 0 };
    for seen in 0.. {
        if !reader.read_record(&mut record).map_err(explain)? {
            return Ok((reader, None));
        }
        if seen >= titles && filled_fields(&record) > 0 && line_of(&record, &reader) >= args.header_line.unwrap_or(0) {
            break;
        }
    }
    let line = line_of(&record, &reader);
    if titles > 0 {
        notes.push(format!("line {line} is taken as the header; --header-line names another"));
    }
    Ok((reader, Some((record, line))))
}

impl<'a> Survey<'a> {
    fn new(syntax: Syntax, top: &StringRecord, args: &LevelsArgs, candidates: &'a [Spelling]) -> Self {
        let name =
            |(index, text): (usize, &str)| if args.no_header { format!("_c{index}") } else { text.trim().to_owned() };
        let names: Vec<String> = top.iter().enumerate().map(name).collect();
        let is_among = |name: &str, flag: &[String]| flag.iter().any(|wanted| wanted == name || wanted.trim() == name);
        let is_typed =
            |name: &str| (args.columns.is_empty() || is_among(name, &args.columns)) && !is_among(name, &args.text);
        Self {
            dialect: Dialect {
                syntax,
                nulls: args.null.clone(),
                spellings: Vec::new(),
                keeps_blank_rows: args.no_header,
                is_tidy: syntax.has_quotes() && !syntax.has_escapes,
            },
            named: names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1),
            columns: names.iter().map(|name| is_typed(name).then(|| Column::new(candidates))).collect(),
            names,
            rows_left: args.sample.unwrap_or(u64::MAX),
            blanks: 0,
        }
    }

    /// The part's marks, and where its last row ends. `header` is the first part's.
    fn add_part(&mut self, part: &Part, header: &StringRecord, args: &LevelsArgs) -> Result<(TextMarks, u64)> {
        let syntax = self.dialect.syntax;
        let (mut reader, top) = match args.no_header {
            true => (syntax.records(part.text()?), None),
            false => open_at_top(part, syntax, args, &mut Vec::new())?,
        };
        if let Some((own, line)) = &top {
            ensure!(own == header, "line {line} is not the first file's header; if they have none, add --no-header");
        }
        let mut position = reader.position().byte();
        if position == 0 && part.text()?.fill_buf()?.starts_with("\u{feff}".as_bytes()) {
            position = 3;
        }
        let (mut marks, mut record) = (TextMarks::new(), StringRecord::new());
        while self.rows_left > 0 && reader.read_record(&mut record).map_err(explain)? {
            if self.dialect.is_blank(&record) {
                self.blanks += 1;
                continue;
            }
            self.add_row(&record, line_of(&record, &reader), top.as_ref().map(|(_, line)| *line))?;
            marks.add_row(std::mem::replace(&mut position, reader.position().byte()));
        }
        Ok((marks, position))
    }

    fn add_row(&mut self, record: &StringRecord, line: u64, header_line: Option<u64>) -> Result<()> {
        let (found, width) = (record.len(), self.names.len());
        if found < self.named || record.iter().skip(width).any(|field| !field.trim().is_empty()) {
            match header_line {
                Some(header_line) => bail!(
                    "line {line} has {found} fields, but the header on line {header_line} has {width}; \
                     if that is not the header, add --header-line or --delimiter"
                ),
                None => bail!("line {line} has {found} fields, but the first row has {width}; check --delimiter"),
            }
        }
        self.dialect.is_tidy &= found == width;
        for (field, column) in record.iter().zip(&mut self.columns) {
            let value = field.trim();
            self.dialect.is_tidy &= value.len() == field.len();
            if let Some(column) = column.as_mut().filter(|_| !self.dialect.is_null(value)) {
                column.add(line, value);
            }
        }
        self.rows_left -= 1;
        Ok(())
    }

    fn settle(self, args: &LevelsArgs, notes: &mut Vec<String>) -> Result<(Dialect, Schema)> {
        let Self { mut dialect, mut names, named, columns, blanks, .. } = self;
        if blanks > 0 {
            notes.push(format!("rows with every field empty are left out: {blanks}"));
        }
        let commas_are_likely = dialect.syntax.delimiter == b';' && args.decimals.is_none();
        for (column, name) in columns.iter().zip(&names) {
            let settled = column.as_ref().map(|column| column.settle(name, commas_are_likely, notes)).transpose()?;
            dialect.spellings.push(settled.unwrap_or(Spelling::plain(DataType::Utf8)));
        }
        let is_value =
            |(name, spelling): &(&String, &Spelling)| spelling.data_type != DataType::Utf8 && spelling.reads(name);
        if let Some((name, _)) = names.iter().zip(&dialect.spellings).find(is_value) {
            notes.push(format!("its header looks like data, with a column named `{name}`; if it is, add --no-header"));
        }
        // A delimiter at the end of each line is not a column.
        while names.len() > named && dialect.spellings.pop_if(|last| last.data_type == DataType::Null).is_some() {
            names.pop();
        }
        dialect.is_tidy &= blanks == 0
            && names.len() == columns.len()
            && dialect.spellings.iter().all(|spelling| spelling.notation == Notation::Plain);
        let fields = names
            .iter()
            .zip(&dialect.spellings)
            .map(|(name, spelling)| Field::new(name, spelling.data_type.clone(), true));
        let schema = Schema::new(fields.collect::<Vec<_>>());
        Ok((dialect, schema))
    }
}

impl Dialect {
    fn is_blank(&self, record: &StringRecord) -> bool {
        filled_fields(record) == 0 && !(self.keeps_blank_rows && record.len() > 1)
    }

    fn is_null(&self, value: &str) -> bool {
        value.is_empty() || self.nulls.iter().any(|null| null == value)
    }

    pub fn open(&self, piece: &Piece, schema: &SchemaRef, columns: &[usize]) -> Result<Batches> {
        let nulls: Vec<String> = self.nulls.iter().map(|text| regex::escape(text)).collect();
        let nulls = Regex::new(&format!("^(|{})$", nulls.join("|")))?;
        let format = arrow_csv::reader::Format::default().with_delimiter(self.syntax.delimiter).with_null_regex(nulls);
        let (schema, columns) = (schema.clone(), columns.to_vec());
        let arrow_reader = move || {
            let reader = arrow_csv::ReaderBuilder::new(schema.clone()).with_format(format.clone());
            reader.with_projection(columns.clone()).with_batch_size(BATCH_ROWS)
        };
        if self.is_tidy {
            return Ok(Box::new(arrow_reader().build_buffered(piece.text()?)?));
        }
        let (dialect, records) = (self.clone(), self.syntax.records(piece.text()?).into_records());
        let of_rows = self.clone();
        let mut rows = records.filter(move |record| !record.as_ref().is_ok_and(|record| of_rows.is_blank(record)));
        Ok(Box::new(std::iter::from_fn(move || {
            let text =
                dialect.tidy(rows.by_ref().take(BATCH_ROWS)).map_err(|error| ArrowError::CsvError(error.to_string()));
            text.and_then(|text| arrow_reader().build_buffered(Cursor::new(text))?.next().transpose()).transpose()
        })))
    }

    /// Rewrites records in the spelling that Arrow parses. Text keeps its spaces.
    fn tidy(&self, records: impl Iterator<Item = csv::Result<StringRecord>>) -> Result<Vec<u8>> {
        let mut writer = csv::WriterBuilder::new().delimiter(self.syntax.delimiter).from_writer(Vec::new());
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
