//! What a full disk writes for each byte that is put, when hits keep blocks from leaving in the order that they came.

use anyhow::Result;
use bytes::Bytes;

use crate::MIB;
use crate::bytes::noise;
use crate::hybrid::Setup;
use crate::measure::timed;
use crate::report::{Report, Unit};

use super::files::{bytes_written, settle};
use super::ours::Ours;
use super::row;

/// Values are from 1 KiB to this long, evenly on a log scale, and so about 15 KiB on average.
const LONGEST: usize = 64 << 10;

/// Random keys, of which about half fit, are read and on a miss put. Each side has one caller, and one pass.
pub fn against_foyer(report: &mut Report<'_>, is_direct: bool) -> Result<()> {
    if !report.wants_any(&["disk_churn"]) {
        return Ok(());
    }
    let (quota, folders) =
        (report.args.scaled(1024 * MIB).max(256 * MIB), [tempfile::tempdir()?, tempfile::tempdir()?]);
    let ours = Ours(Ours::builder(is_direct).persistent_disk(folders[0].path(), quota as u64).build()?);
    let ours = churn(
        quota,
        is_direct,
        || settle(folders[0].path(), is_direct),
        |key, value| Ok(ours.get(key, |_| true)? || ours.put(key, &value).map(|()| false)?),
    )?;
    // With next to no memory, its hits come from disk as ours do.
    let hybrid = Setup { is_direct, memory: 2 * MIB, ..Setup::with_disk(quota) }.open(folders[1].path())?;
    let finish = || {
        hybrid.wait_for_writes();
        settle(folders[1].path(), is_direct)
    };
    let foyer = churn(quota, is_direct, finish, |key, value| {
        Ok(hybrid.get(key)? || (hybrid.cache.insert(key, value), false).1)
    })?;
    let units = [Unit::Cost("bytes written a byte put"), Unit::Rate("% hits"), Unit::Rate("thousand/s")];
    for (index, name) in ["disk_churn/writes", "disk_churn/hits", "disk_churn/speed"].into_iter().enumerate() {
        report.add(&row(name, is_direct), ours[index], foyer[index], units[index]);
    }
    Ok(())
}

/// `get_or_put` says whether it hit. The disk is filled and turned over before anything is counted.
fn churn(
    quota: usize,
    is_direct: bool,
    finish: impl Fn() -> Result<()>,
    get_or_put: impl Fn(u64, Bytes) -> Result<bool>,
) -> Result<[f64; 3]> {
    let (bytes, keys, mut random) = (noise(LONGEST), (2 * quota / (15 << 10)) as u64, fastrand::Rng::with_seed(1));
    let (requests, mut figures) = (2 * keys, [0.0; 3]);
    for _ in 0..2 {
        let (before, mut hits, mut put) = (bytes_written(is_direct)?, 0, 0);
        let (seconds, ()) = timed(|| {
            for key in (0..requests).map(|_| random.u64(..keys)) {
                let len = (LONGEST as f64 / 64_f64.powf(fastrand::Rng::with_seed(key).f64())) as usize;
                if get_or_put(key, bytes.slice(..len))? { hits += 1 } else { put += len }
            }
            finish()
        })?;
        let written = bytes_written(is_direct)? - before;
        figures = [written as f64 / put as f64, 100.0 * hits as f64 / requests as f64, requests as f64 / seconds / 1e3];
    }
    Ok(figures)
}
