use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use offheap::checkpoint::CheckpointError;
use offheap::{Error, StorageLevel};

use super::*;

pub fn store_with(checkpoints: &Checkpoints) -> BlockManager {
    BlockManager::builder().memory(8 * MIB).checkpoints(checkpoints.clone()).build().unwrap()
}

fn files(folder: &Path) -> Vec<PathBuf> {
    let mut files: Vec<_> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    files.sort();
    files
}

/// What every kind of target must do.
pub fn write_replace_reopen_list_and_delete(checkpoints: &Checkpoints) {
    let (store, other) = (store_with(checkpoints), store_with(checkpoints));
    let reopen = |name| Dataset::<i64>::from_checkpoint(&other, name);
    assert!(matches!(reopen("a"), Err(Error::Checkpoint(CheckpointError::NotFound { .. }))));
    let first = numbers(&store, 3, 30_000).0;
    first.checkpoint("a").unwrap();
    numbers(&store, 1, 1).0.checkpoint("a.b").unwrap();
    assert_eq!(checkpoints.list().unwrap(), ["a", "a.b"]);
    assert!(reopen("a").unwrap().collect().unwrap().into_iter().eq(0..90_000));
    assert!(matches!(
        Dataset::<i32>::from_checkpoint(&other, "a"),
        Err(Error::Checkpoint(CheckpointError::WrongSchema { .. }))
    ));

    assert!(first.try_map(|n| if n < 70_000 { Ok(n) } else { Err("late") }).checkpoint("a").is_err());
    assert_eq!(reopen("a").unwrap().count().unwrap(), 90_000);
    first.filter(|n| n < 5).checkpoint("a").unwrap();
    assert_eq!((reopen("a").unwrap().count().unwrap(), checkpoints.clean_up(Duration::ZERO).unwrap()), (5, 0));
    assert_eq!(first.count().unwrap(), 90_000, "a replaced checkpoint's readers go on");
    drop(first);

    assert!(checkpoints.delete("a").unwrap() && !checkpoints.delete("a").unwrap());
    assert_eq!(checkpoints.list().unwrap(), ["a.b"]);
    assert!(checkpoints.delete("a.b").unwrap());
    assert_eq!(checkpoints.clean_up(Duration::ZERO).unwrap(), 0, "nothing was left behind");
}

#[test]
fn a_directory_keeps_checkpoints() {
    let folder = tempfile::tempdir().unwrap();
    write_replace_reopen_list_and_delete(&Checkpoints::directory(folder.path().join("new/deeper")));
    assert_eq!(files(&folder.path().join("new/deeper")), [""; 0].map(PathBuf::from));
}

#[test]
fn a_checkpoint_computes_each_partition_once_and_releases_the_ancestors() {
    for (level, counted_first) in
        [(StorageLevel::NONE, false), (StorageLevel::MEMORY_ONLY, false), (StorageLevel::OFF_HEAP, true)]
    {
        let (store, _folder) = store(8 * MIB);
        let ((source, _), computed) = (numbers(&store, 3, 100), Computed::default());
        let noted = computed.clone();
        let dataset = source
            .cache()
            .unwrap()
            .map_partitions(move |partition, items| (noted.note(partition), items).1)
            .persist(level)
            .unwrap();
        let source_id = source.id().clone();
        drop(source);
        if counted_first {
            dataset.count().unwrap();
        }
        dataset.checkpoint("cut").unwrap();
        assert!(store.dataset_status(&source_id).is_empty() && Arc::strong_count(&computed.0) == 1);
        assert!(dataset.lineage().starts_with("checkpoint \"cut\"") && dataset.lineage().lines().count() == 1);
        store.remove_dataset(dataset.id());
        assert!(dataset.collect().unwrap().into_iter().eq(0..300));
        assert_eq!(computed.take(), [0, 1, 2]);
    }
}

#[test]
fn a_missing_or_refusing_target_and_a_bad_name_fail_before_any_work() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("file"), "").unwrap();
    for (store, name, message) in [
        (BlockManager::builder().memory(MIB).build().unwrap(), "a", "no checkpoint target"),
        (store_with(&Checkpoints::directory(folder.path().join("file"))), "a", "Not a directory"),
        (store_with(&Checkpoints::directory(folder.path())), "../a", "not a checkpoint name"),
        (store_with(&Checkpoints::directory(folder.path())), "", "not a checkpoint name"),
    ] {
        let (dataset, computed) = numbers(&store, 2, 2);
        let error = dataset.checkpoint(name).unwrap_err().to_string();
        assert!(error.contains(message) && computed.take().is_empty(), "{error}");
        assert_eq!(dataset.count().unwrap(), 4);
    }
}

#[test]
fn any_damage_is_a_typed_error_and_gives_no_wrong_row() {
    let (store, folder) = store(8 * MIB);
    numbers(&store, 2, 3).0.checkpoint("a").unwrap();
    let files = files(&folder.path().join("saved/a"));
    let assert_damaged = |what: &str| {
        let read = Dataset::<i64>::from_checkpoint(&store, "a").and_then(|dataset| {
            dataset.coalesce(1).fold(|| 0, |expected, n| (assert_eq!(n, expected), n + 1).1, |a, _| a)
        });
        assert!(matches!(read, Err(Error::Checkpoint(CheckpointError::Damaged { .. }))), "{what}: {read:?}");
    };
    for file in &files {
        let whole = fs::read(file).unwrap();
        let flipped = (0..whole.len()).map(|at| [&whole[..at], &[whole[at] ^ 1], &whole[at + 1..]].concat());
        for bytes in
            flipped.chain((0..whole.len()).map(|len| whole[..len].to_vec())).chain([[&whole[..], b"\n"].concat()])
        {
            fs::write(file, &bytes).unwrap();
            assert_damaged(&format!("{file:?} {bytes:?}"));
        }
        fs::write(file, whole).unwrap();
    }
    fs::copy(&files[1], &files[0]).unwrap();
    assert_damaged("swapped");
    fs::remove_file(&files[0]).unwrap();
    assert_damaged("missing");
}

