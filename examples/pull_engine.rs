//! A small pull-based engine whose operators never leave binary rows. It runs
//!
//! ```sql
//! SELECT city, count(*), sum(cents) FROM sales WHERE cents >= 500 GROUP BY city ORDER BY 3 DESC
//! ```
//!
//! over a table that is larger than the store's budget.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};

use offheap::codec::Rows;
use offheap::row::{KeyColumn, KeyColumns, Layout, Row, RowBuf, RowError, Schema, Value};
use offheap::{BlockId, BlockManager, BoxError, DatasetId, Pinned, Reader, StorageLevel};

const PARTITIONS: u32 = 8;
const ROWS_IN_PARTITION: i64 = 20_000;
const CITIES: [Option<&str>; 5] = [Some("Lagos"), Some("Lima"), Some("Oslo"), Some("Pune"), None];
const CITY: usize = 1;
const CENTS: usize = 2;

/// What operators pass up: a pinned chunk, and which of its rows are still wanted.
struct Batch {
    chunk: Pinned<Rows>,
    selected: Vec<usize>,
}

trait Operator {
    fn next(&mut self) -> Result<Option<Batch>, BoxError>;
}

/// Owns its cursor, so it could move to another thread between two calls.
struct Scan {
    store: BlockManager,
    schema: Schema,
    blocks: std::vec::IntoIter<BlockId>,
    reader: Option<Reader<'static, Rows>>,
}

impl Operator for Scan {
    fn next(&mut self) -> Result<Option<Batch>, BoxError> {
        loop {
            if let Some(chunk) = self.reader.as_mut().map(Reader::next_chunk).transpose()?.flatten() {
                return Ok(Some(Batch { selected: (0..chunk.len()).collect(), chunk }));
            }
            // The finished block is unpinned before the next one asks for room.
            self.reader = None;
            let Some(id) = self.blocks.next() else { return Ok(None) };
            self.reader = self.store.blocks(Rows::new(&self.schema)).get(&id)?;
        }
    }
}

struct Filter<I> {
    input: I,
    keeps: fn(Row<'_>) -> Result<bool, RowError>,
}

impl<I: Operator> Operator for Filter<I> {
    fn next(&mut self) -> Result<Option<Batch>, BoxError> {
        let Some(Batch { chunk, selected: offered }) = self.input.next()? else { return Ok(None) };
        let mut selected = Vec::new();
        for index in offered {
            if (self.keeps)(chunk.get(index).ok_or("no such row")?)? {
                selected.push(index);
            }
        }
        Ok(Some(Batch { chunk, selected }))
    }
}

/// Each group is one row, whose totals are set in place. Keys are hashed and compared encoded.
fn aggregate(mut input: impl Operator, sales: &Schema, totals: &Schema) -> Result<Vec<RowBuf>, BoxError> {
    let (sale_key, group_key) = (KeyColumns::new(sales, [CITY])?, KeyColumns::new(totals, [0])?);
    let (hasher, mut buckets) = (RandomState::new(), HashMap::<u64, Vec<RowBuf>>::new());
    while let Some(Batch { chunk, selected }) = input.next()? {
        for sale in selected.into_iter().filter_map(|index| chunk.get(index)) {
            let key = sale_key.key(sale)?;
            let bucket = buckets.entry(hasher.hash_one(key)).or_default();
            let found = bucket.iter().position(|group| group_key.key(group.as_row()) == Ok(key));
            let position = found.unwrap_or(bucket.len());
            if found.is_none() {
                bucket.push(RowBuf::new(
                    totals,
                    Layout::Compact,
                    [sale.cell(CITY)?.into(), 0_i64.into(), 0_i64.into()],
                )?);
            }
            let group = &mut bucket[position];
            for (column, more) in [(1, 1), (2, sale.get::<i64>(CENTS)?.unwrap_or(0))] {
                group.set(column, group.as_row().get::<i64>(column)?.unwrap_or(0) + more)?;
            }
        }
    }
    Ok(buckets.into_values().flatten().collect())
}

/// The table's lineage: id, city and cents.
fn generate(partition: u32) -> impl Iterator<Item = (i64, Option<&'static str>, i64)> {
    let first = i64::from(partition) * ROWS_IN_PARTITION;
    (first..first + ROWS_IN_PARTITION).map(|id| (id, CITIES[(id % 7 % 5) as usize], id * 37 % 1000))
}

fn main() -> Result<(), BoxError> {
    let sales: Schema = "id bigint NOT NULL, city string, cents bigint NOT NULL".parse()?;
    let totals: Schema = "city string, sales bigint NOT NULL, cents bigint NOT NULL".parse()?;
    let store = BlockManager::builder().memory(2 << 20).disk(std::env::temp_dir(), 1 << 30).build()?;
    let table = DatasetId::named("sales");
    store.blocks(Rows::new(&sales)).register(table.clone(), StorageLevel::OFF_HEAP, |id| {
        let rows = generate(id.partition().ok_or("not a partition")?);
        Ok::<_, &str>(rows.map(|(id, city, cents)| Ok([Value::from(id), city.into(), cents.into()])))
    })?;

    for run in ["first", "second"] {
        let blocks: Vec<BlockId> = (0..PARTITIONS).map(|partition| table.partition(partition)).collect();
        let scan = Scan { store: store.clone(), schema: sales.clone(), blocks: blocks.into_iter(), reader: None };
        let filter = Filter { input: scan, keeps: |sale| Ok(sale.get::<i64>(CENTS)? >= Some(500)) };
        let mut groups = aggregate(filter, &sales, &totals)?;
        let order = KeyColumns::new(&totals, [KeyColumn::descending(2)])?;
        groups.sort_by(|left, right| order.key(left.as_row()).ok().cmp(&order.key(right.as_row()).ok()));

        let stats = store.stats();
        println!(
            "{run} run: {} computed, {} from memory, {} from disk",
            stats.computes, stats.memory_hits, stats.disk_hits
        );
        assert_eq!((groups.len(), stats.computes), (CITIES.len(), u64::from(PARTITIONS)));
        for group in groups.iter().map(RowBuf::as_row) {
            println!("  {group:?}");
            let city = group.get::<&str>(0)?;
            let expected = (0..PARTITIONS).flat_map(generate).filter(|sale| sale.1 == city && sale.2 >= 500);
            assert_eq!(group.get::<i64>(2)?, Some(expected.map(|sale| sale.2).sum()));
        }
    }
    Ok(())
}
