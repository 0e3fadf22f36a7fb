//! JSON Lines. A mark is the byte offset of a line.

use std::collections::{BTreeMap, HashMap};
use std::io::{BufRead, Cursor};
use std::sync::{Arc, LazyLock};

use anyhow::{Context, Result, bail, ensure};
use arrow_schema::{ArrowError, SchemaRef};
use regex::Regex;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::args::LevelsArgs;

use super::digits::is_rounded;
use super::outline::{Outline, Piece, TextMarks};
use super::parts::Part;
use super::{BATCH_ROWS, Batches};

const BYTE_ORDER_MARK: char = '\u{feff}';

#[derive(Serialize, Deserialize)]
pub(super) struct Reading {
    /// Numbers may be read as text only if the user asked for some column to be.
    coerces: bool,
    /// The columns of `--text` that have no one shape, so that each of their values is kept as its JSON.
    verbatim: Vec<String>,
}

/// What has been seen at one place in the rows. Arrow's inference neither names a field that it refuses, nor minds
/// rounding an integer.
#[derive(Default)]
struct Seen {
    shape: Option<&'static str>,
    has_fraction: bool,
    /// An integer that no double equals.
    long_integer: Option<i64>,
    /// By name, and an array's elements under the empty one.
    inside: HashMap<String, Seen>,
}

/// Reads all the rows that will be cached, to infer their types.
struct Survey<'a> {
    args: &'a LevelsArgs,
    verbatim: &'a mut Vec<String>,
    columns: HashMap<String, Seen>,
    marks: Vec<(TextMarks, u64)>,
    rows_left: u64,
    rounded: Option<String>,
}

pub(super) fn outline(parts: &[Part], args: &LevelsArgs, notes: &mut Vec<String>) -> Result<(Reading, Vec<Outline>)> {
    let mut verbatim = Vec::new();
    loop {
        let (known, rows_left) = (verbatim.len(), args.sample.unwrap_or(u64::MAX));
        let (columns, marks) = (HashMap::new(), Vec::new());
        let mut survey = Survey { args, verbatim: &mut verbatim, columns, marks, rows_left, rounded: None };
        let (mut failure, mut objects) = (Ok(()), survey.objects(parts));
        let until_failure = std::iter::from_fn(|| objects.next()?.map_err(|error| failure = Err(error)).ok().map(Ok));
        let schema = arrow_json::reader::infer_json_schema_from_iterator(until_failure);
        drop(objects);
        // A column that has turned out to be verbatim has misled the inference so far.
        if survey.verbatim.len() > known {
            continue;
        }
        let schema = failure.and(schema.map_err(Into::into))?;
        ensure!(survey.marks.iter().any(|(marks, _)| marks.rows > 0), "it has no rows");
        notes.extend(survey.rounded);
        let outlines = survey.marks.into_iter().map(|(marks, end)| marks.finish(schema.clone(), end)).collect();
        return Ok((Reading { coerces: !args.text.is_empty(), verbatim }, outlines));
    }
}

impl Survey<'_> {
    fn objects(&mut self, parts: &[Part]) -> impl Iterator<Item = Result<Value>> {
        let (mut parts, mut current, mut line) = (parts.iter(), None, String::new());
        let mut next = move || -> Result<Option<Value>> {
            loop {
                let (part, text, number) = match &mut current {
                    Some(current) => current,
                    none => {
                        let Some(part) = parts.next() else { return Ok(None) };
                        self.marks.push((TextMarks::new(), 0));
                        none.insert((part, part.text()?, 0))
                    }
                };
                *number += 1;
                line.clear();
                let read = text.read_line(&mut line).with_context(|| format!("line {number}"));
                if self.rows_left == 0 || part.blame(read)? == 0 {
                    current = None;
                } else if let Some(object) = part.blame(self.add_line(&line, *number))? {
                    return Ok(Some(object));
                }
            }
        };
        std::iter::from_fn(move || next().transpose())
    }

    fn add_line(&mut self, line: &str, number: u64) -> Result<Option<Value>> {
        let (marks, end) = self.marks.last_mut().expect("a part has been opened");
        *end += line.len() as u64;
        let text = if number == 1 { line.trim_start_matches(BYTE_ORDER_MARK) } else { line };
        if text.trim_ascii().is_empty() {
            return Ok(None);
        }
        marks.add_row(*end - text.len() as u64);
        self.rows_left -= 1;
        let mut object = match serde_json::from_str(text.trim_ascii_end()) {
            Ok(Value::Object(object)) => object,
            Ok(_) => bail!("line {number} is not an object; JSON Lines has one object on each line"),
            Err(error) => {
                let cause = error.to_string().replace(" at line 1 ", " at ");
                bail!("line {number} is not one whole JSON object, as JSON Lines needs: {cause}")
            }
        };
        for (name, value) in &mut object {
            let as_text = self.args.text.contains(name);
            if !self.args.columns.is_empty() && !self.args.columns.contains(name) {
                *value = Value::Null;
            } else if self.verbatim.contains(name) {
                *value = Value::String(String::new());
            } else if let Err(error) = prepare(value, as_text, child(&mut self.columns, name)) {
                self.verbatim.extend(as_text.then(|| name.clone()));
                bail!("line {number}, column `{name}`: {error}; name the column with --text");
            }
        }
        self.check_long_numbers(text, number, |name| object.get(name).is_some_and(|value| !value.is_null()))?;
        Ok(Some(Value::Object(object)))
    }

    /// Parsing has rounded them, so they have to be found in the text.
    fn check_long_numbers(&mut self, line: &str, number: u64, is_read: impl Fn(&str) -> bool) -> Result<()> {
        static LONG: LazyLock<Regex> = LazyLock::new(|| Regex::new("[0-9.]{19}").expect("it is valid"));
        static TOKEN: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r#""(?:[^"\\]|\\.)*"|-?[0-9][0-9.eE+-]*"#).expect("it is valid"));
        if !LONG.is_match(line) {
            return Ok(());
        }
        for (name, value) in serde_json::from_str::<BTreeMap<String, &RawValue>>(line)? {
            let tokens = TOKEN.find_iter(value.get()).map(|token| token.as_str());
            for token in
                tokens.filter(|token| !token.starts_with('"') && is_read(&name) && !self.args.text.contains(&name))
            {
                if !token.contains(['.', 'e', 'E']) {
                    let advice = "is too large for a bigint; name the column with --text";
                    ensure!(token.parse::<i64>().is_ok(), "line {number}, column `{name}`: {token} {advice}");
                } else if is_rounded(token) && self.rounded.is_none() {
                    self.rounded = Some(format!(
                        "column `{name}` has numbers such as {token} that a double rounds; --text keeps them"
                    ));
                }
            }
        }
        Ok(())
    }
}

