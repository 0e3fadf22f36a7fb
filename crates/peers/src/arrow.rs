//! Arrow batches to rows of a run-time schema and back, beside arrow-row.

use anyhow::{Context, Result, ensure};
use arrow_array::{ArrayRef, RecordBatch};
use arrow_row::{RowConverter, SortField};
use offheap::codec::Rows;
use offheap::row::ArrowConverter;
use offheap::{BlockId, Origin, Pinned, StorageLevel};

use crate::data::{Table, row_count};
use crate::encoding::{ROWS_A_SECOND, roomy_store};
use crate::measure::{race, timed};
use crate::report::Report;

/// DataFusion's default.
const BATCH_ROWS: usize = 8192;

pub fn convert<T: Table>(report: &mut Report<'_>, partitions: &[Vec<T>]) -> Result<()> {
    if !report.wants_any(&["from_arrow", "to_arrow"]) {
        return Ok(());
    }
    let batches: Vec<RecordBatch> =
        partitions.iter().flat_map(|rows| rows.chunks(BATCH_ROWS)).map(T::batch).collect::<Result<_>>()?;
    let (store, schema) = (roomy_store()?, batches[0].schema());
    let ours = ArrowConverter::new(schema.clone())?;
    let theirs =
        RowConverter::new(schema.fields().iter().map(|field| SortField::new(field.data_type().clone())).collect())?;
    let blocks = store.blocks(Rows::new(ours.schema()));
    let mut their_rows: Vec<_> = batches.iter().map(|_| theirs.empty_rows(0, 0)).collect();
    let id = |batch: usize| BlockId::rdd(0, batch as u32);

    let our_encode = || {
        for (number, batch) in batches.iter().enumerate() {
            let _ = blocks.put(id(number), StorageLevel::OFF_HEAP_ONLY, Origin::Irreplaceable, [ours.rows(batch)?])?;
        }
        Ok(0)
    };
    let mut their_encode = || {
        for (rows, batch) in their_rows.iter_mut().zip(&batches) {
            rows.clear();
            theirs.append(rows, batch.columns())?;
        }
        Ok(0)
    };
    let from = race(report.args.rounds, [&mut || timed(our_encode), &mut || timed(&mut their_encode)])?;

    let our_decode = |number| {
        let mut reader = blocks.get(&id(number))?.context("a block is missing")?;
        let chunks: Vec<Pinned<Rows>> =
            std::iter::from_fn(|| reader.next_chunk().transpose()).collect::<Result<_, _>>()?;
        Ok(ours.to_batch(chunks.iter().flat_map(Pinned::iter))?.into_parts().1)
    };
    let their_decode = |number: usize| Ok(theirs.convert_rows(&their_rows[number])?);
    for (number, batch) in batches.iter().enumerate() {
        ensure!(our_decode(number)? == batch.columns() && their_decode(number)? == batch.columns(), "a batch changed");
    }
    let decode_all = |decode: &dyn Fn(usize) -> Result<Vec<ArrayRef>>| {
        timed(|| (0..batches.len()).map(|number| Ok(decode(number)?[0].len() as u64)).sum())
    };
    let to = race(report.args.rounds, [&mut || decode_all(&our_decode), &mut || decode_all(&their_decode)])?;

    for (name, seconds) in [("from_arrow", from), ("to_arrow", to)] {
        let [ours, theirs] = seconds.map(|seconds| row_count(partitions) / seconds / 1e6);
        report.add(&format!("{name}{}", T::SUFFIX), ours, theirs, ROWS_A_SECOND);
    }
    Ok(())
}
