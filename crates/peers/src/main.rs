//! Measures offheap beside other libraries, through its public and safe API alone.

mod arrow;
mod auto;
mod bytes;
mod compact;
mod curve;
mod data;
mod disk;
mod embeddings;
mod encoding;
mod hits;
mod hybrid;
mod measure;
mod memory;
mod packed;
mod parquet_files;
mod probe;
mod q6;
mod report;
mod small;
mod trace;
mod workloads;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Parser;
use clap::builder::PossibleValuesParser;

use compact::CompactLineItem;
use data::{Flight, LineItem};
use report::{Report, TARGETS};
use trace::Trace;

const MIB: usize = 1 << 20;

/// Measures offheap beside other libraries. A ratio above 1 means that offheap is better.
#[derive(Parser)]
struct Args {
    /// The rows to measure; `auto` is both of its rows [default: all]
    #[arg(value_parser = PossibleValuesParser::new(TARGETS.iter().map(|target| target.0).filter(|name| !name.contains('/')).chain(["auto"])))]
    names: Vec<String>,
    /// Print one JSON object a line in place of the table
    #[arg(long)]
    json: bool,
    /// TPC-H scale factor; the block benchmarks follow it too, except `small_*`, `trace_hits` and `curve_error`
    #[arg(long, default_value_t = 1.0)]
    scale: f64,
    /// Also measure on nycflights13's flights.csv, in rows that end in `/flights`
    #[arg(long, value_name = "FILE")]
    flights: Option<PathBuf>,
    /// A trace for `trace_hits` and `curve_error`, plain or Zstandard, whose lines are `first count _ _`; may be repeated
    #[arg(long = "trace", value_name = "FILE")]
    traces: Vec<PathBuf>,
    /// Timed rounds of each side, after one to warm up
    #[arg(long, default_value_t = 7, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Takes one reading of resident memory, which needs a process to itself
    #[arg(long, hide = true)]
    probe: Option<probe::Probe>,
}

impl Args {
    /// `bytes` at scale 1, and never too few for a store.
    fn scaled(&self, bytes: usize) -> usize {
        ((bytes as f64 * self.scale) as usize).max(64 * MIB)
    }
}

fn main() -> Result<()> {
    let mut args = Args::parse();
    if args.names.iter().any(|name| name == "auto") {
        args.names.extend(["auto_worst", "auto_mixed"].map(String::from));
    }
    ensure!((0.001..=100.0).contains(&args.scale), "--scale must be from 0.001 to 100");
    let names_trace_hits = args.names.iter().any(|name| name == "trace_hits");
    ensure!(!names_trace_hits || !args.traces.is_empty(), "trace_hits needs at least one --trace FILE");
    if let Some(probe) = args.probe {
        return probe.run(&args);
    }
    let mut report = Report::new(&args);
    let outcome = measure_all(&mut report);
    // What was measured before a failure still stands.
    report.finish();
    outcome
}

fn measure_all(report: &mut Report<'_>) -> Result<()> {
    // The files are read first, so that a bad one fails before minutes of measuring.
    let flights = report.args.flights.as_deref().map(Flight::read).transpose()?;
    let traces: Vec<Trace> = report.args.traces.iter().map(|path| Trace::read(path)).collect::<Result<_>>()?;
    if report.wants_any(&ROW_BENCHMARKS) {
        let line_items = LineItem::generate(report.args.scale);
        let compact = CompactLineItem::copy_of(&line_items)?;
        q6::scan(report, &line_items, &compact)?;
        q6::scan_packed(report, &line_items)?;
        measure_rows(report, &line_items, Some(&compact))?;
        flights.iter().try_for_each(|flights| measure_rows(report, flights, None))?;
    }
    embeddings::scan(report)?;
    memory::sizes(report)?;
    bytes::put(report)?;
    disk::measure(report)?;
    hits::throughput(report)?;
    hits::cost_of_sampling(report)?;
    hits::tail(report)?;
    memory::churn(report)?;
    hits::looping(report)?;
    small::measure(report)?;
    trace::hits(report, &traces)?;
    curve::error(report, &traces)?;
    auto::against_fixed_levels(report)
}

const ROW_BENCHMARKS: [&str; 8] =
    ["pack", "unpack", "encode_", "scan_all", "scan_q6", "drop_", "from_arrow", "to_arrow"];

/// `compact` is the same rows as compact structs, which only lineitem has.
fn measure_rows<T: data::Table>(
    report: &mut Report<'_>,
    partitions: &[Vec<T>],
    compact: Option<&[Vec<CompactLineItem>]>,
) -> Result<()> {
    encoding::encode_and_scan(report, partitions, compact)?;
    arrow::convert(report, partitions)?;
    packed::measure(report, partitions)?;
    encoding::free(report, partitions, compact)
}
