//! Settles a column's type from all its values, or says why it cannot.

use anyhow::{Result, bail};
use arrow_schema::DataType;

use crate::args::Decimals;
use crate::input::digits::is_rounded;

use super::spelling::{Notation, Spelling};

/// No number or date is longer, so most text is passed over at once.
const LONGEST_TYPED: usize = 64;

pub(super) struct Column<'a> {
    candidates: &'a [Spelling],
    /// The candidates that read every value so far.
    possible: Vec<&'a Spelling>,
    values: u64,
    /// Values that no candidate reads.
    texts: u64,
    /// The line and value that best show why the column is not simply of one type.
    witness: (u64, String),
    /// With no point or comma in any value, it does not matter which of them marks a fraction.
    has_marks: bool,
    /// The first value that has more digits than a double.
    long_number: Option<String>,
}

impl<'a> Column<'a> {
    pub(super) fn new(candidates: &'a [Spelling]) -> Self {
        Self {
            candidates,
            possible: candidates.iter().collect(),
            values: 0,
            texts: 0,
            has_marks: false,
            long_number: None,
            witness: Default::default(),
        }
    }

    /// Takes a value that is not null.
    pub(super) fn add(&mut self, line: u64, value: &str) {
        self.values += 1;
        let before = self.possible.len();
        self.has_marks = self.has_marks || before > 0 && value.contains(['.', ',']);
        self.possible.retain(|spelling| spelling.reads(value));
        if !self.possible.is_empty() && self.long_number.is_none() && is_rounded(value) {
            self.long_number = Some(value.to_owned());
        }
        let is_first_text = self.possible.is_empty() && !self.is_typed(value) && {
            self.texts += 1;
            self.texts == 1
        };
        if is_first_text || self.possible.len() < before {
            self.witness = (line, value.chars().take(LONGEST_TYPED).collect());
        }
    }

    fn is_typed(&self, value: &str) -> bool {
        value.len() <= LONGEST_TYPED && self.candidates.iter().any(|spelling| spelling.reads(value))
    }

    /// Chooses the column's spelling. `commas_are_likely` says that the file probably uses decimal commas, so that
    /// `1.234` may be a whole number.
    pub(super) fn settle(&self, name: &str, commas_are_likely: bool, notes: &mut Vec<String>) -> Result<Spelling> {
        let (line, value) = &self.witness;
        let Some(&first) = self.possible.first() else {
            if 2 * self.texts > self.values {
                return Ok(Spelling::plain(DataType::Utf8));
            }
            bail!(
                "line {line}: `{value}` does not fit the other values of column `{name}`; \
                 name it with --null if it means missing, or keep the column as text with --text"
            );
        };
        if self.values == 0 {
            return Ok(Spelling::plain(DataType::Null));
        }
        let rival = self.possible.iter().find(|other| match first.notation {
            Notation::Plain => {
                commas_are_likely
                    && first.data_type == DataType::Float64
                    && other.notation == Notation::Number(Decimals::Comma)
            }
            Notation::Number(_) if !self.has_marks => false,
            _ => other.notation != first.notation && other.notation != Notation::Plain,
        });
        if let Some(rival) = rival {
            let (one, other) = (first.notation.flag(), rival.notation.flag());
            bail!("line {line}: `{value}` in column `{name}` can be read in two ways; add {one} or {other}");
        }
        if let Some(number) = self.long_number.as_ref().filter(|_| first.data_type == DataType::Float64) {
            notes.push(format!("column `{name}` has numbers such as {number} that a double rounds; --text keeps them"));
        }
        match first {
            Spelling { data_type: DataType::Utf8, .. } => {
                notes.push(format!("column `{name}` is text, because no number holds all its digits as they are"));
            }
            Spelling { notation: Notation::Plain, .. } => {}
            Spelling { notation, .. } => notes.push(format!("column `{name}` is read as with {}", notation.flag())),
        }
        Ok(first.clone())
    }
}
