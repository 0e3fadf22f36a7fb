//! The resident memory of a table's rows, and of a store under churn. Each reading is taken by a [`Probe`].

use anyhow::{Result, ensure};
use offheap::codec::Bytes;
use offheap::{BlockId, BlockManager, DatasetId, Eviction, Origin, StorageLevel};

use crate::MIB;
use crate::compact::CompactLineItem;
use crate::data::{Flight, LineItem, Table, row_count};
use crate::encoding::{put, roomy_store};
use crate::probe::{Probe, status_bytes};
use crate::report::{Report, Unit};

pub fn sizes(report: &mut Report<'_>) -> Result<()> {
    if !report.wants_any(&["size_objects"]) {
        return Ok(());
    }
    const BYTES_A_ROW: Unit = Unit::Cost("bytes/row");
    let [ours, objects, compact] = Probe::Lineitem.take()?;
    report.add("size_objects", ours, objects, BYTES_A_ROW);
    report.add("size_objects/compact", ours, compact, BYTES_A_ROW);
    if report.args.flights.is_some() {
        let [ours, objects] = Probe::Flights.take()?;
        report.add(&format!("size_objects{}", Flight::SUFFIX), ours, objects, BYTES_A_ROW);
    }
    Ok(())
}

pub fn churn(report: &mut Report<'_>) -> Result<()> {
    if report.wants_any(&["rss_budget"]) {
        let [peak, budget] = Probe::Churn.take()?;
        report.add("rss_budget", peak, budget, Unit::Cost("MiB"));
    }
    Ok(())
}

/// What one more copy of the rows adds to the process: off-heap, and as structs.
pub fn bytes_a_row<T: Table>(partitions: &[Vec<T>]) -> Result<[f64; 2]> {
    // The first copy fills whatever the allocator has kept, which would hide part of the second.
    leak(partitions.to_vec());
    let store = roomy_store()?;
    let ours = growth_a_row(partitions, || put(&store, partitions))?;
    let objects = growth_a_row(partitions, || Ok(partitions.to_vec()))?;
    leak(store);
    Ok([ours, objects])
}

/// The same as [`bytes_a_row`], and then as compact structs.
pub fn bytes_a_line_item(partitions: &[Vec<LineItem>]) -> Result<[f64; 3]> {
    let [ours, objects] = bytes_a_row(partitions)?;
    Ok([ours, objects, growth_a_row(partitions, || CompactLineItem::copy_of(partitions))?])
}

fn growth_a_row<T, C>(partitions: &[Vec<T>], copy: impl FnOnce() -> Result<C>) -> Result<f64> {
    let before = status_bytes("VmRSS:")?;
    leak(copy()?);
    Ok((status_bytes("VmRSS:")? - before) / row_count(partitions))
}

/// Keeps memory in use until the probe exits, since the next copy would otherwise reuse it without growing.
fn leak<T>(value: T) {
    std::mem::forget(std::hint::black_box(value));
}

/// Two threads put blocks of 100 B to 1/32 of the budget at the encoded levels, and remove a few. The peak
/// is the whole process's, the bytes that the blocks are cut from included.
pub fn peak_in_churn(budget: usize) -> Result<[f64; 2]> {
    const LEVELS: [StorageLevel; 3] =
        [StorageLevel::OFF_HEAP_ONLY, StorageLevel::MEMORY_ONLY_SER, StorageLevel::OFF_HEAP];
    let (folder, mut bytes) = (tempfile::tempdir()?, vec![1; budget / 32]);
    bytes.chunks_mut(2048).for_each(|run| fastrand::fill(&mut run[..1024]));
    let store =
        BlockManager::builder().memory(budget).eviction(Eviction::Lru).disk(folder.path(), budget as u64).build()?;
    let live_share = || {
        let blocks = (0..2).flat_map(|thread| store.dataset_status(&DatasetId::rdd(thread)));
        blocks.map(|(_, status)| status.memory_bytes).sum::<usize>() as f64 / budget as f64
    };
    let churn = |thread: u32| {
        let (mut random, mut shares) = (fastrand::Rng::with_seed(thread.into()), Vec::new());
        for number in 0..3000 {
            let len = (100.0 * (bytes.len() as f64 / 100.0).powf(random.f64())) as usize;
            let items = bytes[..len].chunks(if random.bool() { len } else { 5000 });
            let _ = store.blocks(Bytes).put(
                BlockId::rdd(thread, number),
                LEVELS[random.usize(..3)],
                Origin::Recomputable,
                items,
            )?;
            if random.u8(..4) == 0 {
                store.remove(&BlockId::rdd(thread, number.saturating_sub(random.u32(..200))));
            }
            shares.extend((number >= 1000 && number % 50 == 0).then(live_share));
        }
        anyhow::Ok(shares.iter().sum::<f64>() / shares.len() as f64)
    };
    let live = std::thread::scope(|scope| {
        let other = scope.spawn(|| churn(1));
        anyhow::Ok(churn(0)?.min(other.join().expect("a put does not panic")?))
    })?;
    ensure!(live >= 0.9, "live data was only {:.1}% of the budget", 100.0 * live);
    Ok([status_bytes("VmHWM:")?, budget as f64].map(|bytes| bytes / MIB as f64))
}