fn child<'a>(all: &'a mut HashMap<String, Seen>, name: &str) -> &'a mut Seen {
    if !all.contains_key(name) {
        all.insert(name.to_owned(), Seen::default());
    }
    all.get_mut(name).expect("it is there now")
}

/// Readies a value for Arrow's inference, which refuses nulls among objects.
fn prepare(value: &mut Value, as_text: bool, seen: &mut Seen) -> Result<()> {
    let shape = match value {
        Value::Null => return Ok(()),
        Value::Array(_) => "arrays",
        Value::Object(_) => "objects",
        _ => "single values",
    };
    let first = *seen.shape.get_or_insert(shape);
    ensure!(first == shape, "it has both {first} and {shape}");
    match value {
        Value::Number(_) | Value::Bool(_) if as_text => *value = Value::String(String::new()),
        Value::Number(number) => {
            seen.has_fraction |= number.is_f64();
            let long = number.as_i64().filter(|&integer| integer as f64 as i128 != i128::from(integer));
            seen.long_integer = seen.long_integer.or(long);
            if let Some(integer) = seen.long_integer.filter(|_| seen.has_fraction) {
                bail!("it has fractions, and a double would round its {integer}");
            }
        }
        Value::Array(values) => {
            values.retain(|value| !value.is_null());
            values.iter_mut().try_for_each(|value| prepare(value, as_text, child(&mut seen.inside, "")))?;
        }
        Value::Object(fields) => {
            fields.iter_mut().try_for_each(|(name, value)| prepare(value, as_text, child(&mut seen.inside, name)))?;
        }
        _ => {}
    }
    Ok(())
}

impl Reading {
    pub(super) fn open(&self, piece: &Piece, schema: &SchemaRef, columns: &[usize]) -> Result<Batches> {
        let (schema, coerces) = (Arc::new(schema.project(columns)?), self.coerces);
        let reader = move || {
            arrow_json::ReaderBuilder::new(Arc::clone(&schema))
                .with_coerce_primitive(coerces)
                .with_batch_size(BATCH_ROWS)
        };
        // A column of both numbers and text is inferred as text, and fails here.
        let advise = |error| match error {
            ArrowError::JsonError(cause) if cause.contains("expected string") => {
                ArrowError::JsonError(format!("{cause}; it mixes text with other values, so name it with --text"))
            }
            other => other,
        };
        if self.verbatim.is_empty() {
            return Ok(Box::new(reader().build(piece.text()?)?.map(move |batch| batch.map_err(advise))));
        }
        let (verbatim, lines) = (self.verbatim.clone(), piece.text()?.lines());
        let mut lines = lines.filter(|line| !line.as_ref().is_ok_and(|line| line.trim_ascii().is_empty()));
        Ok(Box::new(std::iter::from_fn(move || {
            let text = lines.by_ref().take(BATCH_ROWS).map(|line| quote_columns(&line?, &verbatim));
            let text = text.collect::<Result<String>>().map_err(|error| ArrowError::JsonError(error.to_string()));
            text.and_then(|text| reader().build(Cursor::new(text))?.next().transpose()).map_err(advise).transpose()
        })))
    }
}

/// The line with these columns' arrays and objects as strings.
fn quote_columns(line: &str, columns: &[String]) -> Result<String> {
    let mut object: BTreeMap<String, Box<RawValue>> = serde_json::from_str(line)?;
    for (_, value) in
        object.iter_mut().filter(|(name, value)| columns.contains(name) && value.get().starts_with(['[', '{']))
    {
        *value = serde_json::value::to_raw_value(value.get())?;
    }
    Ok(serde_json::to_string(&object)? + "\n")
}
