//! Blocks of 1 MiB, to memory and to disk. No side syncs, so files are in the page cache.

use std::fs::{self, File};
use std::hint::black_box;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result};
use foyer::HybridCachePolicy;
use offheap::codec::Bytes;
use offheap::{BlockId, BlockManager, DatasetId, Eviction, Origin, StorageLevel};

use crate::MIB;
use crate::hybrid::{Hybrid, PACE};
use crate::measure::{race, timed};
use crate::report::{Report, Unit};

const BYTES_A_SECOND: Unit = Unit::Rate("GB/s");

pub fn noise(len: usize) -> ::bytes::Bytes {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(1).fill(&mut bytes);
    bytes.into()
}

fn rate(blocks: usize, seconds: f64) -> f64 {
    (blocks * MIB) as f64 / seconds / 1e9
}

/// The store is full, so each put evicts.
pub fn put(report: &mut Report<'_>) -> Result<()> {
    if !report.wants_any(&["put_memcpy"]) {
        return Ok(());
    }
    let (slots, value) = (report.args.scaled(512 * MIB) / MIB, noise(MIB));
    let store = BlockManager::builder().memory(slots * MIB).eviction(Eviction::Lru).build()?;
    let (blocks, mut ring, mut numbers) = (store.blocks(Bytes), vec![1; slots * MIB], 0..);
    let mut put = |number| {
        let stored =
            blocks.put(BlockId::rdd(0, number), StorageLevel::OFF_HEAP_ONLY, Origin::Recomputable, [&value])?;
        Ok(u64::from(stored.placement().is_some()))
    };
    let mut copy = |slot: usize| {
        black_box(&mut ring[slot % slots * MIB..][..MIB]).copy_from_slice(black_box(&value));
        1
    };
    let [ours, memcpy] = race(
        report.args.rounds,
        [&mut || timed(|| numbers.by_ref().take(2 * slots).map(&mut put).sum()), &mut || {
            timed(|| Ok((0..2 * slots).map(&mut copy).sum()))
        }],
    )?;
    report.add("put_memcpy", rate(2 * slots, ours), rate(2 * slots, memcpy), BYTES_A_SECOND);
    Ok(())
}

/// The plain side has a file for each block, as ours has. Each side's result is how many blocks read back right.
pub fn disk(report: &mut Report<'_>) -> Result<()> {
    if !report.wants_any(&["spill_", "reload_"]) {
        return Ok(());
    }
    let (count, value, folder) = (report.args.scaled(256 * MIB) / MIB, noise(MIB), tempfile::tempdir()?);
    let store = BlockManager::builder().memory(256 * MIB).disk(folder.path(), u64::MAX).build()?;
    let (blocks, id) = (store.blocks(Bytes), |number| BlockId::rdd(0, number as u32));
    let (path, mut buffer) = (|number: usize| folder.path().join(number.to_string()), vec![0; MIB]);
    let our_read = |number, is_right: &dyn Fn(&[u8]) -> bool| {
        let mut right = 0;
        blocks
            .get(&id(number))?
            .context("a block is missing")?
            .for_each(|bytes| right += u64::from(is_right(bytes)))?;
        anyhow::Ok(right)
    };
    let our_write = |threads: usize| {
        store.remove_dataset(&DatasetId::rdd(0));
        let put = |number| blocks.put(id(number), StorageLevel::DISK_ONLY, Origin::Irreplaceable, [&value]).map(drop);
        let put_share = |thread| (thread..count).step_by(threads).try_for_each(put);
        let (seconds, ()) = timed(|| {
            std::thread::scope(|scope| {
                let others: Vec<_> = (1..threads).map(|thread| scope.spawn(move || put_share(thread))).collect();
                put_share(0)?;
                Ok(others.into_iter().try_for_each(|other| other.join().expect("a put does not panic"))?)
            })
        })?;
        Ok((seconds, (0..count).map(|number| our_read(number, &|bytes| bytes == value)).sum::<Result<u64>>()?))
    };
    let plain_write = &mut || {
        (0..count).for_each(|number| _ = fs::remove_file(path(number)));
        let (seconds, ()) = timed(|| Ok((0..count).try_for_each(|number| fs::write(path(number), &value))?))?;
        let is_right = |number| Ok(u64::from(read(&path(number), &mut buffer)? == value));
        Ok((seconds, (0..count).map(is_right).sum::<Result<u64>>()?))
    };
    let [ours, plain] = race(report.args.rounds, [&mut || our_write(1), plain_write])?;
    report.add("spill_raw", rate(count, ours), rate(count, plain), BYTES_A_SECOND);

    if report.wants_any(&["spill_foyer"]) {
        // foyer writes on two threads of its own, and we write on the caller's.
        let [ours, ours_on_two, foyer] = race(
            report.args.rounds,
            [&mut || our_write(1), &mut || our_write(2), &mut || foyer_write(count as u64, &value)],
        )?;
        report.add("spill_foyer", rate(count, ours), rate(count, foyer), BYTES_A_SECOND);
        report.add("spill_foyer/two_threads", rate(count, ours_on_two), rate(count, foyer), BYTES_A_SECOND);
    }

    let ends_right = |bytes: &[u8]| bytes.last() == value.last();
    let mut plain_read = |number| Ok(u64::from(ends_right(read(&path(number), &mut buffer)?)));
    let [ours, plain] = race(
        report.args.rounds,
        [&mut || timed(|| (0..count).map(|number| our_read(number, &ends_right)).sum()), &mut || {
            timed(|| (0..count).map(&mut plain_read).sum())
        }],
    )?;
    report.add("reload_raw", rate(count, ours), rate(count, plain), BYTES_A_SECOND);
    Ok(())
}

fn read<'a>(path: &Path, buffer: &'a mut [u8]) -> Result<&'a [u8]> {
    File::open(path)?.read_exact(buffer)?;
    Ok(buffer)
}

/// foyer shares the value rather than copying it, and its buffers are warmed by a pass that is not timed.
fn foyer_write(count: u64, value: &::bytes::Bytes) -> Result<(f64, u64)> {
    let hybrid = Hybrid::new(HybridCachePolicy::WriteOnInsertion, 64 * MIB, (2 * count as usize + 512) * MIB)?;
    let write = |keys: std::ops::Range<u64>| {
        for key in keys {
            hybrid.cache.insert(key, value.clone());
            if (key + 1) % PACE == 0 {
                hybrid.wait_for_writes();
            }
        }
        hybrid.wait_for_writes();
        Ok(())
    };
    write(count..count + 2 * PACE)?;
    let (seconds, ()) = timed(|| write(0..count))?;
    Ok((seconds, (0..count).map(|key| hybrid.is_on_disk(key, value).map(u64::from)).sum::<Result<u64>>()?))
}
