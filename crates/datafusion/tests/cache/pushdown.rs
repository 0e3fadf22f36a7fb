use datafusion::physical_plan::{collect, displayable};
use datafusion::prelude::*;
use offheap::StorageLevel;
use offheap_datafusion::SessionContextExt;

use crate::answers::lines;
use crate::support::*;

const PACKED: StorageLevel = StorageLevel::MEMORY_AND_DISK_SER;

async fn filled() -> Rig {
    let rig = Rig::new(64 * MIB, PACKED).with_table(5000).await;
    rig.context.cache_table("t").await.unwrap();
    assert_eq!(rig.sql("select * from t").await.count().await.unwrap(), 20_000);
    rig
}

async fn plan(frame: &DataFrame) -> String {
    displayable(frame.clone().create_physical_plan().await.unwrap().as_ref()).indent(false).to_string()
}

/// Runs a query, and counts the rows that leave its scans of the cache.
async fn rows_scanned(frame: &DataFrame) -> usize {
    let analyzed = rows(&frame.clone().explain(false, true).unwrap()).await.join("\n");
    let scan = analyzed.lines().find(|line| line.contains("offheap=")).unwrap();
    let count = scan.split("output_rows=").nth(1).unwrap().split([',', ']']).next().unwrap();
    count.parse().unwrap_or(usize::MAX)
}

#[tokio::test]
async fn an_exact_filter_leaves_no_operator_and_no_column_behind() {
    let rig = filled().await;
    let frame = rig.sql("select name from t where id between 7 and 9 or id in (100, 200, 300, 400)").await;
    let shown = plan(&frame).await;
    assert!(!shown.contains("FilterExec") && shown.contains("projection=[name]"), "{shown}");
    assert_eq!((rows(&frame).await.len(), rows_scanned(&frame).await), (7, 7));

    let partly = rig.sql("select name from t where id < 10 and id % 2 = 0").await;
    assert!(plan(&partly).await.contains("FilterExec: id@0 % 2 = 0"));
    assert_eq!((rows(&partly).await.len(), rows_scanned(&partly).await), (5, 10));
}

#[tokio::test]
async fn a_limit_stops_the_scan_and_comes_before_a_filter_above_it() {
    let rig = filled().await;
    let frame = rig.sql("select name from t where id >= 4990 limit 20").await;
    assert!(rows(&frame).await.len() == 20 && rows_scanned(&frame).await <= 4 * 20);

    rig.context.register_table("sorted", rig.cached("select id from t order by id").await.into_view()).unwrap();
    for _ in 0..2 {
        assert_eq!(
            rows(&rig.sql("select * from (select id from sorted limit 10) where id > 7").await).await,
            ["8", "9"]
        );
        assert_eq!(rows(&rig.sql("select id from sorted limit 2 offset 3000").await).await, ["3000", "3001"]);
    }
}

#[tokio::test]
async fn a_joins_keys_narrow_the_scan() {
    let rig = filled().await;
    // Few keys reach the scan as a list, and many as a hash table.
    for (keys, step) in [(3, 5000), (400, 50)] {
        let table = format!("create or replace table keys as select value * {step} as k from range({keys})");
        rig.sql(&table).await.collect().await.unwrap();
        let frame = rig.sql("select name from keys join t on k = id").await;
        assert_eq!((rows(&frame).await.len(), rows_scanned(&frame).await), (keys, keys));
    }
}

#[tokio::test]
async fn a_joins_keys_change_no_answer_when_they_repeat_or_lie_above_a_limit() {
    let rig = Rig::new(8 * MIB, PACKED).with_table(5000).await;
    rig.sql("set datafusion.execution.target_partitions = 1").await;
    rig.sql("create table keys as select value * 5000 as k from range(400)").await.collect().await.unwrap();
    for (text, query) in [
        (
            "select value * 7919 % 1000000 - value % 2 * 7919 as id from range(300000)",
            "select sum(id), count(*) from keys join c on k = id",
        ),
        (
            "select id from t order by id",
            "select id from keys join (select id from c where id % 2 = 0 order by id limit 10) on k = id",
        ),
    ] {
        let mut answers = Vec::new();
        for frame in [rig.sql(text).await, rig.cached(text).await] {
            rig.context.register_table("c", frame.into_view()).unwrap();
            for _ in 0..2 {
                answers.push(rows(&rig.sql(query).await).await);
            }
            rig.context.deregister_table("c").unwrap();
        }
        assert!(answers.iter().all(|answer| *answer == answers[0]), "{answers:?}");
    }
}

