use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};

use offheap::codec::{Bytes, Records};
use offheap::{BlockId, BlockManager, Builder, Error, Origin, Placement, Reader, Record, StorageLevel, Stored};
use tempfile::TempDir;

pub const MIB: usize = 1 << 20;

pub const KEEPING_LEVELS: [StorageLevel; 7] = [
    StorageLevel::MEMORY_ONLY,
    StorageLevel::MEMORY_ONLY_SER,
    StorageLevel::OFF_HEAP_ONLY,
    StorageLevel::MEMORY_AND_DISK,
    StorageLevel::MEMORY_AND_DISK_SER,
    StorageLevel::OFF_HEAP,
    StorageLevel::DISK_ONLY,
];

/// About 1,000 bytes in every form, and half that compressed.
#[derive(Record, Debug, PartialEq, Clone)]
pub struct Item {
    pub number: i64,
    pub filler: Vec<u8>,
}

pub fn item(number: i64) -> Item {
    let mut filler = vec![0; 980];
    fastrand::Rng::with_seed(number as u64).fill(&mut filler[..490]);
    Item { number, filler }
}

pub fn items(count: i64) -> impl DoubleEndedIterator<Item = Item> + Send {
    (0..count).map(item)
}

/// The numbers of a reader's items, each checked to be whole.
pub fn numbers(reader: Reader<'_, Records<Item>>) -> Result<Vec<i64>, Error> {
    let mut numbers = Vec::new();
    reader.for_each(|view| {
        assert!(view.filler() == item(view.number()).filler);
        numbers.push(view.number());
    })?;
    Ok(numbers)
}

#[track_caller]
pub fn assert_items(reader: Reader<'_, Records<Item>>, count: i64) {
    assert!(numbers(reader).unwrap().into_iter().eq(0..count));
}

/// Bytes that do not compress.
pub fn noise(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

/// The byte strings of a block, joined together.
#[track_caller]
pub fn bytes_of(store: &BlockManager, id: &BlockId) -> Option<Vec<u8>> {
    let (reader, mut bytes) = (store.blocks(Bytes).get(id).unwrap()?, Vec::new());
    reader.for_each(|item| bytes.extend_from_slice(item)).unwrap();
    Some(bytes)
}

/// Every file at any depth, in order.
pub fn files_under(folder: &Path) -> Vec<PathBuf> {
    let paths = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let mut files: Vec<_> =
        paths.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect();
    files.sort();
    files
}

const CHILD: &str = "OFFHEAP_TEST_CHILD";

pub fn is_child() -> bool {
    std::env::var_os(CHILD).is_some()
}

/// The current test, to be run in another process with `folder` as its temporary one. `launch` is a
/// shell line that ends by running the test as `"$@"`.
pub fn child(launch: &str, folder: &Path) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", launch, "sh"]).arg(std::env::current_exe().unwrap());
    command.args([std::thread::current().name().unwrap(), "--exact", "--include-ignored", "--nocapture"]);
    command.env(CHILD, "1").env("TMPDIR", folder);
    command
}

pub const PLAINLY: &str = r#"exec "$@""#;

/// For tests of what belongs to a whole process: its resident memory, limits or mounts.
pub fn in_own_process(launch: &str, test: impl FnOnce()) {
    if is_child() {
        return test();
    }
    let folder = tempfile::tempdir().unwrap();
    let output = child(launch, folder.path()).output().unwrap();
    let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    println!("{printed}");
    assert!(output.status.success() && printed.contains(" 1 passed"));
}

#[derive(Default)]
pub struct Calls(AtomicUsize);

impl Calls {
    /// How many calls came before this one.
    pub fn next(&self) -> usize {
        self.0.fetch_add(1, Ordering::SeqCst)
    }

    pub fn total(&self) -> usize {
        self.0.load(Ordering::SeqCst)
    }
}

pub struct Fixture {
    pub store: BlockManager,
    pub directory: TempDir,
    empty_bytes: usize,
}

impl std::ops::Deref for Fixture {
    type Target = BlockManager;

    fn deref(&self) -> &BlockManager {
        &self.store
    }
}

impl Fixture {
    pub fn new(memory: usize) -> Self {
        Self::with(BlockManager::builder().memory(memory), u64::MAX)
    }

    pub fn with(builder: Builder, quota: u64) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let store = builder.disk(directory.path(), quota).build().unwrap();
        Self { empty_bytes: store.stats().used_bytes, store, directory }
    }

    pub fn persistent(builder: Builder, quota: u64) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let store = builder.persistent_disk(directory.path(), quota).build().unwrap();
        Self { empty_bytes: store.stats().used_bytes, store, directory }
    }

    pub fn put_items(&self, id: BlockId, level: StorageLevel, count: i64) -> Stored {
        self.put(id, level, Origin::Recomputable, items(count)).unwrap()
    }

    #[track_caller]
    pub fn read(&self, id: BlockId) -> Reader<'static, Records<Item>> {
        self.get(&id).unwrap().expect("the block is stored")
    }

    pub fn placement(&self, id: BlockId) -> Option<Placement> {
        self.status(&id).map(|status| status.placement)
    }

    pub fn files(&self) -> Vec<PathBuf> {
        files_under(self.directory.path()).into_iter().filter(|path| !path.ends_with("owner.lock")).collect()
    }

    #[track_caller]
    pub fn assert_within_budget(&self) {
        let stats = self.stats();
        assert!(stats.used_bytes + stats.idle_bytes <= stats.budget_bytes, "{stats:?}");
    }

    #[track_caller]
    pub fn assert_empty(&self) {
        let stats = self.stats();
        assert_eq!((stats.blocks, stats.disk_bytes, self.files().len()), (0, 0, 0));
        // Pages are exact. Index nodes may wait for a lookup that another test's thread is making.
        assert_eq!(stats.arena_bytes, self.empty_bytes);
        let is_repaid = (0..1000).any(|_| {
            std::thread::sleep(std::time::Duration::from_millis(1));
            self.stats().used_bytes == self.empty_bytes
        });
        assert!(is_repaid, "{:?}", self.stats());
    }
}
