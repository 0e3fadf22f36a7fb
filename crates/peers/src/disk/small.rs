//! Many small values in a persistent folder: putting them, reading them at random, and opening the folder again.

use std::sync::Arc;

use anyhow::{Result, ensure};
use bytes::Bytes;
use offheap::Builder;

use crate::MIB;
use crate::bytes::noise;
use crate::hybrid::{Setup, Threads};
use crate::measure::{race_each, timed};
use crate::report::{Report, Unit};

use super::files::settle;
use super::ours::Ours;
use super::{THREADS, ends_right, fastest, is_equal, row};

/// The seconds to put, to read and to reopen, and how many values read back right.
type Round = Result<([f64; 3], u64)>;

/// foyer rounds each value and its header up to whole pages. So 4 KiB is its worst case, and 4,000 bytes its best.
pub fn against_foyer(report: &mut Report<'_>, is_direct: bool) -> Result<()> {
    if !report.wants_any(&["disk_put_foyer", "disk_hit_foyer", "reopen_foyer"]) {
        return Ok(());
    }
    let keys = shuffled(report.args.scaled(200_000 * 4096) / 4096);
    let sides: Vec<_> = std::iter::once(None).chain(Threads::available()?.into_iter().map(Some)).collect();
    for (variant, value) in [("", noise(4096)), ("/4000_bytes", noise(4000))] {
        let seconds = race_each(report.args.rounds, &sides, |&side| match side {
            None => our_round(Ours::builder(is_direct), &keys, is_direct, &value),
            Some(threads) => foyer_round(threads, &keys, is_direct, &value),
        })?;
        let foyer = [0, 1, 2].map(|step| fastest(seconds[1..].iter().map(|side| side[step])));
        let names = ["disk_put_foyer", "disk_hit_foyer", "reopen_foyer"].map(|name| row(name, is_direct) + variant);
        add_rows(report, &names, keys.len(), seconds[0], foyer);
    }
    Ok(())
}

/// The peer is the same store without a key.
pub fn encryption(report: &mut Report<'_>) -> Result<()> {
    if !report.wants_any(&["encrypted"]) {
        return Ok(());
    }
    let builders = [Ours::builder(false).encryption_key([7; 32]), Ours::builder(false)];
    for (size, value, bytes) in [("4_KiB", noise(4096), 200_000 * 4096), ("1_MiB", noise(MIB), 512 * MIB)] {
        let keys = shuffled(report.args.scaled(bytes) / value.len());
        let seconds = race_each(report.args.rounds, &builders, |side| our_round(side.clone(), &keys, false, &value))?;
        let names = ["put", "hit", "reopen"].map(|step| format!("encrypted/{size}/{step}"));
        add_rows(report, &names, keys.len(), seconds[0], seconds[1]);
    }
    Ok(())
}

fn add_rows(report: &mut Report<'_>, names: &[String; 3], count: usize, ours: [f64; 3], peer: [f64; 3]) {
    let thousands = count as f64 / 1e3;
    for step in 0..2 {
        report.add(&names[step], thousands / ours[step], thousands / peer[step], Unit::Rate("thousand/s"));
    }
    report.add(&names[2], ours[2] * 1e3, peer[2] * 1e3, Unit::Cost("ms"));
}

fn shuffled(count: usize) -> Arc<[u64]> {
    let mut keys: Vec<u64> = (0..count as u64).collect();
    fastrand::Rng::with_seed(1).shuffle(&mut keys);
    keys.into()
}

fn our_round(builder: Builder, keys: &[u64], is_direct: bool, value: &[u8]) -> Round {
    let folder = tempfile::tempdir()?;
    let builder = builder.persistent_disk(folder.path(), u64::MAX);
    let ours = Ours(builder.clone().build()?);
    let (put, ()) = timed(|| ours.put_all(keys.len(), THREADS, value).and_then(|()| settle(folder.path(), is_direct)))?;
    let (read, right) = timed(|| ours.read_all(keys, THREADS, ends_right, value))?;
    ours.0.close()?;
    drop(ours);
    settle(folder.path(), is_direct)?;
    let (reopen, _ours) = timed(|| {
        let ours = Ours(builder.build()?);
        ensure!(ours.get(keys[0], |read| read == value)?, "a value did not come back");
        Ok(ours)
    })?;
    ensure!(_ours.0.stats().blocks == keys.len(), "some values did not come back");
    Ok(([put, read, reopen], right))
}

/// Its tombstone log is off, which can only help it: it is needed once keys are removed.
fn foyer_round(threads: Threads, keys: &Arc<[u64]>, is_direct: bool, value: &Bytes) -> Round {
    let folder = tempfile::tempdir()?;
    let disk = keys.len() * (value.len() + 64).next_multiple_of(4096) * 17 / 16 + 128 * MIB;
    let setup = Setup { threads, is_direct, ..Setup::with_disk(disk) };
    let hybrid = setup.open(folder.path())?;
    let (put, ()) = timed(|| {
        hybrid.put_all(0..keys.len() as u64, value);
        settle(folder.path(), is_direct)
    })?;
    let (read, right) = timed(|| hybrid.read_all(keys, THREADS, ends_right, value))?;
    drop(hybrid);
    settle(folder.path(), is_direct)?;
    let (reopen, _hybrid) = timed(|| {
        let hybrid = setup.open(folder.path())?;
        ensure!(hybrid.read_all(&keys[..1].into(), 1, is_equal, value)? == 1, "a value did not come back");
        Ok(hybrid)
    })?;
    Ok(([put, read, reopen], right))
}
