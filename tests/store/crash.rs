use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Stdio;

use offheap::checkpoint::Checkpoints;
use offheap::{BlockId, BlockManager, Dataset, Origin, StorageLevel};

use crate::support::*;

/// Spill files and checkpoints share the folder, as they may in use.
fn store_in(folder: &Path) -> BlockManager {
    let builder = BlockManager::builder().memory(MIB).disk(folder, u64::MAX);
    builder.checkpoints(Checkpoints::directory(folder)).build().unwrap()
}

#[test]
fn after_a_kill_the_next_store_clears_the_leftovers_and_nothing_else() {
    if is_child() {
        let store = store_in(&std::env::temp_dir());
        for number in 0.. {
            let _ =
                store.put(BlockId::rdd(0, number), StorageLevel::DISK_ONLY, Origin::Irreplaceable, items(100)).unwrap();
            println!("wrote {number}");
        }
    }
    let folder = tempfile::tempdir().unwrap();
    let live = store_in(folder.path());
    let _ = live.put(BlockId::key("live"), StorageLevel::DISK_ONLY, Origin::Irreplaceable, items(10)).unwrap();
    Dataset::from_fn(&live, 2, |_| 0..5_i64).checkpoint("offheap-state").unwrap();
    std::fs::create_dir(folder.path().join("offheap-notes")).unwrap();
    for name in ["1.spill", "owner.lock", "offheap-notes/0.spill"] {
        std::fs::write(folder.path().join(name), "someone else's").unwrap();
    }
    let others = files_under(folder.path());

    let mut victim = child(PLAINLY, folder.path()).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(victim.stdout.take().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap() == "wrote 3"));
    drop(store_in(folder.path()));
    victim.kill().unwrap();
    victim.wait().unwrap();
    let leftovers: Vec<_> = files_under(folder.path()).into_iter().filter(|file| !others.contains(file)).collect();
    assert!(
        leftovers.iter().map(|file| file.metadata().unwrap().len()).sum::<u64>() > 400_000,
        "a store that was alive lost its files"
    );
    assert!(leftovers.iter().all(|file| file.metadata().unwrap().permissions().mode() & 0o077 == 0));

    let next = store_in(folder.path());
    assert_eq!(Dataset::<i64>::from_checkpoint(&next, "offheap-state").unwrap().count().unwrap(), 10);
    assert!(!leftovers[0].parent().unwrap().exists());
    assert!(others.iter().all(|file| file.exists()));
    assert_items(live.get(&BlockId::key("live")).unwrap().unwrap(), 10);
}
