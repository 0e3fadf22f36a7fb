//! The table and the JSON object that `levels` prints.

use std::path::Path;

use anyhow::{Result, bail};
use bytesize::ByteSize;
use comfy_table::{CellAlignment, Table, presets};
use offheap::StorageLevel;
use offheap::row::Schema;
use serde_json::json;

use crate::args::Layout;
use crate::job::{Figures, Input, Job};
use crate::recommend::{Recommendation, recommend};
use crate::text::{count, milliseconds, one_line};

pub const HEADINGS: [&str; 9] = ["level", "fill", "scan", "memory", "disk", "cached", "hits", "recomputes", "peak RSS"];

pub struct Report<'a> {
    job: &'a Job,
    schema: Schema,
    /// The row count and each column's nulls, once any level has read them.
    contents: Option<(u64, Vec<u64>)>,
    pub levels: Vec<(StorageLevel, Result<Figures, String>)>,
}

impl<'a> Report<'a> {
    pub fn new(job: &'a Job) -> Result<Self> {
        Ok(Self { job, schema: job.input.schema()?, contents: None, levels: Vec::new() })
    }

    pub fn add(&mut self, level: StorageLevel, figures: Figures, rows: u64, nulls: Vec<u64>) {
        self.contents.get_or_insert((rows, nulls));
        self.levels.push((level, Ok(figures)));
    }

    pub fn add_failure(&mut self, level: StorageLevel, reason: String) {
        self.levels.push((level, Err(reason)));
    }

    pub fn verdict(&self) -> Result<()> {
        if let Some([(first, one), (second, other)]) = self.disagreement() {
            bail!(
                "{first} and {second} read back different values (digests {one} and {other}); did the input change during the run?"
            );
        }
        match self.levels.iter().find_map(|(level, outcome)| Some((level, outcome.as_ref().err()?))) {
            Some((level, reason)) => bail!("{level} failed: {reason}"),
            None => Ok(()),
        }
    }

    pub fn json(&self) -> Result<String> {
        let columns =
            self.columns().map(|(name, data_type, nulls)| json!({"name": name, "type": data_type, "nulls": nulls}));
        let mut levels = Vec::new();
        for (level, outcome) in &self.levels {
            let mut fields = serde_json::Map::from_iter([("level".to_owned(), level.to_string().into())]);
            match outcome {
                Ok(figures) => fields.append(&mut serde_json::from_value(serde_json::to_value(figures)?)?),
                Err(reason) => _ = fields.insert("error".to_owned(), reason.as_str().into()),
            }
            levels.push(fields);
        }
        let (rows, columns) = (self.contents.as_ref().map(|(rows, _)| rows), columns.collect::<Vec<_>>());
        let chosen =
            self.recommendation().map(|chosen| json!({"level": chosen.level.to_string(), "reason": chosen.reason}));
        Ok(json!({
            "rows": rows,
            "columns": columns,
            "memory_budget_bytes": self.job.memory,
            "levels": levels,
            "recommendation": chosen,
        })
        .to_string())
    }

    pub fn text(&self) -> String {
        let mut table = Table::new();
        table.load_style(presets::NOTHING).set_header(HEADINGS);
        for (level, outcome) in &self.levels {
            table
                .add_row(std::iter::once(level.to_string()).chain(outcome.as_ref().map_or_else(|_| Vec::new(), cells)));
        }
        for (index, column) in table.column_iter_mut().enumerate() {
            column.set_padding((if index == 0 { 0 } else { 2 }, 0));
            column.set_cell_alignment(if index == 0 { CellAlignment::Left } else { CellAlignment::Right });
        }
        // A reason spans the columns, which would all grow to its width if it were a cell.
        let width = self.levels.iter().map(|(level, _)| level.to_string().len()).fold("level".len(), usize::max);
        let failures = self
            .levels
            .iter()
            .map(|(level, outcome)| Some(format!("{level:width$}  failed: {}", one_line(outcome.as_ref().err()?))));
        let rows: Vec<String> = table
            .lines()
            .zip(std::iter::once(None).chain(failures))
            .map(|(line, failure)| failure.unwrap_or(line))
            .collect();
        let agreement = match self.digests().next() {
            Some((_, digest)) if self.disagreement().is_none() => {
                format!("\n\nThe levels measured read back the same values (digest {digest}).")
            }
            _ => String::new(),
        };
        let conditions = self.conditions().map(|(name, text)| format!("{name:9}{text}")).join("\n");
        let advice = self.recommendation().map(|chosen| format!("\nRecommended: {}. {}", chosen.level, chosen.reason));
        format!("{conditions}\n\n{}{agreement}{}", rows.join("\n"), advice.unwrap_or_default())
    }

