//! Encoding, scanning and freeing records, on one thread. Every side reuses its memory.

use anyhow::{Context, Result};
use offheap::codec::Records;
use offheap::{BlockId, BlockManager, DatasetId, Origin, StorageLevel};
use rkyv::ser::allocator::Arena;
use rkyv::util::AlignedVec;

use crate::compact::CompactLineItem;
use crate::data::{Table, row_count};
use crate::measure::{Side, race, race_all, timed};
use crate::report::{Report, Unit};

pub const ROWS_A_SECOND: Unit = Unit::Rate("M rows/s");

/// A store with room for everything. It takes memory only as it is filled.
pub fn roomy_store() -> Result<BlockManager> {
    Ok(BlockManager::builder().memory(1 << 40).build()?)
}

pub fn put<T: Table>(store: &BlockManager, partitions: &[Vec<T>]) -> Result<()> {
    let blocks = store.blocks(Records::<T>::new());
    for (number, rows) in (0..).zip(partitions) {
        let _ = blocks.put(BlockId::rdd(0, number), StorageLevel::OFF_HEAP_ONLY, Origin::Irreplaceable, rows)?;
    }
    Ok(())
}

#[inline(always)]
pub fn sum_rows<T: Table>(store: &BlockManager, partitions: usize, share: impl Fn(T::View<'_>) -> u64) -> Result<u64> {
    let mut sum: u64 = 0;
    for number in 0..partitions as u32 {
        let reader = store.get::<T>(&BlockId::rdd(0, number))?.context("a block is missing")?;
        reader.for_each(|row| sum = sum.wrapping_add(share(row)))?;
    }
    Ok(sum)
}

#[inline(always)]
pub fn sum_objects<T>(partitions: &[Vec<T>], share: impl Fn(&T) -> u64) -> u64 {
    partitions.iter().flatten().fold(0, |sum, row| sum.wrapping_add(share(row)))
}

/// The scans check what the encoders wrote, so either runs both.
pub fn encode_and_scan<T: Table>(
    report: &mut Report<'_>,
    partitions: &[Vec<T>],
    compact: Option<&[Vec<CompactLineItem>]>,
) -> Result<()> {
    if !report.wants_any(&["encode_", "scan_all"]) {
        return Ok(());
    }
    let rounds = |start| if report.wants_any(&[start]) { report.args.rounds } else { 1 };
    let (store, rate) = (roomy_store()?, |seconds: f64| row_count(partitions) / seconds / 1e6);
    let (mut fory, mut rkyv) = (vec![Vec::new(); partitions.len()], vec![AlignedVec::new(); partitions.len()]);
    let mut scratch = Arena::new();
    let encoded = race(
        rounds("encode_"),
        [
            &mut || timed(|| put(&store, partitions).map(|()| 0)),
            &mut || {
                timed(|| {
                    partitions.iter().zip(&mut fory).try_for_each(|(rows, out)| T::encode_fory(rows, out)).map(|()| 0)
                })
            },
            &mut || {
                let encode = |(rows, out)| T::encode_rkyv(rows, out, &mut scratch);
                timed(|| partitions.iter().zip(&mut rkyv).try_for_each(encode).map(|()| 0))
            },
        ],
    )?;
    #[allow(unsafe_code)]
    // SAFETY: `encode_rkyv` has just written these.
    let sum_rkyv = |bytes: &AlignedVec| unsafe { T::sum_rkyv(bytes) };
    let sides: [Side<'_>; _] = [
        &mut || timed(|| sum_rows::<T>(&store, partitions.len(), T::sum_view)),
        &mut || timed(|| fory.iter().try_fold(0, |sum: u64, bytes| Ok(sum.wrapping_add(T::sum_fory(bytes)?)))),
        &mut || timed(|| Ok(rkyv.iter().map(sum_rkyv).fold(0, u64::wrapping_add))),
        &mut || timed(|| Ok(sum_objects(partitions, T::sum))),
    ];
    let mut scan_compact = compact.map(|compact| move || timed(|| Ok(sum_objects(compact, CompactLineItem::sum))));
    let scanned = race_with_optional(rounds("scan_all"), sides, scan_compact.as_mut())?;
    for (work, seconds) in [("encode", &encoded[..]), ("scan_all", &scanned)] {
        for (peer, name) in seconds[1..].iter().zip(["fory", "rkyv", "objects", "objects/compact"]) {
            report.add(&format!("{work}_{name}{}", T::SUFFIX), rate(seconds[0]), rate(*peer), ROWS_A_SECOND);
        }
    }
    Ok(())
}

/// On both sides the memory is then ready for reuse. Neither is made to give it back to the kernel.
pub fn free<T: Table>(
    report: &mut Report<'_>,
    partitions: &[Vec<T>],
    compact: Option<&[Vec<CompactLineItem>]>,
) -> Result<()> {
    if !report.wants_any(&["drop_objects"]) {
        return Ok(());
    }
    let store = roomy_store()?;
    let sides: [Side<'_>; _] = [
        &mut || put(&store, partitions).and_then(|()| timed(|| Ok(store.remove_dataset(&DatasetId::rdd(0)) as u64))),
        &mut || drop_a_copy(partitions),
    ];
    let mut drop_compact = compact.map(|compact| move || drop_a_copy(compact));
    let seconds = race_with_optional(report.args.rounds.min(3), sides, drop_compact.as_mut())?;
    for (peer, variant) in seconds[1..].iter().zip([T::SUFFIX, "/compact"]) {
        report.add(&format!("drop_objects{variant}"), seconds[0] * 1e3, peer * 1e3, Unit::Cost("ms"));
    }
    Ok(())
}

/// The seconds that dropping took, and the number of partitions.
fn drop_a_copy<T: Clone>(partitions: &[Vec<T>]) -> Result<(f64, u64)> {
    let copy = std::hint::black_box(partitions.to_vec());
    timed(|| Ok(copy.into_iter().map(drop).fold(0, |count, ()| count + 1)))
}

/// Races `sides`, and `last` too if there is one.
fn race_with_optional<const N: usize>(
    rounds: u32,
    sides: [Side<'_>; N],
    last: Option<&mut impl FnMut() -> Result<(f64, u64)>>,
) -> Result<Vec<f64>> {
    let sides = sides.into_iter().map(|side| side as Side<'_>).chain(last.map(|last| last as Side<'_>));
    race_all(rounds, &mut sides.collect::<Vec<_>>())
}
