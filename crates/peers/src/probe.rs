//! Readings of resident memory. An allocator keeps what earlier work freed, which would hide part of any later
//! growth, so each reading is taken by a new copy of this program, which prints it as JSON.

use std::io::{Seek, Write};
use std::process::{Command, Stdio};
use std::str::FromStr;

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::data::{Flight, LineItem};
use crate::{Args, MIB, memory, small, trace};

/// What the new process is to measure.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Probe {
    Lineitem,
    Flights,
    Churn,
    OurOverhead,
    QuickCacheOverhead,
    /// The trace comes on standard input.
    Replay(trace::Cache),
}

impl Probe {
    /// Takes the reading in a new process, which has this one's arguments.
    pub fn take<T: DeserializeOwned>(self) -> Result<T> {
        self.take_with_input(&[])
    }

    /// The same as [`Probe::take`], with `input` as the process's standard input. That is a file, so that the
    /// process can learn its length and read it without growing a buffer.
    pub fn take_with_input<T: DeserializeOwned>(self, input: &[u8]) -> Result<T> {
        let mut file = tempfile::tempfile()?;
        file.write_all(input)?;
        file.rewind()?;
        let output = Command::new(std::env::current_exe()?)
            .args(["--probe", &serde_json::to_string(&self)?])
            .args(std::env::args_os().skip(1))
            .stdin(file)
            .stderr(Stdio::inherit())
            .output()?;
        ensure!(output.status.success(), "measuring memory failed: {}", output.status);
        Ok(serde_json::from_slice(&output.stdout)?)
    }

    /// The new process's part: measures, and prints the reading.
    pub fn run(self, args: &Args) -> Result<()> {
        let reading = match self {
            Self::Lineitem => json!(memory::bytes_a_line_item(&LineItem::generate(args.scale))?),
            Self::Flights => json!(memory::bytes_a_row(&Flight::read(args.flights.as_deref().context("no file")?)?)?),
            Self::Churn => json!(memory::peak_in_churn(args.scaled(512 * MIB))?),
            Self::OurOverhead => json!(small::our_overhead()?),
            Self::QuickCacheOverhead => json!(small::quick_cache_overhead()?),
            Self::Replay(cache) => json!(cache.replay(&trace::Trace::from_stdin()?)?),
        };
        println!("{reading}");
        Ok(())
    }
}

impl FromStr for Probe {
    type Err = serde_json::Error;

    fn from_str(json: &str) -> Result<Self, Self::Err> {
        serde_json::from_str(json)
    }
}

/// A size from `/proc/self/status`, such as `VmRSS:`.
pub fn status_bytes(field: &str) -> Result<f64> {
    let status = std::fs::read_to_string("/proc/self/status").context("only Linux reports resident memory")?;
    let line = status.lines().find_map(|line| line.strip_prefix(field)).context("a field is missing")?;
    Ok(line.trim().trim_end_matches(" kB").parse::<f64>()? * 1024.0)
}

/// Resident memory without the program's code, whose pages would be a visible share of a small cache's growth.
pub fn resident_data_bytes() -> Result<f64> {
    Ok(status_bytes("RssAnon:")? + status_bytes("RssShmem:")?)
}