#[tokio::test]
async fn a_plan_that_is_executed_twice_gives_its_answer_twice() {
    let rig = filled().await;
    let frame = rig.cached("select id + 1 as x from t").await;
    let least = frame.aggregate(vec![], vec![datafusion::functions_aggregate::min_max::min(col("x"))]).unwrap();
    let plan = least.create_physical_plan().await.unwrap();
    for _ in 0..2 {
        assert_eq!(lines(&collect(plan.clone(), rig.context.task_ctx()).await.unwrap()), ["1"]);
    }
}

#[tokio::test]
async fn the_extremes_of_a_cached_join_are_not_those_of_its_inputs() {
    let rig = filled().await;
    rig.sql("create table keys (k bigint) as values (5), (7)").await.collect().await.unwrap();
    rig.context.register_table("c", rig.cached("select id from t join keys on id = k").await.into_view()).unwrap();
    for _ in 0..2 {
        assert_eq!(rows(&rig.sql("select min(id), max(id) from c").await).await, ["5|7"]);
    }
}

#[tokio::test]
async fn the_planner_knows_the_extremes_and_the_order() {
    let rig = filled().await;
    let extremes = rig.sql("select min(id), max(id), count(name) from t").await;
    assert!(!plan(&extremes).await.contains("offheap="));
    assert_eq!(rows(&extremes).await, ["0|19999|20000"]);

    let sorted = rig.cached("select name, id from t order by id desc").await;
    let by_id = |is_ascending| sorted.clone().sort(vec![col("id").sort(is_ascending, true)]).unwrap();
    assert!(!plan(&by_id(false)).await.contains("SortExec") && plan(&by_id(true)).await.contains("SortExec"));
    assert_eq!(rows(&by_id(false).limit(0, Some(1)).unwrap()).await, ["the row numbered 00019999|19999"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn filters_mean_what_they_mean_to_datafusion_on_computed_plain_and_packed_rows() {
    let text = "select id, nullif(id % 7, 0) as n, id % 3 = 0 or nullif(id % 5 = 0, true) as b, \
        case id % 11 when 0 then 'NaN'::double when 1 then -'NaN'::double when 2 then -0.0 when 3 then null else id - 900.5 end as f, \
        arrow_cast(id, 'Float32') as r, (id / 100.0)::decimal(9, 2) as d, (id * 1e25)::decimal(38, 0) as wide, \
        arrow_cast(id, 'UInt64') + 18446744073709000000 as u, arrow_cast(id::int, 'Date32') as day, \
        arrow_cast(id, 'Timestamp(Millisecond, None)') as at, nullif(name, 'the row numbered 00000007') as s, \
        'a_' || (id % 50) as code, arrow_cast('k' || nullif(id % 4, 0), 'Dictionary(Int32, Utf8)') as word, \
        arrow_cast(name, 'Binary') as bytes from t";
    let filters = [
        "n = 3",
        "n <> 3",
        "3 < n",
        "not n > 3",
        "n is null",
        "n in (1, 2, 4, 5)",
        "n not in (1, 2, 4, 5)",
        "n in (1, 2, 4, null)",
        "n not in (1, 2, 4, null) or id = 1",
        "not (n = 1 or b)",
        "b",
        "not b",
        "b is null",
        "not (n > 2 and id % 2 = 0)",
        "n = 1 or (n = 2 and id % 2 = 0)",
        "f < -800",
        "f > 1000",
        "f = 0",
        "f <> 0",
        "not f >= 0",
        "f in (0, 1.5, 2.5, 3.5)",
        "f = 'NaN'::double",
        "r <= 17",
        "d between 1.05 and 1.07",
        "d = 1.055 or id = 1",
        "wide > 1990e25::decimal(38, 0)",
        "u > 18446744073709001990",
        "day < date '1970-02-01'",
        "at >= timestamp '1970-01-01 00:00:01.9905'",
        "s like 'the row numbered 0000000%'",
        "s not like 'the row numbered 00001%'",
        "s > 'the row numbered 00001990'",
        "code like 'a_1%'",
        r"code like 'a\_1%'",
        "code ilike 'A_1%'",
        "word = 'k1'",
        "word <> 'k1'",
        "word is null",
        "bytes < arrow_cast('the row numbered 00000010', 'Binary')",
    ];
    for level in [StorageLevel::NONE, StorageLevel::OFF_HEAP, PACKED] {
        let rig = Rig::new(64 * MIB, level).with_table(500).await;
        rig.context.register_table("cached", rig.cached(text).await.into_view()).unwrap();
        rig.sql(&format!("create table plain as {text}")).await.collect().await.unwrap();
        for filter in filters {
            let select = async |table| rows(&rig.sql(&format!("select id from {table} where {filter}")).await).await;
            let expected = select("plain").await;
            assert!((1..2000).contains(&expected.len()), "{filter} proves nothing");
            assert!(select("cached").await == expected, "{level}: {filter}");
        }
    }
}
