//! The report as text, and the wording that its page shares.

use std::fmt;
use std::time::Duration;

use bytesize::ByteSize;

use crate::store::curve::CurvePoint;

use super::{DatasetReport, Report};

pub(super) const HEADINGS: [&str; 14] = [
    "dataset",
    "level",
    "cached",
    "objects",
    "compressed",
    "off-heap",
    "disk",
    "hits",
    "disk hits",
    "evictions",
    "spills",
    "recomputes",
    "recomputing",
    "disk time",
];
/// The columns after these hold numbers.
pub(super) const TEXT_COLUMNS: usize = 2;

pub(super) fn size(bytes: u64) -> String {
    if bytes == 0 { "-".to_owned() } else { ByteSize(bytes).to_string() }
}

pub(super) fn time(time: Duration) -> String {
    if time.is_zero() { "-".to_owned() } else { format!("{time:.1?}") }
}

impl Report {
    pub(super) fn totals(&self) -> [(&'static str, ByteSize); 5] {
        let [budget, storage, execution, pinned] =
            [self.budget_bytes, self.storage_bytes, self.execution_bytes, self.pinned_bytes].map(|bytes| bytes as u64);
        [
            ("budget", budget),
            ("storage", storage),
            ("execution", execution),
            ("pinned", pinned),
            ("disk", self.disk_bytes),
        ]
        .map(|(name, bytes)| (name, ByteSize(bytes)))
    }

    /// The datasets whose curves differ from the store's, which an only one's does not.
    pub(super) fn datasets_with_curves(&self) -> impl Iterator<Item = &DatasetReport> {
        self.datasets.iter().filter(|dataset| !dataset.curve.is_empty() && dataset.curve != self.curve)
    }

    /// The curves as a table whose first row has the budgets, one to each doubling. It is empty if there is no curve.
    pub(super) fn curve_cells(&self) -> Vec<Vec<String>> {
        let row = |heading: String, curve: &[CurvePoint], cell: &dyn Fn(&CurvePoint) -> String| {
            // The largest budget is never left out, so every other point from there is a whole doubling.
            std::iter::once(heading).chain(curve.iter().rev().step_by(2).rev().map(cell)).collect()
        };
        let budget = |point: &CurvePoint| {
            size(point.budget_bytes as u64) + if point.budget_bytes == self.budget_bytes { " (today)" } else { "" }
        };
        let rows_of = |prefix: String, curve: &[CurvePoint]| {
            let has = |count: fn(&CurvePoint) -> u64| curve.iter().any(|point| count(point) > 0);
            [
                Some(row(format!("{prefix}hit rate"), curve, &|point| format!("{:.1}%", 100.0 * point.hit_rate()))),
                has(|point| point.recomputes)
                    .then(|| row(format!("{prefix}recomputing"), curve, &|point| time(point.recompute_time))),
                has(|point| point.reloads)
                    .then(|| row(format!("{prefix}reloading"), curve, &|point| time(point.reload_time))),
            ]
        };
        let Some(point) = self.curve.first() else { return Vec::new() };
        let datasets = self.datasets_with_curves().flat_map(|dataset| rows_of(dataset.title() + ": ", &dataset.curve));
        let budgets = row(format!("estimate for {} reads", point.reads), &self.curve, &budget);
        std::iter::once(budgets)
            .chain(rows_of(String::new(), &self.curve).into_iter().chain(datasets).flatten())
            .collect()
    }
}

impl DatasetReport {
    /// A name cannot break the line or steer the terminal.
    pub(super) fn title(&self) -> String {
        let title = match (&self.id, &self.name) {
            (None, _) => "(no dataset)".to_owned(),
            (Some(id), None) => id.to_string(),
            (Some(id), Some(name)) => format!("{name} ({id})"),
        };
        title.chars().map(|c| if c.is_control() { c.escape_default().to_string() } else { c.to_string() }).collect()
    }

    pub(super) fn cells(&self) -> [String; HEADINGS.len()] {
        let cached = self.cached_partitions;
        [
            self.title(),
            self.level.to_string(),
            self.partitions.map_or(cached.to_string(), |all| format!("{cached}/{all}")),
            size(self.deserialized_bytes as u64),
            size(self.serialized_bytes as u64),
            size(self.off_heap_bytes as u64),
            size(self.disk_bytes),
            self.memory_hits.to_string(),
            self.disk_hits.to_string(),
            self.evictions.to_string(),
            self.spills.to_string(),
            self.recomputes.to_string(),
            time(self.recompute_time),
            time(self.disk_time),
        ]
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.totals().map(|(name, bytes)| format!("{name} {bytes}")).join(", "))?;
        if self.datasets.is_empty() {
            f.write_str("\nno datasets")?;
        } else {
            let rows =
                std::iter::once(HEADINGS.map(String::from)).chain(self.datasets.iter().map(DatasetReport::cells));
            write_table(f, &rows.map(Vec::from).collect::<Vec<_>>(), TEXT_COLUMNS)?;
        }
        let mut advised = self.datasets.iter().filter_map(|dataset| Some((dataset.title(), dataset.advice?)));
        advised.try_for_each(|(title, advice)| write!(f, "\n{title} is {advice}"))?;
        if !self.curve.is_empty() {
            f.write_str("\n")?;
            write_table(f, &self.curve_cells(), 1)?;
        }
        self.advice.iter().try_for_each(|advice| write!(f, "\n{advice}"))
    }
}

/// Starts each row on a new line. The columns after `text_columns` are aligned to the right.
fn write_table(f: &mut fmt::Formatter<'_>, rows: &[Vec<String>], text_columns: usize) -> fmt::Result {
    // One long name should not push every row's figures out of sight.
    let widest = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0).min(48);
    let widths: Vec<usize> = (0..rows[0].len()).map(widest).collect();
    for row in rows {
        for (column, (cell, &width)) in row.iter().zip(&widths).enumerate() {
            match column {
                0 => write!(f, "\n{cell:width$}"),
                _ if column < text_columns => write!(f, "  {cell:width$}"),
                _ => write!(f, "  {cell:>width$}"),
            }?;
        }
    }
    Ok(())
}
