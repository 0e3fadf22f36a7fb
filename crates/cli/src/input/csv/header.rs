//! Finds the delimiter and the header row.

use std::io::Read;

use anyhow::{Result, anyhow, bail};
use csv::{Reader, ReaderBuilder, StringRecord};
use serde::{Deserialize, Serialize};

use crate::input::parts::Part;

const DELIMITERS: &[u8] = b",;\t|";
const SNIFFED_BYTES: u64 = 64 << 10;
const MOST_TITLE_ROWS: usize = 20;

/// How a text is cut into fields.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Syntax {
    pub(super) delimiter: u8,
    /// Whether a backslash escapes what follows it in a quoted field.
    pub(super) has_escapes: bool,
}

impl Syntax {
    /// Hive's text, which has a control character between its fields, quotes nothing.
    pub(super) fn has_quotes(self) -> bool {
        self.delimiter != 1
    }

    pub(super) fn records<R: Read>(self, source: R) -> Reader<R> {
        let escape = self.has_escapes.then_some(b'\\');
        ReaderBuilder::new()
            .delimiter(self.delimiter)
            .quoting(self.has_quotes())
            .escape(escape)
            .has_headers(false)
            .flexible(true)
            .from_reader(source)
    }
}

pub(super) fn filled_fields(record: &StringRecord) -> usize {
    record.iter().filter(|field| !field.trim().is_empty()).count()
}

/// The line that a record starts on. The reader's position is before any empty lines that it skips.
pub(super) fn line_of<R: Read>(record: &StringRecord, reader: &Reader<R>) -> u64 {
    let before = record.position().map_or(0, csv::Position::line);
    let inside = record.as_slice().bytes().filter(|&byte| byte == b'\n').count() as u64;
    before.max(reader.position().line().saturating_sub(inside + 1))
}

pub(super) fn explain(error: csv::Error) -> anyhow::Error {
    match error.kind() {
        csv::ErrorKind::Utf8 { pos, .. } => {
            anyhow!("line {} is not UTF-8; save the file as UTF-8", pos.as_ref().map_or(0, csv::Position::line))
        }
        _ => error.into(),
    }
}

/// Detects the delimiter. `usual` is the one that the file's extension implies. It wins if the first line contains
/// it and lacks the detected one.
pub(super) fn sniff_delimiter(part: &Part, usual: u8) -> Result<u8> {
    let mut start = Vec::new();
    part.text()?.take(SNIFFED_BYTES).read_to_end(&mut start)?;
    let first_line = start.split(|&byte| byte == b'\n').next().unwrap_or_default();
    let sniffed = csv_nose::Sniffer::new().sniff_bytes(&start).map_or(usual, |found| found.dialect.delimiter);
    let is_doubtful = first_line.contains(&usual) && !first_line.contains(&sniffed);
    Ok(if DELIMITERS.contains(&sniffed) && !is_doubtful { sniffed } else { usual })
}

/// How many records lie above the header. A title is a row with only its first field filled.
pub(super) fn count_titles(part: &Part, syntax: Syntax) -> Result<usize> {
    let is_title = |record: &StringRecord| record.iter().skip(1).all(|field| field.trim().is_empty());
    let rows: Vec<StringRecord> =
        syntax.records(part.text()?).into_records().take(MOST_TITLE_ROWS).map_while(Result::ok).collect();
    // If the first wide row is the last, it is more likely a stray one in a file of one column.
    Ok(rows.iter().position(|row| !is_title(row)).filter(|position| position + 1 < rows.len()).unwrap_or(0))
}

pub(super) fn refuse_undivided(header: &StringRecord) -> Result<()> {
    if let Some(other) = header[0].bytes().find(|byte| DELIMITERS.contains(byte)).filter(|_| header.len() == 1) {
        let other = if other == b'\t' { "tab".to_owned() } else { format!("'{}'", char::from(other)) };
        bail!("its header is one column with {other} in it; if that separates the fields, add --delimiter {other}");
    }
    Ok(())
}
