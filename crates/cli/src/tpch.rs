//! TPC-H's lineitem table as records. The library's benchmarks and tests include this file too.

use std::sync::LazyLock;

use offheap::codec::Records;
use offheap::row::{Date, Decimal};
use offheap::{Pinned, Record};
use tpchgen::distribution::Distributions;
use tpchgen::generators::LineItemGenerator;
use tpchgen::text::TextPool;

/// Comments are cut from this text. The standard 300 MiB would swamp the memory being measured; a
/// smaller pool gives the same lengths and vocabulary.
static TEXT: LazyLock<TextPool> = LazyLock::new(|| TextPool::new(4 << 20, Distributions::static_default()));

#[derive(Record)]
pub struct LineItem {
    pub l_orderkey: i64,
    pub l_partkey: i64,
    pub l_suppkey: i64,
    pub l_linenumber: i32,
    pub l_quantity: Decimal<15, 2>,
    pub l_extendedprice: Decimal<15, 2>,
    pub l_discount: Decimal<15, 2>,
    pub l_tax: Decimal<15, 2>,
    pub l_returnflag: String,
    pub l_linestatus: String,
    pub l_shipdate: Date,
    pub l_commitdate: Date,
    pub l_receiptdate: Date,
    pub l_shipinstruct: String,
    pub l_shipmode: String,
    pub l_comment: String,
}

/// Builds the generator's tables, so that the first timed pass does not.
pub fn prepare() {
    LazyLock::force(&TEXT);
}

pub fn line_items(scale: f64, partition: u32, partitions: u32) -> impl Iterator<Item = LineItem> + Send {
    let generator = LineItemGenerator::new_with_distributions_and_text_pool(
        scale,
        partition.cast_signed() + 1,
        partitions.cast_signed(),
        Distributions::static_default(),
        &TEXT,
    );
    let money = |cents: i64| Decimal::from_unscaled(cents).expect("TPC-H amounts have 15 digits at most");
    generator.iter().map(move |item| LineItem {
        l_orderkey: item.l_orderkey,
        l_partkey: item.l_partkey,
        l_suppkey: item.l_suppkey,
        l_linenumber: item.l_linenumber,
        l_quantity: money(item.l_quantity * 100),
        l_extendedprice: money(item.l_extendedprice.0),
        l_discount: money(item.l_discount.0),
        l_tax: money(item.l_tax.0),
        l_returnflag: item.l_returnflag.to_owned(),
        l_linestatus: item.l_linestatus.to_owned(),
        l_shipdate: Date(item.l_shipdate.to_unix_epoch()),
        l_commitdate: Date(item.l_commitdate.to_unix_epoch()),
        l_receiptdate: Date(item.l_receiptdate.to_unix_epoch()),
        l_shipinstruct: item.l_shipinstruct.to_owned(),
        l_shipmode: item.l_shipmode.to_owned(),
        l_comment: item.l_comment.to_owned(),
    })
}

/// One sum for fields and for accessors, so that objects and rows do the same work.
macro_rules! sum_line_item {
    ($item:ident $($call:tt)?) => {{
        let integers = $item.l_orderkey$($call)? + $item.l_partkey$($call)? + $item.l_suppkey$($call)? + i64::from($item.l_linenumber$($call)?);
        let decimals = $item.l_quantity$($call)?.unscaled()
            + $item.l_extendedprice$($call)?.unscaled()
            + $item.l_discount$($call)?.unscaled()
            + $item.l_tax$($call)?.unscaled();
        let dates = $item.l_shipdate$($call)?.0 + $item.l_commitdate$($call)?.0 + $item.l_receiptdate$($call)?.0;
        let strings = ends($item.l_returnflag$($call)?.as_bytes())
            + ends($item.l_linestatus$($call)?.as_bytes())
            + ends($item.l_shipinstruct$($call)?.as_bytes())
            + ends($item.l_shipmode$($call)?.as_bytes())
            + ends($item.l_comment$($call)?.as_bytes());
        (integers + decimals + i64::from(dates)) as u64 + strings
    }};
}

/// Sums every number, and the length and last byte of every string.
pub fn sum(chunk: &Pinned<Records<LineItem>>) -> u64 {
    let mut sum: u64 = 0;
    match chunk.objects() {
        Some(items) => items.iter().for_each(|item: &LineItem| sum = sum.wrapping_add(sum_line_item!(item))),
        None => chunk.for_each(|item| sum = sum.wrapping_add(sum_line_item!(item()))),
    }
    sum
}

#[inline(always)]
pub fn ends(bytes: &[u8]) -> u64 {
    bytes.len() as u64 + u64::from(bytes.last().copied().unwrap_or(0))
}
