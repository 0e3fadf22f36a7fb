//! The table and the JSON object that `levels` prints.

use std::path::Path;

use anyhow::{Result, bail};
use bytesize::ByteSize;
use comfy_table::{CellAlignment, Table, presets};
use offheap::StorageLevel;
use offheap::row::Schema;
use serde_json::json;

use crate::args::Layout;
use crate::job::{Figures, Input, Job, PackedColumn};
use crate::recommend::{Recommendation, recommend};
use crate::text::{count, milliseconds, one_line};

const NOTHING_PACKED: &str = "No rows were packed by column. That needs a _SER level or --compression columns, and 256 rows \
                              or more in each of the --partitions.\nWide rows need more --memory, and rows that LZ4 \
                              makes smaller are left to it.";
const HEADINGS: [&str; 11] =
    ["level", "fill", "scan", "selective", "bytes a row", "memory", "disk", "cached", "hits", "recomputes", "peak RSS"];

pub struct Report<'a> {
    job: &'a Job,
    schema: Schema,
    /// The row count and each column's nulls, once any level has read them.
    contents: Option<(u64, Vec<u64>)>,
    /// With `--encodings`, the columns at the level that has the most rows packed.
    packed: Option<Vec<PackedColumn>>,
    pub levels: Vec<(StorageLevel, Result<Figures, String>)>,
}

impl<'a> Report<'a> {
    pub fn new(job: &'a Job, shows_encodings: bool) -> Result<Self> {
        let packed = shows_encodings.then(Vec::new);
        Ok(Self { job, schema: job.input.schema()?, contents: None, packed, levels: Vec::new() })
    }

    pub fn add(
        &mut self,
        level: StorageLevel,
        figures: Figures,
        rows: u64,
        nulls: Vec<u64>,
        packed: Vec<PackedColumn>,
    ) {
        let packed_rows = |columns: &[PackedColumn]| columns.first().map(|column| column.rows);
        if let Some(most) = self.packed.as_mut().filter(|most| packed_rows(most) < packed_rows(&packed)) {
            *most = packed;
        }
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
        if let Some([(first, one), (second, other)]) =
            self.first_difference(|figures| figures.selected_rows.unwrap_or(0))
        {
            bail!("the selective scan gave {one} rows at {first} and {other} at {second}");
        }
        match self.levels.iter().find_map(|(level, outcome)| Some((level, outcome.as_ref().err()?))) {
            Some((level, reason)) => bail!("{level} failed: {reason}"),
            None => Ok(()),
        }
    }

