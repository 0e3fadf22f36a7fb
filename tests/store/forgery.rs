//! A persistent folder whose bytes are changed, and read by a store that believes every checksum. That is what a forger
//! who knows the format can bring about. The `folder` fuzz target includes this file.

use std::path::Path;
use std::sync::OnceLock;
use std::time::Duration;

use offheap::codec::{Bytes, Codec, Records, Rkyv, Rows};
use offheap::column::col;
use offheap::row::Layout;
use offheap::{BlockId, BlockManager, Blocks, Builder, Compression, DatasetId, Error, Origin, Record, StorageLevel};

#[derive(Record)]
struct Visit {
    number: i64,
    page: Option<String>,
    seconds: Vec<f32>,
}

type Links = Rkyv<Vec<String>>;

fn visit(number: i64) -> Visit {
    Visit {
        number,
        page: (number % 5 > 0).then(|| format!("/é/{}", number % 7)),
        seconds: vec![0.5; number as usize % 3],
    }
}

fn builder(folder: &Path, quota: u64) -> Builder {
    BlockManager::builder().memory(1 << 20).persistent_disk(folder, quota).memory_wait(Duration::ZERO)
}

fn ids() -> [BlockId; 7] {
    let named = DatasetId::named("visits");
    let keys = [BlockId::key("a name that is long"), BlockId::shuffle(1, 2, 3), BlockId::broadcast(4)];
    let [long, shuffled, broadcast] = keys;
    [named.partition(0), named.partition(1), named.key("spark"), BlockId::rdd(0, 0), long, shuffled, broadcast]
}

/// The names and bytes of a folder with blocks of each codec, layout and compression. The index comes first.
fn genuine() -> &'static [(std::ffi::OsString, Vec<u8>)] {
    static FILES: OnceLock<Vec<(std::ffi::OsString, Vec<u8>)>> = OnceLock::new();
    FILES.get_or_init(|| {
        let (folder, [packed, plain, spark, folded, bytes, links, empty]) = (tempfile::tempdir().unwrap(), ids());
        let store = builder(folder.path(), u64::MAX).disk_compression(Compression::Lz4).build().unwrap();
        let (visits, kept) = (store.blocks(Records::<Visit>::new()), Origin::Irreplaceable);
        let all = [
            visits.put(packed, StorageLevel::MEMORY_AND_DISK_SER, Origin::Recomputable, (0..700).map(visit)),
            visits.put(plain, StorageLevel::MEMORY_AND_DISK, kept, (0..9).map(visit)),
            visits.layout(Layout::Spark).put(spark, StorageLevel::AUTO, Origin::Recomputable, (0..9).map(visit)),
            store.blocks(Bytes).put(folded, StorageLevel::DISK_ONLY, kept, [[7; 2000]; 12]),
            store.blocks(Bytes).put(bytes, StorageLevel::MEMORY_AND_DISK_SER, kept, [[1; 500]]),
            store.blocks(Links::versioned(1)).put(
                links,
                StorageLevel::OFF_HEAP,
                kept,
                [vec!["a long link".to_owned(); 2]],
            ),
            store.put(empty, StorageLevel::OFF_HEAP, kept, 0..0),
        ];
        assert!(all.into_iter().all(|stored| stored.unwrap().placement().is_some()));
        store.close().unwrap();
        let entries = std::fs::read_dir(folder.path()).unwrap().map(Result::unwrap);
        let mut files: Vec<_> =
            entries.map(|entry| (entry.file_name(), std::fs::read(entry.path()).unwrap())).collect();
        files.sort_by_key(|(name, _)| Path::new(name).extension().map(|found| (found == "folder", found != "index")));
        files
    })
}

/// Each four bytes of `input` change one byte of the folder. It returns how many blocks were read to their ends.
pub fn read_forged(input: &[u8]) -> usize {
    let (mut files, folder) = (genuine().to_vec(), tempfile::tempdir().unwrap());
    for &[choice, high, low, value] in input.as_chunks().0 {
        let (bytes, place) = (&mut files[usize::from(choice & 1)].1, usize::from(u16::from_be_bytes([high, low])));
        // The index's entries follow its state, and zeros follow them.
        let (start, end) =
            (if choice & 1 == 0 { 1024 } else { 0 }, bytes.iter().rposition(|&byte| byte > 0).unwrap() + 1);
        let byte = &mut bytes[start + place % (end - start)];
        *byte = [value, *byte ^ 1 << (value % 8), byte.wrapping_add(1), byte.wrapping_sub(1)][usize::from(choice >> 6)];
    }
    files.iter().for_each(|(name, bytes)| std::fs::write(folder.path().join(name), bytes).unwrap());
    let quota = if input.len() % 4 == 3 { 16 << 10 } else { u64::MAX };
    let store = match builder(folder.path(), quota).believing_checksums().build() {
        Err(Error::Folder { .. }) if quota < u64::MAX => return 0,
        built => built.unwrap(),
    };
    let mut whole = 0;
    for id in ids().iter().cycle().take(2 * ids().len()) {
        let visits = store.blocks(Records::<Visit>::new());
        if let Ok(Some(reader)) = visits.clone().without_promotion().get(id) {
            let mut scan = reader.scan(["page", "seconds"], &col("number").between(3, 300)).unwrap();
            while let Ok(Some(_)) = scan.next_batch() {}
        }
        whole += read(&visits, id, |view| drop(Visit::from_view(view)));
        whole += read(&store.blocks(Bytes), id, |bytes| _ = std::hint::black_box(bytes.to_vec()));
        whole +=
            read(&store.blocks(Links::versioned(1)), id, |links| links.iter().for_each(|link| _ = link.to_string()));
        whole += read(&store.blocks(Records::<i32>::new()), id, drop);
        read(&store.blocks(Rows::new(&Visit::schema())), id, |row| drop(format!("{row:?}")));
    }
    store.check_invariants();
    let _ = store.put(BlockId::key("new"), StorageLevel::DISK_ONLY, Origin::Recomputable, 0..100);
    ids().iter().for_each(|id| _ = store.remove(id));
    store.close().unwrap();
    whole / 2
}

fn read<C: Codec>(blocks: &Blocks<'_, C>, id: &BlockId, visit: impl FnMut(C::View<'_>)) -> usize {
    blocks.get(id).is_ok_and(|reader| reader.is_some_and(|reader| reader.for_each(visit).is_ok())).into()
}
