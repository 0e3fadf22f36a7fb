use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use datafusion::arrow::array::{Int64Array, RecordBatch};
use datafusion::arrow::compute::concat_batches;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::datasource::TableType;
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::logical_expr::{ColumnarValue, Volatility};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::union::UnionExec;
use datafusion::prelude::*;
use futures::{StreamExt, TryStreamExt};
use offheap::StorageLevel;
use offheap_datafusion::SessionContextExt;

use crate::answers::lines;
use crate::support::*;

const JOIN: &str = "select a.id, b.name from t a join t b on a.id = b.id";

async fn on_disk() -> Rig {
    Rig::new(4 * MIB, StorageLevel::DISK_ONLY).with_table(5000).await
}

#[tokio::test(flavor = "multi_thread")]
async fn damaged_blocks_of_repeatable_plans_are_computed_again() {
    let rig = on_disk().await;
    for text in [
        "select * from t",
        "select * from t union all select id, upper(name) from t where id % 3 = 0",
        JOIN,
        "select id % 5000 as k, count(*), min(name) from t group by k",
        "select * from t where id in (select id * 2 from t)",
    ] {
        let (frame, expected) = (rig.cached(text).await, rows(&rig.sql(text).await).await);
        assert!(rows(&frame).await == expected, "{text}");
        assert!(damage_spill_files(rig.folder.path()) > 0);
        assert!(rows(&frame).await == expected, "{text}");
        assert_eq!(metric(&frame, "computed_segments").await, 0, "{text} was not mended");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn queries_that_overlap_each_get_every_row() {
    for (level, text) in [StorageLevel::OFF_HEAP_ONLY, StorageLevel::OFF_HEAP]
        .into_iter()
        .flat_map(|level| [(level, "select * from t"), (level, JOIN)])
    {
        let rig = Rig::new(MIB / 2, level).with_table(5000).await;
        let (frame, expected) = (rig.cached(text).await, rows(&rig.sql(text).await).await);
        let both = frame.clone().union(frame.clone()).unwrap().distinct().unwrap();
        let queries = [&frame, &both, &frame, &frame].map(Clone::clone);
        for query in queries.map(|frame| tokio::spawn(async move { rows(&frame).await })) {
            assert!(query.await.unwrap() == expected, "{level} {text}");
        }
    }
}

/// Each scan has a run of its own, and has to cut its batches where the other did whenever that was ahead.
#[tokio::test(flavor = "multi_thread")]
async fn scans_of_a_cache_with_no_room_may_take_turns_to_lead() {
    let rig = Rig::new(MIB / 2, StorageLevel::NONE).with_table(1500).await;
    let expected = rows(&rig.sql("select * from t").await).await;
    for stride in [3, 7, 20] {
        let (frame, mut scans) = (rig.cached("select * from t").await, Vec::new());
        for _ in 0..2 {
            let partitions = frame.clone().execute_stream_partitioned().await.unwrap();
            scans.push((futures::stream::iter(partitions).flatten().fuse(), Vec::new()));
        }
        for turn in 1.. {
            let (scan, batches) = &mut scans[turn % 2];
            batches.extend(scan.take(turn * stride).try_collect::<Vec<_>>().await.unwrap());
            if scans.iter().all(|(scan, _)| scan.is_done()) {
                break;
            }
        }
        assert!(scans.iter().all(|(_, batches)| lines(batches) == expected));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cache_of_a_cache_survives_damage_to_both() {
    let rig = on_disk().await;
    let outer = rig.cached(JOIN).await.filter(col("id").lt(lit(9000))).unwrap().cache().await.unwrap();
    let first = rows(&outer).await;
    damage_spill_files(rig.folder.path());
    assert!(first.len() == 9000 && rows(&outer).await == first);
}

#[tokio::test(flavor = "multi_thread")]
async fn rows_that_cannot_be_repeated_are_kept_or_the_query_fails() {
    for (text, cause) in [
        ("select name, random() from t", "a volatile expression"),
        ("select * from t limit 19000", "a limit"),
        ("select name, row_number() over () from t", "a window function"),
        ("select name, sum(id / 3.0) from t group by name", "an aggregate that depends on the order of rows"),
    ] {
        let rig = Rig::new(MIB / 2, StorageLevel::OFF_HEAP).with_table(5000).await;
        let frame = rig.cached(text).await;
        assert!(rows(&frame).await == rows(&frame).await, "{text}");
        assert!(damage_spill_files(rig.folder.path()) > 0);
        let lost = failure(&frame).await;
        assert!(lost.contains("is lost") && lost.contains(cause), "{lost}");

        let rig = Rig::new(MIB / 2, StorageLevel::OFF_HEAP_ONLY).with_table(5000).await;
        let refused = failure(&rig.cached(text).await).await;
        assert!(refused.contains(&format!("must be kept whole, because its plan has {cause}")), "{refused}");
        rig.assert_empties().await;
    }
}

#[tokio::test]
async fn the_time_and_the_list_of_files_stay_as_they_first_were() {
    let rig = on_disk().await;
    let frame = rig.cached("select id, now() from t").await;
    let first = rows(&frame).await;
    rig.write_file(9, 50_000..50_010);
    assert!(damage_spill_files(rig.folder.path()) > 0);
    assert!(rows(&frame).await == first);
}

#[tokio::test]
async fn a_changed_file_never_mixes_with_old_rows() {
    for text in ["select * from t", JOIN] {
        let rig = on_disk().await;
        let frame = rig.cached(text).await;
        let first = rows(&frame).await;
        rig.write_file(1, 70_000..75_000);
        assert!(rows(&frame).await == first);
        damage_spill_files(rig.folder.path());
        let error = failure(&frame).await;
        assert!(error.contains("1.parquet") && error.contains("the file has changed since it was cached"), "{error}");
    }
}

#[tokio::test]
async fn a_file_that_changes_under_a_partly_filled_cache_is_noticed() {
    let rig = on_disk().await;
    let frame = rig.cached("select * from t").await;
    assert_eq!(rows(&frame.clone().limit(0, Some(1)).unwrap()).await.len(), 1);
    (0..4).for_each(|file| rig.write_file(file, 70_000..75_001));
    assert!(failure(&frame).await.contains("the file has changed since it was cached"));
}

#[tokio::test]
async fn a_function_that_only_claims_to_be_immutable_is_caught() {
    for text in ["select id + drift(id) from t", "select distinct id + drift(id) from t"] {
        let (rig, drift) = (on_disk().await, Arc::new(AtomicI64::new(0)));
        let read = Arc::clone(&drift);
        let function =
            Arc::new(move |_: &[ColumnarValue]| Ok(ColumnarValue::Scalar(read.load(Ordering::SeqCst).into())));
        rig.context.register_udf(create_udf(
            "drift",
            vec![DataType::Int64],
            DataType::Int64,
            Volatility::Immutable,
            function,
        ));
        let frame = rig.cached(text).await;
        rows(&frame).await;
        drift.store(1, Ordering::SeqCst);
        damage_spill_files(rig.folder.path());
        assert!(failure(&frame).await.contains("gave other rows than it first had"), "{text}");
    }
}

/// Each scan gives its own number, in each of three partitions.
#[derive(Debug, Default)]
struct Counter(AtomicI64);

#[async_trait::async_trait]
impl TableProvider for Counter {
    fn schema(&self) -> SchemaRef {
        Arc::new(Schema::new(vec![Field::new("n", DataType::Int64, false)]))
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    async fn scan(
        &self,
        _: &dyn Session,
        _: Option<&[usize]>,
        _: &[Expr],
        _: Option<usize>,
    ) -> datafusion::error::Result<Arc<dyn ExecutionPlan>> {
        let scan = self.0.fetch_add(1, Ordering::SeqCst);
        let batch = RecordBatch::try_new(self.schema(), vec![Arc::new(Int64Array::from(vec![scan]))])?;
        let source = MemorySourceConfig::try_new_exec(&[vec![batch]], self.schema(), None)?;
        UnionExec::try_new(vec![source; 3].into_iter().map(|source| source as _).collect())
    }
}

#[tokio::test]
async fn a_table_that_answers_each_scan_anew_is_run_once_even_if_it_is_built_of_known_parts() {
    let rig = Rig::new(MIB, StorageLevel::OFF_HEAP);
    let frame = rig.context.read_table(Arc::new(Counter::default())).unwrap().cache().await.unwrap();
    let rows = rows(&frame).await;
    assert!(rows.len() == 3 && rows.iter().all(|row| *row == rows[0]), "{rows:?}");
}

const SORT: &str = "select * from t order by name desc";

#[tokio::test(flavor = "multi_thread")]
async fn a_join_or_sort_larger_than_the_budget_spills_and_each_query_reads_its_files_once() {
    for (text, level) in
        [JOIN, SORT].into_iter().flat_map(|text| ["OFF_HEAP", "MEMORY_AND_DISK_SER"].map(|level| (text, level)))
    {
        let rig = Rig::new(MIB / 2, level.parse().unwrap()).with_table(25_000).await;
        let (frame, expected) = (rig.cached(text).await, rows(&rig.sql(text).await).await);
        assert!(rows(&frame).await == expected);
        // From here on, running the plan again would fail.
        std::fs::remove_dir_all(rig.folder.path().join("t")).unwrap();
        let before = rig.store.stats();
        assert!(before.disk_bytes > 0, "{text} {level}");
        assert!(rows(&frame).await == expected, "{text} {level}");
        let after = rig.store.stats();
        let reads = (after.disk_hits + after.memory_hits) - (before.disk_hits + before.memory_hits);
        assert!(
            after.disk_hits > before.disk_hits && reads == before.blocks as u64,
            "{text} {level}: {reads} {after:?}"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn damage_in_the_middle_of_a_scan_loses_and_repeats_no_row() {
    let repeated = "select a.id % 7 as k, nullif(b.id % 3, 0) as n, a.id from t a join t b on a.id = b.id";
    for (text, query) in [
        ("select * from t", "select name from c where id % 2 = 0 and id > 100"),
        (repeated, "select k, n from c"),
        (repeated, "select n from c where k < 5"),
        (SORT, "select id from c"),
    ] {
        let rig = Rig::new(MIB, StorageLevel::DISK_ONLY).with_table(20_000).await;
        rig.context.register_table("c", rig.cached(text).await.into_view()).unwrap();
        let frame = rig.sql(query).await;
        let expected = frame.clone().collect().await.unwrap();
        let mut streams = frame.execute_stream_partitioned().await.unwrap();
        let mut batches = vec![streams[0].try_next().await.unwrap().unwrap()];
        damage_spill_files(rig.folder.path());
        batches.extend(futures::stream::select_all(streams).try_collect::<Vec<_>>().await.unwrap());
        assert!(rig.store.stats().damaged_reads > 0, "{query}");
        assert!(lines(&batches) == lines(&expected), "{query}");
        let joined = |batches: &[RecordBatch]| concat_batches(&batches[0].schema(), batches).unwrap();
        assert!(text != SORT || joined(&batches) == joined(&expected), "the order has changed");
    }
}

#[tokio::test]
async fn a_cache_of_a_packed_cache_is_cut_as_it_first_was() {
    let mut rig = Rig::new(4 * MIB, StorageLevel::MEMORY_ONLY_SER).with_table(5000).await;
    // The nulls keep their bytes until they are packed.
    let text = "select id, nullif(arrow_cast(repeat('x', 200 + (id % 9 = 0)::int), 'Utf8'), repeat('x', 200)) from t";
    let inner = rig.cached(text).await;
    rig.context = rig.context.with_offheap_cache(&rig.store, StorageLevel::NONE).unwrap();
    let outer = rig.context.execute_logical_plan(inner.into_unoptimized_plan()).await.unwrap().cache().await.unwrap();
    assert!(rows(&outer).await == rows(&outer).await);
}
