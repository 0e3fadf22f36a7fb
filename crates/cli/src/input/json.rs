//! JSON Lines. A mark is the byte offset of a line.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use arrow_schema::{ArrowError, SchemaRef};
use serde_json::Value;

use crate::args::LevelsArgs;

use super::outline::{Outline, Piece, TextMarks};
use super::{BATCH_ROWS, Batches};

const BYTE_ORDER_MARK: char = '\u{feff}';

/// Types are inferred from every row that will be read.
pub(super) fn outline(path: &Path, limit: u64, args: &LevelsArgs) -> Result<Outline> {
    let mut file = BufReader::new(File::open(path)?);
    let (mut marks, mut line, mut number, mut end) = (TextMarks::new(), String::new(), 0, 0);
    let mut next_object = || -> Result<Option<Value>> {
        while marks.rows < limit {
            line.clear();
            number += 1;
            if file.read_line(&mut line).with_context(|| format!("line {number}"))? == 0 {
                break;
            }
            end += line.len() as u64;
            let text = if number == 1 { line.trim_start_matches(BYTE_ORDER_MARK) } else { &line };
            if !text.trim_ascii().is_empty() {
                marks.add_row(end - text.len() as u64);
                return match serde_json::from_str(text.trim_ascii_end()) {
                    Ok(Value::Object(mut object)) => {
                        for (name, value) in &mut object {
                            if !args.columns.is_empty() && !args.columns.contains(name) {
                                *value = Value::Null;
                            }
                            prepare(value, args.text.contains(name))
                                .with_context(|| format!("line {number}, column `{name}`"))?;
                        }
                        Ok(Some(Value::Object(object)))
                    }
                    Ok(_) => bail!("line {number} is not an object; JSON Lines has one object on each line"),
                    Err(error) => {
                        let cause = error.to_string().replace(" at line 1 ", " at ");
                        bail!("line {number} is not one whole JSON object, as JSON Lines needs: {cause}")
                    }
                };
            }
        }
        Ok(None)
    };
    let mut failure = Ok(());
    let objects = std::iter::from_fn(|| next_object().map_err(|error| failure = Err(error)).ok().flatten().map(Ok));
    let schema = arrow_json::reader::infer_json_schema_from_iterator(objects);
    failure?;
    ensure!(marks.rows > 0, "it has no rows");
    let schema = schema.with_context(|| format!("line {number} does not fit the types of the lines before it"))?;
    Ok(marks.finish(schema, end))
}

/// Readies a value for Arrow's inference, which refuses nulls among objects and rounds large integers.
fn prepare(value: &mut Value, as_text: bool) -> Result<()> {
    match value {
        Value::Number(_) | Value::Bool(_) if as_text => *value = Value::String(String::new()),
        Value::Number(number) if number.is_u64() && !number.is_i64() => {
            bail!("{number} is too large for a bigint; name the column with --text")
        }
        Value::Array(values) => {
            values.retain(|value| !value.is_null());
            values.iter_mut().try_for_each(|value| prepare(value, as_text))?;
        }
        Value::Object(fields) => fields.values_mut().try_for_each(|value| prepare(value, as_text))?,
        _ => {}
    }
    Ok(())
}

pub(super) fn open(piece: &Piece, schema: &SchemaRef, columns: &[usize], coerces: bool) -> Result<Batches> {
    let reader = arrow_json::ReaderBuilder::new(Arc::new(schema.project(columns)?)).with_coerce_primitive(coerces);
    // A column of both numbers and text is inferred as text, and fails here.
    let advise = |error| match error {
        ArrowError::JsonError(cause) if cause.contains("expected string") => {
            ArrowError::JsonError(format!("{cause}; it mixes text with other values, so name it with --text"))
        }
        other => other,
    };
    Ok(Box::new(reader.with_batch_size(BATCH_ROWS).build(piece.bytes()?)?.map(move |batch| batch.map_err(advise))))
}
