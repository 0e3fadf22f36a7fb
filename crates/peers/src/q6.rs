//! TPC-H's sixth query: a filter on three columns and a sum of two.

use anyhow::Result;
use arrow_array::{Date32Array, Decimal64Array};

use crate::compact::CompactLineItem;
use crate::data::{LineItem, row_count};
use crate::encoding::{ROWS_A_SECOND, put, roomy_store, sum_objects, sum_rows};
use crate::measure::{race, timed};
use crate::report::Report;

/// It has no branch, which is the faster form on every side.
#[inline(always)]
fn revenue(shipdate: i32, discount: i64, quantity: i64, price: i64) -> u64 {
    let counts = (8766..9131).contains(&shipdate) & (5..=7).contains(&discount) & (quantity < 2400);
    (price * discount * i64::from(counts)) as u64
}

/// One fused loop over the value buffers, which beats a chain of Arrow's kernels.
fn sum_columns((shipdates, [discounts, quantities, prices]): &(Date32Array, [Decimal64Array; 3])) -> u64 {
    let rows = shipdates.values().iter().zip(discounts.values()).zip(quantities.values()).zip(prices.values());
    rows.map(|(((&shipdate, &discount), &quantity), &price)| revenue(shipdate, discount, quantity, price)).sum()
}

pub fn scan(report: &mut Report<'_>, partitions: &[Vec<LineItem>], compact: &[Vec<CompactLineItem>]) -> Result<()> {
    if !report.wants_any(&["scan_q6"]) {
        return Ok(());
    }
    let store = roomy_store()?;
    put(&store, partitions)?;
    let amounts: [fn(&LineItem) -> i64; 3] = [|row| row.discount, |row| row.quantity, |row| row.extendedprice];
    let to_columns = |rows: &Vec<LineItem>| {
        let shipdates = Date32Array::from_iter_values(rows.iter().map(|row| row.shipdate));
        (shipdates, amounts.map(|amount| Decimal64Array::from_iter_values(rows.iter().map(amount))))
    };
    let columns: Vec<_> = partitions.iter().map(to_columns).collect();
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
