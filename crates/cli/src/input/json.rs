//! JSON Lines. A mark is the byte offset of a line.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use arrow_schema::{ArrowError, SchemaRef};
use serde_json::Value;

use super::outline::{Outline, Piece, TextMarks};
use super::{BATCH_ROWS, Batches};

const BYTE_ORDER_MARK: char = '\u{feff}';

/// Types are inferred from every row that will be read.
pub(super) fn outline(path: &Path, limit: u64, texts: &[String]) -> Result<Outline> {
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
                        for name in texts {
                            if let Some(value @ (Value::Number(_) | Value::Bool(_))) = object.get_mut(name) {
                                *value = Value::String(String::new());
                            }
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
    Ok(marks.finish(schema?, end))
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
