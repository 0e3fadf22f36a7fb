//! Tells the two ways of writing a quote inside a quoted field apart: the standard doubles it, and Spark puts a
//! backslash before it. Read the wrong way, a field runs on and takes later rows with it.

use std::io::BufRead;

use anyhow::{Result, anyhow};

use crate::input::parts::Part;

#[derive(Clone, Copy, PartialEq)]
enum State {
    FieldStart,
    Unquoted,
    Quoted,
    AfterBackslash,
    AfterQuote,
    /// Spaces after a closing quote, which may be only padding.
    AfterSpaces,
}

/// Follows a text under one way of quoting.
struct Reading {
    has_escapes: bool,
    state: State,
    /// Whether text has followed a closing quote.
    is_irregular: bool,
    opened_on: u64,
    rows: u64,
}

impl Reading {
    fn new(has_escapes: bool) -> Self {
        Self { has_escapes, state: State::FieldStart, is_irregular: false, opened_on: 0, rows: 0 }
    }

    fn add_line(&mut self, line: &[u8], number: u64, delimiter: u8) {
        if self.state != State::FieldStart || line.contains(&b'"') {
            line.iter().for_each(|&byte| self.add(byte, number, delimiter));
        }
        self.rows += u64::from(!self.is_open());
    }

    fn add(&mut self, byte: u8, line: u64, delimiter: u8) {
        self.state = match (self.state, byte) {
            (State::Quoted, b'"') => State::AfterQuote,
            (State::Quoted, b'\\') if self.has_escapes => State::AfterBackslash,
            (State::Quoted | State::AfterBackslash, _) | (State::AfterQuote, b'"') => State::Quoted,
            (_, b'\n' | b'\r') => State::FieldStart,
            _ if byte == delimiter => State::FieldStart,
            (State::FieldStart, b'"') => {
                self.opened_on = line;
                State::Quoted
            }
            (State::AfterQuote | State::AfterSpaces, b' ') => State::AfterSpaces,
            (state, _) => {
                self.is_irregular |= matches!(state, State::AfterQuote | State::AfterSpaces);
                State::Unquoted
            }
        };
    }

    fn is_open(&self) -> bool {
        matches!(self.state, State::Quoted | State::AfterBackslash)
    }
}

/// Whether only Spark's way makes sense of the first `rows` rows. If both do, the standard's is taken.
pub(super) fn has_escapes(parts: &[Part], delimiter: u8, rows: u64) -> Result<bool> {
    let (mut readings, mut unclosed) = ([false, true].map(Reading::new), None);
    for part in parts {
        let (mut text, mut line, mut number) = (part.text()?, Vec::new(), 0);
        while readings[0].rows < rows && part.blame(text.read_until(b'\n', &mut line).map_err(Into::into))? > 0 {
            number += 1;
            let unmarked = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line);
            readings.iter_mut().for_each(|reading| reading.add_line(unmarked, number, delimiter));
            line.clear();
        }
        if readings[0].is_open() {
            unclosed.get_or_insert((part, readings[0].opened_on));
        }
        for reading in &mut readings {
            reading.is_irregular |= reading.is_open() && number > 0 && text.fill_buf()?.is_empty();
            reading.state = State::FieldStart;
        }
    }
    match (readings.map(|reading| reading.is_irregular), unclosed) {
        ([true, false], _) => Ok(true),
        (_, Some((part, line))) => part.blame(Err(anyhow!(
            "line {line} opens a quote that is never closed; close it, or write a quote in a field as \"\""
        ))),
        _ => Ok(false),
    }
}
