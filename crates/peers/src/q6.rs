//! TPC-H's sixth query: a filter on three columns and a sum of two.

use anyhow::{Context, Result};
use arrow_array::{Date32Array, Decimal64Array};
use offheap::codec::{Columnar, Records};
use offheap::column::{Column, Filter, Number, col};
use offheap::{BlockId, Blocks};

use crate::compact::CompactLineItem;
use crate::data::{LineItem, row_count};
use crate::encoding::{ROWS_A_SECOND, put, roomy_store, sum_objects, sum_rows};
use crate::measure::{race, timed};
use crate::packed::{batches_of, put_batches, put_rows};
use crate::report::Report;

type Columns = (Date32Array, [Decimal64Array; 3]);

/// It has no branch, which is the faster form on every side.
#[inline(always)]
fn revenue(shipdate: i32, discount: i64, quantity: i64, price: i64) -> u64 {
    let counts = (8766..9131).contains(&shipdate) & (5..=7).contains(&discount) & (quantity < 2400);
    (price * discount * i64::from(counts)) as u64
}

/// One fused loop over the value buffers, which beats a chain of Arrow's kernels.
#[inline(always)]
fn sum_columns((shipdates, [discounts, quantities, prices]): &Columns) -> u64 {
    let rows = shipdates.values().iter().zip(discounts.values()).zip(quantities.values()).zip(prices.values());
    rows.map(|(((&shipdate, &discount), &quantity), &price)| revenue(shipdate, discount, quantity, price)).sum()
}

#[allow(unsafe_code)]
fn sum_columns_widely(columns: &Columns) -> u64 {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        #[target_feature(enable = "avx2")]
        fn with_avx2(columns: &Columns) -> u64 {
            sum_columns(columns)
        }
        // SAFETY: the processor has AVX2.
        return unsafe { with_avx2(columns) };
    }
    sum_columns(columns)
}

fn columns_of(partitions: &[Vec<LineItem>]) -> Vec<Columns> {
    let amounts: [fn(&LineItem) -> i64; 3] = [|row| row.discount, |row| row.quantity, |row| row.extendedprice];
    let to_columns = |rows: &Vec<LineItem>| {
        let shipdates = Date32Array::from_iter_values(rows.iter().map(|row| row.shipdate));
        (shipdates, amounts.map(|amount| Decimal64Array::from_iter_values(rows.iter().map(amount))))
    };
    partitions.iter().map(to_columns).collect()
}

fn sum_scanned<C: Columnar>(
    blocks: &Blocks<'_, C>,
    partitions: usize,
    filter: &Filter,
    product: impl Fn(&[Column]) -> Result<u64>,
) -> Result<u64> {
    let mut sum = 0;
    for number in 0..partitions as u32 {
        let reader = blocks.get(&BlockId::rdd(0, number))?.context("a block is missing")?;
        let mut scan = reader.scan(["extendedprice", "discount"], filter)?;
        while let Some(batch) = scan.next_batch()? {
            sum += product(batch.columns())?;
        }
    }
    Ok(sum)
}

fn product<T: Number + Into<i128>>(columns: &[Column]) -> Result<u64> {
    let pairs = columns[0].values::<T>()?.iter().zip(columns[1].values::<T>()?);
    Ok(pairs.map(|(&price, &discount)| (price.into() * discount.into()) as u64).sum())
}

/// The peer is the faster of the fused loop as it is built and with AVX2, which our scan chooses at run time too.
pub fn scan_packed(report: &mut Report<'_>, partitions: &[Vec<LineItem>]) -> Result<()> {
    if !report.wants_any(&["packed_q6"]) {
        return Ok(());
    }
    let (of_rows, of_batches, columns) = (roomy_store()?, roomy_store()?, columns_of(partitions));
    put_rows(&of_rows, partitions)?;
    let codec = put_batches(&of_batches, &batches_of(partitions)?)?;
    let (rows, batches, count) =
        (of_rows.blocks(Records::<LineItem>::new()), of_batches.blocks(codec), partitions.len());
    let in_1994 = || col("shipdate").ge(8766).and(col("shipdate").lt(9131));
    // The records hold hundredths as integers, and the batches hold decimals.
    let in_hundredths = in_1994().and(col("discount").between(5, 7)).and(col("quantity").lt(2400));
    let in_decimals = in_1994().and(col("discount").between(0.05, 0.07)).and(col("quantity").lt(24));
    let [rows, batches, arrow, arrow_avx2] = race(
        report.args.rounds,
        [
            &mut || timed(|| sum_scanned(&rows, count, &in_hundredths, product::<i64>)),
            &mut || timed(|| sum_scanned(&batches, count, &in_decimals, product::<i128>)),
            &mut || timed(|| Ok(columns.iter().map(sum_columns).sum())),
            &mut || timed(|| Ok(columns.iter().map(sum_columns_widely).sum())),
        ],
    )?
    .map(|seconds| row_count(partitions) / seconds / 1e6);
    report.add("packed_q6_arrow", rows, arrow.max(arrow_avx2), ROWS_A_SECOND);
    report.add("packed_q6_arrow/batches", batches, arrow.max(arrow_avx2), ROWS_A_SECOND);
    Ok(())
}

pub fn scan(report: &mut Report<'_>, partitions: &[Vec<LineItem>], compact: &[Vec<CompactLineItem>]) -> Result<()> {
    if !report.wants_any(&["scan_q6"]) {
        return Ok(());
    }
    let store = roomy_store()?;
    put(&store, partitions)?;
    let columns = columns_of(partitions);
    let [ours, objects, compact, arrow] = race(
        report.args.rounds,
        [
            &mut || {
                timed(|| {
                    sum_rows::<LineItem>(&store, partitions.len(), |row| {
                        revenue(row.shipdate(), row.discount(), row.quantity(), row.extendedprice())
                    })
                })
            },
            &mut || {
                timed(|| {
                    Ok(sum_objects(partitions, |row| {
                        revenue(row.shipdate, row.discount, row.quantity, row.extendedprice)
                    }))
                })
            },
            &mut || {
                timed(|| {
                    Ok(sum_objects(compact, |row| revenue(row.shipdate, row.discount, row.quantity, row.extendedprice)))
                })
            },
            &mut || timed(|| Ok(columns.iter().map(sum_columns).sum())),
        ],
    )?
    .map(|seconds| row_count(partitions) / seconds / 1e6);
    report.add("scan_q6_objects", ours, objects, ROWS_A_SECOND);
    report.add("scan_q6_objects/compact", ours, compact, ROWS_A_SECOND);
    report.add("scan_q6_arrow", ours, arrow, ROWS_A_SECOND);
    Ok(())
}
