//! The places where reading a file can start, and cutting files into partitions there.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Take};
use std::ops::Range;

use arrow_schema::Schema;
use serde::{Deserialize, Serialize};

use super::gzip::{is_gzip, open_text};

/// A text file keeps between this many marks and twice as many, however long it is.
const TEXT_MARKS: usize = 1 << 16;

/// A place in a file: the rows before it, and a byte offset or batch number.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Mark {
    pub(super) row: u64,
    pub(super) position: u64,
}

pub struct Outline {
    pub(super) schema: Schema,
    /// The places where reading can start, in order: from the first row to just past the last.
    pub(super) marks: Vec<Mark>,
    /// The size of the data once decompressed, roughly.
    pub(super) bytes: u64,
}

/// A run of one file's rows.
#[derive(Serialize, Deserialize)]
pub struct Piece {
    /// Not a `PathBuf`, which JSON holds only if it is UTF-8.
    pub(super) path: OsString,
    pub(super) span: Range<Mark>,
}

impl Piece {
    pub(super) fn rows(&self) -> u64 {
        self.span.end.row - self.span.start.row
    }

    pub(super) fn bytes(&self) -> io::Result<Take<BufReader<File>>> {
        open_range(&self.path, self.span.start.position..self.span.end.position)
    }

    /// The same for a text file, whose positions count its bytes once decompressed.
    pub(super) fn text(&self) -> io::Result<Box<dyn BufRead + Send>> {
        let (start, end) = (self.span.start.position, self.span.end.position);
        if !is_gzip(self.path.as_ref()) {
            return Ok(Box::new(self.bytes()?));
        }
        let mut text = open_text(self.path.as_ref())?;
        io::copy(&mut text.by_ref().take(start), &mut io::sink())?;
        Ok(Box::new(text.take(end - start)))
    }
}

pub(super) fn open_range(path: impl AsRef<std::path::Path>, range: Range<u64>) -> io::Result<Take<BufReader<File>>> {
    let mut file = File::open(path)?;
    file.seek(SeekFrom::Start(range.start))?;
    Ok(BufReader::with_capacity(64 << 10, file).take(range.end - range.start))
}

/// Collects the starts of a text file's rows, keeping every second, fourth, and so on as they grow.
pub(super) struct TextMarks {
    marks: Vec<Mark>,
    step: u64,
    pub(super) rows: u64,
}

impl TextMarks {
    pub(super) fn new() -> Self {
        Self { marks: Vec::new(), step: 1, rows: 0 }
    }

    pub(super) fn add_row(&mut self, position: u64) {
        if self.marks.len() == 2 * TEXT_MARKS {
            self.step *= 2;
            self.marks.retain(|mark| mark.row % self.step == 0);
        }
        if self.rows.is_multiple_of(self.step) {
            self.marks.push(Mark { row: self.rows, position });
        }
        self.rows += 1;
    }

    pub(super) fn finish(mut self, schema: Schema, end: u64) -> Outline {
        self.marks.push(Mark { row: self.rows, position: end });
        Outline { schema, marks: self.marks, bytes: end }
    }
}

/// Cuts files into partitions of about equal rows: `count` of them, unless there are fewer spans
/// between marks than that, and at least one.
pub(super) fn partition(files: &[(OsString, Vec<Mark>)], count: u32) -> Vec<Vec<Piece>> {
    let spans = || {
        files.iter().flat_map(|(path, marks)| {
            marks.windows(2).filter(|pair| pair[1].row > pair[0].row).map(move |pair| (path, pair[0]..pair[1]))
        })
    };
    let (rows, mut spans_left) = (spans().map(|(_, span)| span.end.row - span.start.row).sum::<u64>(), spans().count());
    let mut partitions: Vec<Vec<Piece>> = Vec::new();
    let mut rows_before = 0;
    for (path, span) in spans() {
        let is_due = u128::from(rows_before) * u128::from(count) >= u128::from(rows) * partitions.len() as u128;
        if partitions.len() < count as usize && (is_due || spans_left <= count as usize - partitions.len()) {
            partitions.push(Vec::new());
        }
        (rows_before, spans_left) = (rows_before + span.end.row - span.start.row, spans_left - 1);
        let pieces = partitions.last_mut().expect("the first span starts a partition");
        match pieces.last_mut().filter(|piece| piece.path == *path) {
            Some(piece) => piece.span.end = span.end,
            None => pieces.push(Piece { path: path.clone(), span }),
        }
    }
    if partitions.is_empty() { vec![Vec::new()] } else { partitions }
}
