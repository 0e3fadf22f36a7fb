//! Which rows were asked for, and printing them.

use std::fmt::Display;
use std::io::{self, Write};

use comfy_table::{CellAlignment, presets};
use serde::Serialize;

use crate::Args;

/// Each row, and the ratio that the project aims for.
pub const TARGETS: [(&str, Option<f64>); 49] = [
    ("encode_fory", Some(4.0)),
    ("encode_rkyv", Some(1.5)),
    ("scan_all_fory", Some(10.0)),
    ("scan_all_rkyv", Some(2.0)),
    ("scan_all_objects", Some(1.5)),
    ("scan_q6_objects", Some(2.0)),
    ("scan_q6_arrow", None),
    ("scan_embeddings_objects", Some(0.9)),
    ("size_objects", Some(2.6)),
    ("drop_objects", Some(100.0)),
    ("from_arrow", Some(2.0)),
    ("to_arrow", Some(2.0)),
    ("packed_size_parquet", Some(1.1)),
    ("packed_size_parquet/flights", Some(0.85)),
    ("pack_parquet", Some(2.0)),
    ("unpack_parquet", Some(8.0)),
    ("packed_q6_arrow", Some(1.3)),
    ("packed_rows_lz4", Some(1.3)),
    ("put_memcpy", Some(0.8)),
    ("spill_raw", Some(0.85)),
    ("spill_raw/direct", Some(0.85)),
    ("reload_raw", Some(0.85)),
    ("reload_raw/direct", Some(0.85)),
    ("spill_foyer", Some(1.6)),
    ("spill_foyer/direct", Some(1.6)),
    ("disk_put_foyer", Some(1.5)),
    ("disk_put_foyer/direct", Some(1.5)),
    ("disk_hit_foyer", Some(1.5)),
    ("disk_hit_foyer/direct", Some(1.5)),
    ("reopen_foyer", Some(2.0)),
    ("reopen_foyer/direct", Some(2.0)),
    ("disk_churn", None),
    ("encrypted", None),
    ("hit_foyer", Some(4.0)),
    ("hit_moka", Some(4.0)),
    ("hit_quick_cache", Some(1.0)),
    ("hit_tail_foyer", Some(2.0)),
    ("rss_budget", Some(0.92)),
    ("loop_hits", Some(0.9)),
    ("small_fill", Some(0.85)),
    ("small_overhead", None),
    ("small_put_moka", Some(3.0)),
    ("small_put_quick_cache", Some(0.33)),
    ("small_put_threads", Some(1.5)),
    ("trace_hits", Some(1.0)),
    ("curve_error", Some(1.0)),
    ("curve_cost", Some(0.97)),
    ("auto_worst", Some(0.85)),
    ("auto_mixed", Some(1.5)),
];

#[derive(Clone, Copy)]
pub enum Unit {
    /// More is better.
    Rate(&'static str),
    /// Less is better.
    Cost(&'static str),
}

#[derive(Serialize)]
struct Row {
    name: String,
    ours: f64,
    peer: f64,
    unit: &'static str,
    ratio: f64,
}

pub struct Report<'a> {
    pub args: &'a Args,
    rows: Vec<Row>,
}

impl<'a> Report<'a> {
    pub fn new(args: &'a Args) -> Self {
        Self { args, rows: Vec::new() }
    }

    /// Whether a row that starts with one of these was asked for.
    pub fn wants_any(&self, starts: &[&str]) -> bool {
        let names = &self.args.names;
        names.is_empty() || names.iter().any(|name| starts.iter().any(|start| name.starts_with(start)))
    }

    /// Adds a row, if it was asked for. What follows a `/` in its name is a variant of that row.
    pub fn add(&mut self, name: &str, ours: f64, peer: f64, unit: Unit) {
        if !self.wants_any(&[name.split('/').next().unwrap_or(name)]) {
            return;
        }
        let (unit, ratio) = match unit {
            Unit::Rate(unit) => (unit, ours / peer),
            Unit::Cost(unit) => (unit, peer / ours),
        };
        let row = Row { name: name.to_owned(), ours, peer, unit, ratio };
        if self.args.json {
            print(serde_json::json!(row));
        } else {
            eprintln!("measured {name}");
        }
        self.rows.push(row);
    }

    pub fn finish(mut self) {
        if self.args.json || self.rows.is_empty() {
            return;
        }
        self.rows.sort_by_key(|row| TARGETS.iter().position(|(name, _)| row.name.starts_with(name)));
        let has_arrow_rows =
            self.rows.iter().any(|row| row.name.starts_with("from_arrow") || row.name.starts_with("to_arrow"));
        let mut table = comfy_table::Table::new();
        table.load_style(presets::ASCII_MARKDOWN).set_header(["name", "ours", "peer", "unit", "ratio", "aim"]);
        for Row { name, ours, peer, unit, ratio } in self.rows {
            let aim = TARGETS.iter().find(|target| target.0 == name).and_then(|target| target.1);
            let aim =
                aim.map(|aim| format!("{aim}{}", if ratio < aim && self.args.scale == 1.0 { ", missed" } else { "" }));
            table.add_row([name, digits(ours), digits(peer), unit.to_owned(), digits(ratio), aim.unwrap_or_default()]);
        }
        for column in [1, 2, 4] {
            table.column_mut(column).into_iter().for_each(|column| column.set_cell_alignment(CellAlignment::Right));
        }
        print(table);
        if has_arrow_rows {
            print("\nThe peer in from_arrow and to_arrow is the arrow-row crate.");
        }
    }
}

fn print(line: impl Display) {
    if writeln!(io::stdout(), "{line}").is_err() {
        // Nobody is reading, so there is no point in measuring more.
        std::process::exit(1);
    }
}

/// Three digits, or all those before the point.
fn digits(value: f64) -> String {
    format!("{value:.*}", if value < 10.0 { 2 } else { usize::from(value < 100.0) })
}
