//! Columns whose values are in the names of `key=value` folders, and not in the files below them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use arrow_array::{ArrayRef, StringArray};
use arrow_schema::{DataType, Field, Schema};
use chrono::NaiveDate;
use percent_encoding::percent_decode;
use serde::{Deserialize, Serialize};

use super::parts::Part;

const NULL: &str = "__HIVE_DEFAULT_PARTITION__";

#[derive(Default, Serialize, Deserialize)]
pub(super) struct FolderColumns {
    pub(super) fields: Vec<Field>,
}

impl FolderColumns {
    /// A key that is also one of the files' own columns is read from the files.
    pub(super) fn find(parts: &[Part], in_files: &Schema, as_text: &[String], notes: &mut Vec<String>) -> Self {
        let (mut keys, mut uneven) = (Vec::new(), BTreeSet::new());
        for (key, _) in parts.iter().flat_map(|part| pairs(&part.within)) {
            if keys.contains(&key) || uneven.contains(&key) {
                continue;
            }
            match parts.iter().find(|part| pairs(&part.within).all(|(other, _)| other != key)) {
                Some(part) => {
                    notes.push(format!(
                        "`{key}` is not a column, because {} is under no such folder",
                        part.within.display()
                    ));
                    uneven.insert(key);
                }
                None => keys.push(key),
            }
        }
        let field = |key: &String| {
            let values = || parts.iter().filter_map(|part| value_of(&part.within, key));
            // Only a value that is spelt as its type prints it is sure to lose nothing.
            let data_type = match () {
                () if as_text.contains(key) => DataType::Utf8,
                () if values().all(|text| text.parse::<i64>().is_ok_and(|n| n.to_string() == text)) => DataType::Int64,
                () if values().all(|text| text.parse::<NaiveDate>().is_ok_and(|day| day.to_string() == text)) => {
                    DataType::Date32
                }
                () => DataType::Utf8,
            };
            Field::new(key, data_type, true)
        };
        Self { fields: keys.iter().filter(|key| in_files.index_of(key).is_err()).map(field).collect() }
    }

    /// Column `number` of these, for some rows of the file at `path`.
    pub(super) fn array(&self, number: usize, path: &Path, rows: usize) -> Result<ArrayRef> {
        let (field, value) = (&self.fields[number], value_of(path, self.fields[number].name()));
        let text: ArrayRef = Arc::new(StringArray::from(vec![value.as_deref(); rows]));
        Ok(arrow_cast::cast(&text, field.data_type())?)
    }
}

fn pairs(file: &Path) -> impl Iterator<Item = (String, String)> {
    let decoded = |text: &str| percent_decode(text.as_bytes()).decode_utf8_lossy().into_owned();
    let folders = file.parent().into_iter().flat_map(Path::iter).map(|name| name.to_string_lossy());
    folders.filter_map(move |name| name.split_once('=').map(|(key, value)| (decoded(key), decoded(value))))
}

/// The innermost folder of a key is the one that counts.
fn value_of(file: &Path, key: &str) -> Option<String> {
    pairs(file).collect::<BTreeMap<_, _>>().remove(key).filter(|value| value != NULL)
}
