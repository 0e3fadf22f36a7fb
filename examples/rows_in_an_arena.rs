//! `row` and `arena` with no store: sorts rows that never leave their off-heap page, and hands the
//! first to Spark's format. It runs with `--no-default-features`.

use offheap::Record;
use offheap::arena::Arena;
use offheap::row::{ChunkWriter, KeyColumn, KeyColumns, Layout, Row, RowError};

#[derive(Record)]
struct Reading {
    sensor: String,
    celsius: Option<f64>,
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (arena, schema) = (Arena::new(1 << 20), Reading::schema());
    let mut page = arena.allocate(64 << 10)?;
    let mut writer = ChunkWriter::new(&mut page, &schema, Layout::Compact)?;
    for number in 0.. {
        let celsius = (number % 10 != 0).then(|| f64::from(number * 7 % 400) / 10.0);
        match writer.push_record(&Reading { sensor: format!("sensor-{number}"), celsius }) {
            Err(RowError::BufferFull { .. }) => break,
            pushed => pushed?,
        }
    }
    let chunk = writer.finish();

    // Buffers are 64-byte aligned, so one can hold the sort's row numbers too.
    let mut numbers = arena.allocate(chunk.len() * size_of::<u32>())?;
    let order: &mut [u32] = bytemuck::cast_slice_mut(&mut numbers);
    order.iter_mut().zip(0..).for_each(|(slot, number)| *slot = number);
    let warmest_first = KeyColumns::new(&schema, [KeyColumn::descending(1), KeyColumn::ascending(0)])?;
    order.sort_unstable_by_key(|&number| chunk.row(number as usize).and_then(|row| warmest_first.key(row).ok()));

    let readings = chunk.records::<Reading>()?;
    let warmest = readings.get(order[0] as usize).ok_or("no such row")?;
    println!("{} readings in {} bytes; the warmest is {warmest:?}", chunk.len(), arena.stats().allocated_bytes);
    assert_eq!(warmest.celsius(), readings.iter().filter_map(|reading| reading.celsius()).reduce(f64::max));

    let row = chunk.row(order[0] as usize).ok_or("no such row")?;
    let unsafe_row = row.to_unsafe_row()?;
    println!("as an UnsafeRow it takes {} bytes, and Spark hashes it to {}", unsafe_row.len(), row.spark_hash()?);
    assert_eq!(Row::from_unsafe_row(&unsafe_row, &schema)?.get(0)?, Some(warmest.sensor()));
    Ok(())
}
