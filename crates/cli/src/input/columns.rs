//! Finds the columns that a flag such as `--columns` names.

use anyhow::{Context, Result};

/// The numbers of the `wanted` columns, or of all if none is named.
pub fn choose_columns(names: &[&str], wanted: &[String]) -> Result<Vec<usize>> {
    if wanted.is_empty() {
        return Ok((0..names.len()).collect());
    }
    let find = |wanted: &String| {
        let found = names.iter().position(|name| name == wanted || *name == wanted.trim());
        found.with_context(|| format!("there is no column `{wanted}`; the columns are {}", names.join(", ")))
    };
    wanted.iter().map(find).collect()
}
