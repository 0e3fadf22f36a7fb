use std::path::{Path, PathBuf};

use offheap::StorageLevel;
use offheap_datafusion::SessionContextExt;
use tokio::sync::OnceCell;

use crate::answers::lines;
use crate::support::*;
use crate::tpch::{TABLES, register_tables, run_query_and, write_tables};

struct Reference {
    folder: PathBuf,
    answers: Vec<Vec<String>>,
    cached_bytes: usize,
}

async fn reference() -> &'static Reference {
    static REFERENCE: OnceCell<Reference> = OnceCell::const_new();
    let make = async || {
        let (folder, context) = (Path::new(env!("CARGO_TARGET_TMPDIR")).join("tpch"), plain_context());
        std::fs::create_dir_all(&folder).unwrap();
        write_tables(&folder, 0.01);
        register_tables(&context, &folder).await;
        let mut answers = Vec::new();
        for number in 1..=22 {
            answers.push(lines(&run_query_and(&context, number, |_| ()).await));
            assert!(!answers[number - 1].is_empty(), "Q{number} would prove nothing");
        }
        let roomy = cached_tables(&folder, 256 * MIB, StorageLevel::OFF_HEAP_ONLY).await;
        for table in TABLES {
            roomy.context.table(table).await.unwrap().count().await.unwrap();
        }
        Reference { folder, answers, cached_bytes: roomy.store.stats().used_bytes }
    };
    REFERENCE.get_or_init(make).await
}

async fn cached_tables(folder: &Path, budget: usize, level: StorageLevel) -> Rig {
    let rig = Rig::new(budget, level);
    register_tables(&rig.context, folder).await;
    for table in TABLES {
        rig.context.cache_table(table).await.unwrap();
    }
    rig
}

async fn with_a_fifth(level: StorageLevel) -> Rig {
    let reference = reference().await;
    cached_tables(&reference.folder, reference.cached_bytes / 5, level).await
}

async fn assert_answers(rig: &Rig, mut before_each: impl FnMut()) {
    for (index, answer) in reference().await.answers.iter().enumerate() {
        before_each();
        assert_eq!(&lines(&run_query_and(&rig.context, index + 1, |_| ()).await), answer, "Q{}", index + 1);
        let stats = rig.store.stats();
        assert!(stats.used_bytes <= stats.budget_bytes);
    }
    for table in TABLES {
        assert!(rig.context.uncache_table(table).await.unwrap());
    }
    rig.assert_empties().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn tpch_with_room_for_everything() {
    let rig = cached_tables(&reference().await.folder, 256 * MIB, StorageLevel::OFF_HEAP).await;
    assert_answers(&rig, || ()).await;
    let stats = rig.store.stats();
    assert!(stats.memory_hits > 0 && stats.evictions == 0, "{stats:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn tpch_packed_takes_under_a_quarter_of_the_room() {
    let reference = reference().await;
    let rig = cached_tables(&reference.folder, 256 * MIB, StorageLevel::MEMORY_AND_DISK_SER).await;
    let mut most_bytes = 0;
    assert_answers(&rig, || {
        most_bytes = most_bytes.max(rig.store.report().datasets.iter().map(|table| table.serialized_bytes).sum())
    })
    .await;
    assert!((1..reference.cached_bytes / 4).contains(&most_bytes), "{most_bytes} of {}", reference.cached_bytes);
}

#[tokio::test(flavor = "multi_thread")]
async fn tpch_packed_with_spill_files_damaged_before_each_query() {
    let reference = reference().await;
    let rig = cached_tables(&reference.folder, reference.cached_bytes / 8, StorageLevel::MEMORY_AND_DISK_SER).await;
    assert_answers(&rig, || _ = damage_spill_files(rig.folder.path())).await;
    assert!(rig.store.stats().damaged_reads > 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn tpch_with_a_fifth_of_the_room_and_a_disk() {
    let rig = with_a_fifth(StorageLevel::OFF_HEAP).await;
    assert_answers(&rig, || ()).await;
    assert!(rig.store.stats().disk_hits > 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn tpch_with_a_fifth_of_the_room_and_no_disk() {
    let rig = with_a_fifth(StorageLevel::OFF_HEAP_ONLY).await;
    assert_answers(&rig, || ()).await;
    let stats = rig.store.stats();
    assert!(stats.misses > 0 && stats.evictions > 0 && stats.spills == 0, "{stats:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn tpch_with_spill_files_damaged_before_each_query() {
    let rig = with_a_fifth(StorageLevel::OFF_HEAP).await;
    assert_answers(&rig, || _ = damage_spill_files(rig.folder.path())).await;
    assert!(rig.store.stats().damaged_reads > 22);
}
