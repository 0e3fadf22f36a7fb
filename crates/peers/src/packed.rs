//! Tables packed by column: their size and the speed of packing and unpacking them against Parquet, and the speed of
//! reading their rows against LZ4.

use anyhow::{Context, Result};
use arrow_array::RecordBatch;
use offheap::codec::{ArrowColumns, Records};
use offheap::{BlockId, BlockManager, Compression, Origin, StorageLevel};

use crate::data::{Table, row_count};
use crate::encoding::{ROWS_A_SECOND, roomy_store, sum_rows};
use crate::measure::{Side, race, race_all, timed};
use crate::parquet_files::{self, BATCH_ROWS};
use crate::report::{Report, Unit};

pub fn measure<T: Table>(report: &mut Report<'_>, partitions: &[Vec<T>]) -> Result<()> {
    if report.wants_any(&["packed_size", "pack_parquet", "unpack_parquet"]) {
        let batches = batches_of(partitions)?;
        size(report, partitions, &batches)?;
        pack_and_unpack::<T>(report, &batches)?;
    }
    rows(report, partitions)
}

/// Each partition's batches.
pub fn batches_of<T: Table>(partitions: &[Vec<T>]) -> Result<Vec<Vec<RecordBatch>>> {
    partitions.iter().map(|rows| rows.chunks(BATCH_ROWS).map(T::batch).collect()).collect()
}

pub fn put_rows<T: Table>(store: &BlockManager, partitions: &[Vec<T>]) -> Result<()> {
    let blocks = store.blocks(Records::<T>::new());
    for (number, rows) in (0..).zip(partitions) {
        let _ = blocks.put(BlockId::rdd(0, number), StorageLevel::MEMORY_ONLY_SER, Origin::Irreplaceable, rows)?;
    }
    Ok(())
}

pub fn put_batches(store: &BlockManager, partitions: &[Vec<RecordBatch>]) -> Result<ArrowColumns> {
    let codec = ArrowColumns::new(partitions[0][0].schema())?;
    for (number, batches) in (0..).zip(partitions) {
        let columns = batches.iter().map(|batch| codec.split(batch)).collect::<Result<Vec<_>, _>>()?;
        let (id, level) = (BlockId::rdd(0, number), StorageLevel::MEMORY_ONLY_SER);
        let _ = store.blocks(codec.clone()).put(id, level, Origin::Irreplaceable, columns.into_iter().flatten())?;
    }
    Ok(codec)
}

/// Ours is all that the store has charged for the blocks, bookkeeping included.
fn size<T: Table>(report: &mut Report<'_>, partitions: &[Vec<T>], batches: &[Vec<RecordBatch>]) -> Result<()> {
    if !report.wants_any(&["packed_size"]) {
        return Ok(());
    }
    let store = roomy_store()?;
    let empty = store.stats().used_bytes;
    put_rows(&store, partitions)?;
    let per_row = |bytes: usize| bytes as f64 / row_count(partitions);
    let (ours, batches) = (per_row(store.stats().used_bytes - empty), batches.concat());
    for (variant, bytes) in
        [("", parquet_files::usual_size(&batches)?), ("/tuned", parquet_files::tuned_size(&batches)?)]
    {
        report.add(
            &format!("packed_size_parquet{}{variant}", T::SUFFIX),
            ours,
            per_row(bytes),
            Unit::Cost("bytes a row"),
        );
    }
    Ok(())
}

/// Parquet's side is the fastest of its settings, for writing and for reading alike.
fn pack_and_unpack<T: Table>(report: &mut Report<'_>, partitions: &[Vec<RecordBatch>]) -> Result<()> {
    if !report.wants_any(&["pack_parquet", "unpack_parquet"]) {
        return Ok(());
    }
    let rounds = |start| if report.wants_any(&[start]) { report.args.rounds } else { 1 };
    let (store, batches, settings) = (roomy_store()?, partitions.concat(), parquet_files::snappy_settings());
    let rate = |seconds: f64| batches.iter().map(RecordBatch::num_rows).sum::<usize>() as f64 / seconds / 1e6;
    let mut files = vec![Vec::new(); settings.len()];

    let mut pack = || timed(|| put_batches(&store, partitions).map(|_| 0));
    let mut writers: Vec<_> = (settings.iter().zip(&mut files))
        .map(|(settings, file)| || timed(|| parquet_files::write(&batches, settings.clone(), file).map(|()| 0_u64)))
        .collect();
    let mut sides: Vec<Side<'_>> = vec![&mut pack];
    sides.extend(writers.iter_mut().map(|writer| writer as Side<'_>));
    let packed = race_all(rounds("pack_parquet"), &mut sides)?;

    let blocks = store.blocks(ArrowColumns::new(batches[0].schema())?);
    let columns: Vec<_> = (0..batches[0].num_columns()).collect();
    let mut unpack = || {
        timed(|| {
            let mut rows = 0;
            for (number, batches) in (0..).zip(partitions) {
                let mut reader = blocks.get(&BlockId::rdd(0, number))?.context("a block is missing")?;
                for batch in 0..batches.len() {
                    rows += std::hint::black_box(reader.batches([batch], &columns)?)[0].num_rows() as u64;
                }
            }
            Ok(rows)
        })
    };
    let files: Vec<_> = files.into_iter().map(bytes::Bytes::from).collect();
    let mut readers: Vec<_> = files.iter().map(|file| || timed(|| parquet_files::read(file.clone()))).collect();
    let mut sides: Vec<Side<'_>> = vec![&mut unpack];
    sides.extend(readers.iter_mut().map(|reader| reader as Side<'_>));
    let unpacked = race_all(rounds("unpack_parquet"), &mut sides)?;

    for (name, seconds) in [("pack_parquet", packed), ("unpack_parquet", unpacked)] {
        let peer = seconds[1..].iter().copied().fold(f64::INFINITY, f64::min);
        report.add(&format!("{name}{}", T::SUFFIX), rate(seconds[0]), rate(peer), ROWS_A_SECOND);
    }
    Ok(())
}

fn rows<T: Table>(report: &mut Report<'_>, partitions: &[Vec<T>]) -> Result<()> {
    if !report.wants_any(&["packed_rows"]) {
        return Ok(());
    }
    let (packed, lz4) =
        (roomy_store()?, BlockManager::builder().memory(1 << 40).memory_compression(Compression::Lz4).build()?);
    put_rows(&packed, partitions).and_then(|()| put_rows(&lz4, partitions))?;
    let sum = |store| timed(|| sum_rows::<T>(store, partitions.len(), T::sum_view));
    let [ours, peer] = race(report.args.rounds, [&mut || sum(&packed), &mut || sum(&lz4)])?
        .map(|seconds| row_count(partitions) / seconds / 1e6);
    report.add(&format!("packed_rows_lz4{}", T::SUFFIX), ours, peer, ROWS_A_SECOND);
    Ok(())
}
