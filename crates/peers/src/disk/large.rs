//! Values of 1 MiB, in a private folder.

use std::sync::Arc;

use anyhow::Result;

use crate::MIB;
use crate::bytes::{BYTES_A_SECOND, noise, rate};
use crate::hybrid::{PACE, Setup, Threads};
use crate::measure::{race_each, timed};
use crate::report::Report;

use super::files::{PlainFiles, settle};
use super::ours::Ours;
use super::{THREADS, ends_right, fastest, is_equal, row};

/// The seconds to write and to read, and how many values read back right.
type Round = Result<([f64; 2], u64)>;

/// Each side is on one thread. The peer is the faster of one file and a file for each value.
pub fn against_files(report: &mut Report<'_>, is_direct: bool) -> Result<()> {
    if !report.wants_any(&["spill_raw", "reload_raw"]) {
        return Ok(());
    }
    let (keys, value) = (keys(report), noise(MIB));
    let seconds = race_each(report.args.rounds, &[None, Some(true), Some(false)], |&side| match side {
        None => our_round(&keys, 1, is_direct, &value),
        Some(is_one_file) => plain_round(&keys, is_one_file, is_direct, &value),
    })?;
    for (step, name) in ["spill_raw", "reload_raw"].into_iter().enumerate() {
        let (ours, plain) = (seconds[0][step], fastest(seconds[1..].iter().map(|side| side[step])));
        report.add(&row(name, is_direct), rate(keys.len(), ours), rate(keys.len(), plain), BYTES_A_SECOND);
    }
    Ok(())
}

pub fn against_foyer(report: &mut Report<'_>, is_direct: bool) -> Result<()> {
    if !report.wants_any(&["spill_foyer"]) {
        return Ok(());
    }
    let (keys, value) = (keys(report), noise(MIB));
    let sides: Vec<_> = std::iter::once(None).chain(Threads::available()?.into_iter().map(Some)).collect();
    let seconds = race_each(report.args.rounds, &sides, |&side| match side {
        None => our_round(&keys, THREADS, is_direct, &value).map(|([write, _], right)| ([write], right)),
        Some(threads) => foyer_round(&keys, threads, is_direct, &value),
    })?;
    let (ours, foyer) = (seconds[0][0], fastest(seconds[1..].iter().map(|side| side[0])));
    report.add(&row("spill_foyer", is_direct), rate(keys.len(), ours), rate(keys.len(), foyer), BYTES_A_SECOND);
    Ok(())
}

fn keys(report: &Report<'_>) -> Arc<[u64]> {
    (0..(report.args.scaled(256 * MIB) / MIB) as u64).collect()
}

fn our_round(keys: &[u64], threads: usize, is_direct: bool, value: &[u8]) -> Round {
    let folder = tempfile::tempdir()?;
    let ours = Ours(Ours::builder(is_direct).disk(folder.path(), u64::MAX).build()?);
    let (write, ()) =
        timed(|| ours.put_all(keys.len(), threads, value).and_then(|()| settle(folder.path(), is_direct)))?;
    let right = ours.read_all(keys, 1, is_equal, value)?;
    let (read, right_again) = timed(|| ours.read_all(keys, 1, ends_right, value))?;
    Ok(([write, read], right.min(right_again)))
}

fn plain_round(keys: &[u64], is_one_file: bool, is_direct: bool, value: &[u8]) -> Round {
    let folder = tempfile::tempdir()?;
    let mut files = PlainFiles::new(folder.path(), is_one_file, is_direct, value)?;
    let (write, ()) =
        timed(|| keys.iter().try_for_each(|&key| files.write(key)).and_then(|()| settle(folder.path(), is_direct)))?;
    let mut read_all = |is_right: fn(&[u8], &[u8]) -> bool| {
        keys.iter().map(|&key| Ok(u64::from(is_right(files.read(key)?, value)))).sum::<Result<u64>>()
    };
    let right = read_all(is_equal)?;
    let (read, right_again) = timed(|| read_all(ends_right))?;
    Ok(([write, read], right.min(right_again)))
}

/// foyer's buffers are warmed by a pass that is not timed.
fn foyer_round(keys: &Arc<[u64]>, threads: Threads, is_direct: bool, value: &bytes::Bytes) -> Result<([f64; 1], u64)> {
    let (folder, count) = (tempfile::tempdir()?, keys.len() as u64);
    let hybrid = Setup { threads, is_direct, ..Setup::with_disk((2 * keys.len() + 512) * MIB) }.open(folder.path())?;
    hybrid.put_all(count..count + (2 * PACE / MIB) as u64, value);
    settle(folder.path(), is_direct)?;
    let (write, ()) = timed(|| {
        hybrid.put_all(0..count, value);
        settle(folder.path(), is_direct)
    })?;
    Ok(([write], hybrid.read_all(keys, 1, is_equal, value)?))
}
