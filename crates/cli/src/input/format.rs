//! Tells a file's format from its extension.

use std::path::Path;

use anyhow::{Result, bail};

use crate::args::Format;

use super::gzip::is_gzip;

impl Format {
    pub(super) fn of(path: &Path) -> Result<Self> {
        let path = if is_gzip(path) { &path.with_extension("") } else { path };
        Ok(match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
            Some("parquet" | "parq" | "pq") => Self::Parquet,
            Some("arrow" | "arrows" | "feather" | "ipc") => Self::Arrow,
            Some("csv") => Self::Csv,
            Some("tsv" | "tab") => Self::Tsv,
            Some("jsonl" | "ndjson" | "json") => Self::Jsonl,
            Some("bz2" | "xz" | "zst" | "zip") => {
                bail!("it is compressed otherwise than by gzip; unpack it first")
            }
            _ => bail!("its extension is not .parquet, .arrow, .csv, .tsv or .jsonl; say what it is with --format"),
        })
    }

    pub(super) fn is_text(self) -> bool {
        matches!(self, Self::Csv | Self::Tsv | Self::Jsonl)
    }
}