    pub fn json(&self) -> Result<String> {
        let columns = self.schema.fields().iter().enumerate().map(|(index, field)| {
            let mut column =
                json!({"name": field.name(), "type": field.data_type().to_string(), "nulls": self.nulls(index)});
            if let Some(packed) = &self.packed {
                column["encoding"] = packed.get(index).map(|packed| packed.encoding.as_str()).into();
                column["bytes_per_row"] = packed.get(index).map(PackedColumn::bytes_per_row).into();
            }
            column
        });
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
            "file_bytes": if let Input::File(file) = &self.job.input { Some(file.bytes) } else { None },
            "memory_budget_bytes": self.job.memory,
            "levels": levels,
            "recommendation": chosen,
        })
        .to_string())
    }

    pub fn text(&self) -> String {
        let rows = self.levels.iter().map(|(level, outcome)| match outcome {
            Ok(figures) => self.cells(*level, figures),
            Err(_) => vec![level.to_string()],
        });
        let table = aligned(self.headings(), rows, 1);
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
        let encodings = match &self.packed {
            None => String::new(),
            Some(packed) if packed.is_empty() => format!("\n\n{NOTHING_PACKED}"),
            Some(_) => format!("\n\n{}", aligned(self.column_headings(), self.columns(), 3).trim_fmt()),
        };
        let agreement = match self.measured().first() {
            Some((_, figures)) if self.disagreement().is_none() => {
                format!("\n\nThe levels measured read back the same values (digest {}).", figures.digest)
            }
            _ => String::new(),
        };
        let conditions = self.conditions().iter().map(|(name, text)| format!("{name:11}{text}\n")).collect::<String>();
        let advice = self.recommendation().map(|chosen| format!("\nRecommended: {}. {}", chosen.level, chosen.reason));
        format!("{conditions}\n{}{encodings}{agreement}{}", rows.join("\n"), advice.unwrap_or_default())
    }

    pub fn conditions(&self) -> Vec<(&'static str, String)> {
        let Job { input, selective, memory, spill_dir, disk_quota, compression, layout, passes, threads, is_cold } =
            self.job;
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
            None => "columns at the _SER levels and by AUTO, else none".to_owned(),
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
        let file = if let Input::File(file) = input { Some(ByteSize(file.bytes)) } else { None };
        let per_row = self.file_bytes_per_row().map(|bytes| format!(", {bytes:.1} bytes a row")).unwrap_or_default();
        let selected = self.measured().first().and_then(|(_, figures)| figures.selected_rows);
        let selected = selected.map(|rows| format!(": {}", count(rows, "row passes", "rows pass"))).unwrap_or_default();
        let mut conditions = vec![
            ("Input", format!("{name}: {rows}{columns}, {partitions}")),
            ("Budget", ByteSize(*memory).to_string()),
            ("Objects", objects.to_owned()),
            ("Rows", format!("{layout} layout; compression {compression}")),
            ("Disk", format!("{}{quota}; {cache}", one_line(&Path::new(spill_dir).display().to_string()))),
            ("Scan", format!("every value, median of {passes} on {threads}")),
        ];
        conditions.splice(1..1, file.map(|bytes| ("File", format!("{bytes}{per_row}"))));
        conditions.extend(selective.iter().map(|scan| ("Selective", one_line(&scan.describe()) + &selected)));
        conditions
    }

    /// What a row takes in the input file, if all of the file is cached.
    pub fn file_bytes_per_row(&self) -> Option<f64> {
        let (Input::File(file), &(rows @ 1.., _)) = (&self.job.input, self.contents.as_ref()?) else { return None };
        file.is_whole.then(|| file.bytes as f64 / rows as f64)
    }

    pub fn headings(&self) -> Vec<&'static str> {
        HEADINGS.into_iter().filter(|&heading| heading != "selective" || self.job.selective.is_some()).collect()
    }

    pub fn cells(&self, level: StorageLevel, figures: &Figures) -> Vec<String> {
        let times = [Some(figures.fill_seconds), Some(figures.scan_seconds), figures.selective_seconds];
        let rest = [
            figures.bytes_per_row.map_or_else(|| "-".to_owned(), |bytes| format!("{bytes:.1}")),
            ByteSize(figures.memory_bytes).to_string(),
            ByteSize(figures.disk_bytes).to_string(),
            format!("{:.0}%", (figures.fraction_cached * 100.0 + 1e-9).floor()),
            figures.hits.to_string(),
            figures.recomputes.to_string(),
            figures.peak_rss_bytes.map_or_else(|| "unknown".to_owned(), |bytes| ByteSize(bytes).to_string()),
        ];
        std::iter::once(level.to_string()).chain(times.into_iter().flatten().map(milliseconds)).chain(rest).collect()
    }

    pub fn column_headings(&self) -> Vec<&'static str> {
        match self.packed.as_deref() {
            Some([_, ..]) => vec!["column", "type", "encoding", "bytes a row", "nulls"],
            _ => vec!["column", "type", "nulls"],
        }
    }

    /// The cells below [`column_headings`](Self::column_headings).
    pub fn columns(&self) -> impl Iterator<Item = Vec<String>> {
        self.schema.fields().iter().enumerate().map(|(index, field)| {
            let mut cells = vec![one_line(field.name()), one_line(&field.data_type().to_string())];
            if let Some(packed) = self.packed.as_ref().and_then(|packed| packed.get(index)) {
                cells.extend([packed.encoding.clone(), format!("{:.2}", packed.bytes_per_row())]);
            }
            cells.push(self.nulls(index).map(|nulls| nulls.to_string()).unwrap_or_default());
            cells
        })
    }

    fn nulls(&self, column: usize) -> Option<u64> {
        self.contents.as_ref().map(|(_, nulls)| nulls[column])
    }

    pub fn measured(&self) -> Vec<(StorageLevel, &Figures)> {
        self.levels.iter().filter_map(|(level, outcome)| Some((*level, outcome.as_ref().ok()?))).collect()
    }

    /// The level to recommend, or `None` if the levels did not read the same data.
    pub fn recommendation(&self) -> Option<Recommendation> {
        recommend(&self.measured()).filter(|_| self.disagreement().is_none())
    }

    fn disagreement(&self) -> Option<[(StorageLevel, String); 2]> {
        self.first_difference(|figures| figures.digest.clone())
    }

    /// The first level, and the first at which this figure is another.
    fn first_difference<T: PartialEq>(&self, figure: impl Fn(&Figures) -> T) -> Option<[(StorageLevel, T); 2]> {
        let mut figures = self.measured().into_iter().map(|(level, figures)| (level, figure(figures)));
        let first = figures.next()?;
        figures.find(|other| other.1 != first.1).map(|other| [first, other])
    }
}

/// A table with no rules, whose first `words` columns are aligned left and whose others are aligned right.
fn aligned(headings: Vec<&str>, rows: impl Iterator<Item = Vec<String>>, words: usize) -> Table {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(headings).add_rows(rows);
    for (index, column) in table.column_iter_mut().enumerate() {
        column.set_padding((if index == 0 { 0 } else { 2 }, 0));
        column.set_cell_alignment(if index < words { CellAlignment::Left } else { CellAlignment::Right });
    }
    table
}
