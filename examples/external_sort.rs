//! Sorts more binary rows than fit in memory, in a store whose budget is full of cached blocks.
//!
//! The sort takes scratch pages until it is refused, which pushes cached blocks to disk. It then
//! writes a sorted run and starts again, and in the end merges the runs.

use offheap::codec::Rows;
use offheap::row::{Chunk, ChunkWriter, KeyColumns, Layout, Row, RowError, Schema, Value};
use offheap::{
    BlockId, BlockManager, BoxError, DatasetId, Error, Origin, Pinned, Placement, Reader, Reservation, Scratch,
    StorageLevel,
};

const ROWS: i64 = 200_000;
const PAGE: usize = 64 << 10;

struct Sorter<'a> {
    store: &'a BlockManager,
    schema: &'a Schema,
    order: &'a KeyColumns,
    /// Each page, and the length of the chunk at its start.
    pages: Vec<(Scratch, usize)>,
    /// For the list of rows that sorting the pages makes.
    list_room: Reservation,
    runs: Vec<BlockId>,
}

impl Sorter<'_> {
    fn write_run(&mut self) -> Result<(), BoxError> {
        let chunks: Vec<Chunk<'_>> = self
            .pages
            .iter()
            .map(|(page, len)| Chunk::validate(&page[..*len], self.schema))
            .collect::<Result<_, _>>()?;
        let mut rows: Vec<Row<'_>> = Vec::with_capacity(chunks.iter().map(|chunk| chunk.len()).sum());
        rows.extend(chunks.iter().flat_map(|chunk| chunk.rows()));
        rows.sort_unstable_by_key(|&row| self.order.key(row).ok());
        let id = DatasetId::named("runs").partition(self.runs.len() as u32);
        let _ = self.store.blocks(Rows::new(self.schema)).put(
            id.clone(),
            StorageLevel::DISK_ONLY,
            Origin::Irreplaceable,
            rows,
        )?;
        self.runs.push(id);
        self.pages.clear();
        self.list_room.shrink(usize::MAX);
        Ok(())
    }

    /// Writes a run if that is what it takes to be granted memory.
    fn insist<T>(&mut self, ask: impl Fn(&mut Self) -> Result<T, Error>) -> Result<T, BoxError> {
        match ask(self) {
            Err(Error::ExecutionMemory { .. }) => self.write_run()?,
            other => return Ok(other?),
        }
        Ok(ask(self)?)
    }
}

/// One run's place in the merge.
struct Head {
    reader: Reader<'static, Rows>,
    chunk: Pinned<Rows>,
    next: usize,
}

fn merge(sorter: &Sorter<'_>, mut emit: impl FnMut(Row<'_>) -> Result<(), RowError>) -> Result<(), BoxError> {
    let mut heads = Vec::new();
    for id in &sorter.runs {
        let mut reader = sorter.store.blocks(Rows::new(sorter.schema)).get(id)?.ok_or("a run is missing")?;
        heads.extend(reader.next_chunk()?.map(|chunk| Head { reader, chunk, next: 0 }));
    }
    loop {
        let rows = heads.iter().filter_map(|head| head.chunk.get(head.next)).enumerate();
        let Some((index, row)) = rows.min_by_key(|&(_, row)| sorter.order.key(row).ok()) else { return Ok(()) };
        emit(row)?;
        let head = &mut heads[index];
        head.next += 1;
        if head.next == head.chunk.len() {
            match head.reader.next_chunk()? {
                Some(chunk) => (head.chunk, head.next) = (chunk, 0),
                None => drop(heads.swap_remove(index)),
            }
        }
    }
}

fn main() -> Result<(), BoxError> {
    let store = BlockManager::builder().memory(8 << 20).disk(std::env::temp_dir(), 1 << 30).build()?;
    let cached = DatasetId::named("cached");
    let in_memory =
        || store.dataset_status(&cached).iter().filter(|(_, status)| status.placement != Placement::Disk).count();
    for partition in 0..16 {
        let _ = store.put(cached.partition(partition), StorageLevel::OFF_HEAP, Origin::Recomputable, 0..50_000_i64)?;
    }
    assert_eq!(in_memory(), 16);

    let schema: Schema = "key bigint NOT NULL, note string".parse()?;
    let (order, task) = (KeyColumns::new(&schema, [0])?, store.task());
    let mut sorter = Sorter {
        store: &store,
        schema: &schema,
        order: &order,
        pages: Vec::new(),
        list_room: task.reservation(),
        runs: Vec::new(),
    };
    // Every number below `ROWS` once, scrambled.
    let mut keys = (0..ROWS).map(|number| number * 7919 % ROWS).peekable();
    while keys.peek().is_some() {
        let mut page = sorter.insist(|_| task.allocate(PAGE))?;
        let mut writer = ChunkWriter::new(&mut page, &schema, Layout::Compact)?;
        while let Some(&key) = keys.peek() {
            match writer.push([Value::from(key), "a note of some length".into()]) {
                Err(RowError::BufferFull { .. }) => break,
                pushed => pushed?,
            }
            keys.next();
        }
        let chunk = writer.finish();
        let (rows, len) = (chunk.len(), chunk.as_bytes().len());
        sorter.insist(|sorter| sorter.list_room.grow(rows * size_of::<Row<'_>>()))?;
        sorter.pages.push((page, len));
    }
    sorter.write_run()?;

    let mut expected = 0..ROWS;
    merge(&sorter, |row| row.get::<i64>(0).map(|key| assert_eq!(key, expected.next())))?;
    println!(
        "sorted {ROWS} rows in {} runs; {} of 16 cached blocks are still in memory",
        sorter.runs.len(),
        in_memory()
    );
    assert!(expected.is_empty() && sorter.runs.len() > 1 && task.bytes() == 0);
    assert!((6..12).contains(&in_memory()), "execution evicts down to the storage fraction, and no further");
    assert_eq!(store.dataset_status(&cached).len(), 16, "evicted blocks went to disk");
    Ok(())
}
