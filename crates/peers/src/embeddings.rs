//! Scanning rows that each hold a long list of floats.

use anyhow::{Context, Result};
use offheap::{BlockId, Origin, Record, StorageLevel};

use crate::encoding::{ROWS_A_SECOND, roomy_store};
use crate::measure::{race, timed};
use crate::report::Report;

const DIMENSIONS: usize = 768;
const ROWS_AT_SCALE_1: f64 = 100_000.0;

#[derive(Record)]
struct Document {
    id: i64,
    title: String,
    embedding: Vec<f32>,
}

/// With separate sums, which is how a loop over floats comes to use vector instructions.
#[inline(always)]
fn dot(values: &[f32], query: &[f32]) -> f32 {
    let mut sums = [0.0; 16];
    for (values, query) in values.as_chunks::<16>().0.iter().zip(query.as_chunks::<16>().0) {
        (0..16).for_each(|lane| sums[lane] += values[lane] * query[lane]);
    }
    sums.iter().sum()
}

#[inline(always)]
fn dot_in_order(values: impl Iterator<Item = f32>, query: &[f32]) -> f32 {
    values.zip(query).map(|(value, weight)| value * weight).sum()
}

/// The titles leave most lists unaligned, which is the slower case for `to_slice`.
pub fn scan(report: &mut Report<'_>) -> Result<()> {
    if !report.wants_any(&["scan_embeddings"]) {
        return Ok(());
    }
    let floats = |seed: usize| (0..DIMENSIONS).map(|index| ((seed * 31 + index * 17) % 101) as f32 / 101.0).collect();
    let document = |id| Document { id: id as i64, title: "x".repeat(id % 23), embedding: floats(id) };
    let documents: Vec<_> = (0..(ROWS_AT_SCALE_1 * report.args.scale) as usize).map(document).collect();
    let (store, id, query): (_, _, Vec<f32>) = (roomy_store()?, BlockId::rdd(0, 0), floats(7));
    let _ = store.blocks(offheap::codec::Records::<Document>::new()).put(
        id.clone(),
        StorageLevel::OFF_HEAP_ONLY,
        Origin::Irreplaceable,
        &documents,
    )?;
    let stored = |score: &dyn Fn(DocumentView<'_>) -> f32| {
        let mut sum = 0;
        store.get::<Document>(&id)?.context("it is missing")?.for_each(|row| sum += u64::from(score(row).to_bits()))?;
        Ok(sum)
    };
    let objects =
        |score: &dyn Fn(&Document) -> f32| Ok(documents.iter().map(|row| u64::from(score(row).to_bits())).sum());
    let rate = |seconds: f64| documents.len() as f64 / seconds / 1e6;
    let [ours, peer] = race(
        report.args.rounds,
        [&mut || timed(|| stored(&|row| dot(&row.embedding().to_slice(), &query))), &mut || {
            timed(|| objects(&|row| dot(&row.embedding, &query)))
        }],
    )?;
    report.add("scan_embeddings_objects", rate(ours), rate(peer), ROWS_A_SECOND);
    let [ours, peer] = race(
        report.args.rounds,
        [&mut || timed(|| stored(&|row| dot_in_order(row.embedding().iter(), &query))), &mut || {
            timed(|| objects(&|row| dot_in_order(row.embedding.iter().copied(), &query)))
        }],
    )?;
    report.add("scan_embeddings_objects/iter", rate(ours), rate(peer), ROWS_A_SECOND);
    Ok(())
}