const VICTIM: &str = "OFFHEAP_TEST_CHECKPOINT_VICTIM";

#[test]
fn a_kill_at_any_moment_leaves_the_last_whole_checkpoint() {
    if let Some(folder) = std::env::var_os(VICTIM) {
        let store = store_with(&Checkpoints::directory(folder));
        for version in 0_i64.. {
            Dataset::from_fn(&store, 4, move |_| std::iter::repeat_n(version, 5000)).checkpoint("state").unwrap();
            println!("committed {version}");
        }
    }
    let (mut random, mut cleaned) = (fastrand::Rng::with_seed(1), 0);
    for _ in 0..15 {
        let folder = tempfile::tempdir().unwrap();
        let mut victim = Command::new(std::env::current_exe().unwrap());
        victim.args(["a_kill_at_any_moment", "--nocapture"]).env(VICTIM, folder.path()).stdout(Stdio::piped());
        let mut victim = victim.spawn().unwrap();
        let lines = BufReader::new(victim.stdout.take().unwrap()).lines().map(Result::unwrap);
        let mut versions = lines.filter_map(|line| line.split_once("committed ")?.1.parse::<i64>().ok());
        let first = versions.next().unwrap();
        std::thread::sleep(Duration::from_micros(random.u64(..60_000)));
        victim.kill().unwrap();
        victim.wait().unwrap();
        let reported = versions.last().unwrap_or(first);

        let (checkpoints, state) = (Checkpoints::directory(folder.path()), folder.path().join("state"));
        fs::write(state.join("notes.txt"), "someone else's").unwrap();
        assert_eq!(checkpoints.clean_up(Duration::from_secs(3600)).unwrap(), 0);
        cleaned += checkpoints.clean_up(Duration::ZERO).unwrap();
        assert_eq!(files(&state).len(), 4 + 2);
        let items = Dataset::<i64>::from_checkpoint(&store_with(&checkpoints), "state").unwrap().collect().unwrap();
        assert!((reported..=reported + 1).contains(&items[0]) && items == [items[0]; 20_000]);
    }
    assert!(cleaned > 0, "no kill landed inside a write");
}

#[test]
fn a_write_whose_files_were_cleared_under_it_does_not_commit() {
    let (store, folder) = store(8 * MIB);
    let saved = folder.path().join("saved/a");
    let saboteur = Dataset::from_fn(&store, 1, move |_| (fs::remove_file(&files(&saved)[0]).unwrap(), [1]).1);
    assert!(saboteur.checkpoint("a").unwrap_err().to_string().contains("deleted before it could commit"));
    assert!(store.checkpoints().unwrap().list().unwrap().is_empty());
}

#[test]
fn a_checkpoint_that_is_opened_while_it_is_replaced_is_whole_by_any_path() {
    let (store, folder) = store(8 * MIB);
    let write = || numbers(&store, 2, 3).0.checkpoint("a").unwrap();
    write();
    std::os::unix::fs::symlink("saved", folder.path().join("link")).unwrap();
    let linked = store_with(&Checkpoints::directory(folder.path().join("link")));
    std::thread::scope(|scope| {
        let writer = scope.spawn(|| (0..100).for_each(|_| write()));
        while !writer.is_finished() {
            assert_eq!(Dataset::<i64>::from_checkpoint(&linked, "a").unwrap().count().unwrap(), 6);
        }
    });
}

#[test]
fn another_process_that_cleans_up_too_eagerly_never_harms_a_committed_checkpoint() {
    if let Some(folder) = std::env::var_os(VICTIM) {
        let (checkpoints, parent) = (Checkpoints::directory(folder), std::os::unix::process::parent_id());
        while std::os::unix::process::parent_id() == parent {
            checkpoints.clean_up(Duration::ZERO).unwrap();
            std::thread::sleep(Duration::from_micros(fastrand::u64(..3000)));
        }
        return;
    }
    let (store, folder) = store(8 * MIB);
    let write = || numbers(&store, 1, 3).0.checkpoint("a");
    write().unwrap();
    let mut cleaner = Command::new(std::env::current_exe().unwrap());
    cleaner.arg("cleans_up_too_eagerly").env(VICTIM, folder.path().join("saved")).stdout(Stdio::null());
    let (mut cleaner, mut refused) = (cleaner.spawn().unwrap(), 0);
    while refused < 200 {
        refused += u32::from(write().is_err());
        assert_eq!(Dataset::<i64>::from_checkpoint(&store, "a").unwrap().count().unwrap(), 3);
        assert!(cleaner.try_wait().unwrap().is_none());
    }
    cleaner.kill().unwrap();
    cleaner.wait().unwrap();
}

#[test]
fn a_checkpoint_lets_the_blocks_of_a_non_repeatable_dataset_be_dropped() {
    let (store, _folder) = store(8 * MIB);
    let dataset = numbers(&store, 2, 3).0.non_repeatable().cache().unwrap();
    dataset.checkpoint("a").unwrap();
    store.reclaim(usize::MAX);
    assert_eq!((store.stats().blocks, dataset.count().unwrap()), (0, 6));
}
