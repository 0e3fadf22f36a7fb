//! The disk tier, from the page cache and, in the rows that end in `/direct`, without it.

mod churn;
mod files;
mod large;
mod ours;
mod small;

use anyhow::Result;

use crate::report::Report;

/// How many threads we use against foyer, which has as many or more.
const THREADS: usize = 2;

pub fn measure(report: &mut Report<'_>) -> Result<()> {
    for is_direct in [false, true] {
        large::against_files(report, is_direct)?;
        large::against_foyer(report, is_direct)?;
        small::against_foyer(report, is_direct)?;
        churn::against_foyer(report, is_direct)?;
    }
    small::encryption(report)
}

fn row(name: &str, is_direct: bool) -> String {
    format!("{name}{}", if is_direct { "/direct" } else { "" })
}

/// The check of a read that is not timed.
fn is_equal(read: &[u8], value: &[u8]) -> bool {
    read == value
}

/// The check of a read that is timed.
fn ends_right(read: &[u8], value: &[u8]) -> bool {
    read.len() == value.len() && read.last() == value.last()
}

/// The least of the peers' seconds.
fn fastest(seconds: impl IntoIterator<Item = f64>) -> f64 {
    seconds.into_iter().fold(f64::INFINITY, f64::min)
}