    pub fn conditions(&self) -> [(&'static str, String); 6] {
        let Job { input, memory, spill_dir, disk_quota, compression, layout, passes, threads, is_cold } = self.job;
        let (name, has_objects) = match input {
            Input::Lineitem(lineitem) => {
                (format!("TPC-H lineitem at scale {}", lineitem.scale), lineitem.has_all_columns())
            }
            Input::File(file) => (one_line(&file.name), false),
        };
        let rows = self.contents.as_ref().map_or_else(String::new, |(rows, _)| count(*rows, "row", "rows") + ", ");
        let objects = if has_objects {
            "MEMORY_ONLY and MEMORY_AND_DISK hold plain Rust structs, read through &T"
        } else {
            "none: rows of a run-time schema stay encoded at MEMORY_ONLY and MEMORY_AND_DISK too"
        };
        let layout = match layout {
            Layout::Compact => "compact",
            Layout::Spark => "Spark UnsafeRow",
        };
        let compression = match compression.map(offheap::Compression::from) {
            Some(compression) => format!("{compression} at the _SER levels, by AUTO and on disk"),
            None => "lz4 at the _SER levels and by AUTO, else none".to_owned(),
        };
        let quota = disk_quota.map_or_else(String::new, |quota| format!(", quota {}", ByteSize(quota)));
        let cache = if *is_cold {
            "cold: dropped from the page cache before each pass"
        } else {
            "warm: read through the page cache"
        };
        let (columns, partitions) = (self.schema.fields().len() as u64, input.partitions().into());
        let (columns, partitions) = (count(columns, "column", "columns"), count(partitions, "partition", "partitions"));
        let (passes, threads) =
            (count((*passes).into(), "pass", "passes"), count(*threads as u64, "thread", "threads"));
        [
            ("Input", format!("{name}: {rows}{columns}, {partitions}")),
            ("Budget", ByteSize(*memory).to_string()),
            ("Objects", objects.to_owned()),
            ("Rows", format!("{layout} layout; compression {compression}")),
            ("Disk", format!("{}{quota}; {cache}", one_line(&Path::new(spill_dir).display().to_string()))),
            ("Scan", format!("every value, median of {passes} on {threads}")),
        ]
    }

    /// Each column's name, type and number of nulls.
    pub fn columns(&self) -> impl Iterator<Item = (&str, String, Option<u64>)> {
        self.schema.fields().iter().enumerate().map(|(index, field)| {
            (field.name(), field.data_type().to_string(), self.contents.as_ref().map(|(_, nulls)| nulls[index]))
        })
    }

    pub fn measured(&self) -> Vec<(StorageLevel, &Figures)> {
        self.levels.iter().filter_map(|(level, outcome)| Some((*level, outcome.as_ref().ok()?))).collect()
    }

    /// The level to recommend, or `None` if the levels did not read the same data.
    pub fn recommendation(&self) -> Option<Recommendation> {
        recommend(&self.measured()).filter(|_| self.disagreement().is_none())
    }

    fn digests(&self) -> impl Iterator<Item = (StorageLevel, &str)> {
        self.levels.iter().filter_map(|(level, outcome)| Some((*level, outcome.as_ref().ok()?.digest.as_str())))
    }

    fn disagreement(&self) -> Option<[(StorageLevel, &str); 2]> {
        let first = self.digests().next()?;
        self.digests().find(|other| other.1 != first.1).map(|other| [first, other])
    }
}

pub fn cells(figures: &Figures) -> Vec<String> {
    vec![
        milliseconds(figures.fill_seconds),
        milliseconds(figures.scan_seconds),
        ByteSize(figures.memory_bytes).to_string(),
        ByteSize(figures.disk_bytes).to_string(),
        format!("{:.0}%", (figures.fraction_cached * 100.0 + 1e-9).floor()),
        figures.hits.to_string(),
        figures.recomputes.to_string(),
        figures.peak_rss_bytes.map_or_else(|| "unknown".to_owned(), |bytes| ByteSize(bytes).to_string()),
    ]
}
