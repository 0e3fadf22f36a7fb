//! The 22 TPC-H queries on Parquet files, on `MemTable`s and on this cache. The arguments are the scale and the rounds.

#[path = "../../tests/cache/answers.rs"]
mod answers;
mod mem_table;
#[path = "../../tests/cache/tpch.rs"]
mod tpch;

use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::prelude::SessionContext;
use offheap::{BlockManager, StorageLevel};
use offheap_datafusion::SessionContextExt;

use mem_table::InformedMemTable;

const QUERIES: usize = 22;
const CASES: usize = 6;

struct Case {
    name: &'static str,
    context: SessionContext,
    fill_seconds: f64,
    /// By query, and then by round.
    seconds: [Vec<f64>; QUERIES],
}

impl Case {
    async fn filled(name: &'static str, context: SessionContext, started: Instant) -> Self {
        for table in tpch::TABLES {
            context.table(table).await.unwrap().count().await.unwrap();
        }
        Self { name, context, fill_seconds: started.elapsed().as_secs_f64(), seconds: Default::default() }
    }

    /// `settings` are turned on.
    async fn parquet(name: &'static str, folder: &Path, settings: &[&str]) -> Self {
        Self::filled(name, on_files(folder, settings).await, Instant::now()).await
    }

    /// Also gives the bytes of its tables.
    async fn mem_table(folder: &Path, cached: &SessionContext) -> (Self, usize) {
        let (context, started, mut bytes) = (on_files(folder, &[]).await, Instant::now(), 0);
        for name in tpch::TABLES {
            let frame = context.table(name).await.unwrap();
            let table = InformedMemTable::load(frame, cached.table_provider(name).await.unwrap()).await;
            bytes += table.bytes;
            context.deregister_table(name).unwrap();
            context.register_table(name, Arc::new(table)).unwrap();
        }
        (Self::filled("MemTable", context, started).await, bytes)
    }

    async fn offheap(name: &'static str, folder: &Path, store: &BlockManager) -> Self {
        let context = on_files(folder, &[]).await.with_offheap_cache(store, StorageLevel::MEMORY_AND_DISK_SER).unwrap();
        let started = Instant::now();
        for table in tpch::TABLES {
            context.cache_table(table).await.unwrap();
        }
        Self::filled(name, context, started).await
    }

    fn median(&self, query: usize) -> f64 {
        let mut seconds = self.seconds[query].clone();
        seconds.sort_by(f64::total_cmp);
        seconds[seconds.len() / 2]
    }

    fn total(&self) -> f64 {
        (0..QUERIES).map(|query| self.median(query)).sum()
    }
}

async fn on_files(folder: &Path, settings: &[&str]) -> SessionContext {
    let mut config = datafusion::prelude::SessionConfig::new();
    settings.iter().for_each(|name| config.options_mut().set(name, "true").unwrap());
    let context = SessionContext::new_with_config(config);
    tpch::register_tables(&context, folder).await;
    context
}

/// Each join's kind, mode and keys, in the order of the plan.
fn joins(plan: &Arc<dyn ExecutionPlan>) -> Vec<String> {
    let own = plan.downcast_ref::<HashJoinExec>().map(|join| {
        let name = |key: &dyn ToString| key.to_string().split('@').next().unwrap().to_owned();
        let keys: Vec<_> = join.on().iter().map(|(build, probe)| (name(build), name(probe))).collect();
        format!("{} {:?} {keys:?}", join.join_type(), join.partition_mode())
    });
    own.into_iter().chain(plan.children().into_iter().flat_map(joins)).collect()
}

#[tokio::main]
async fn main() {
    let mut numbers = std::env::args().skip(1).filter_map(|argument| argument.parse::<f64>().ok());
    let (scale, rounds) = (numbers.next().unwrap_or(1.0), numbers.next().map_or(5, |rounds| rounds as usize));
    let temporary = tempfile::tempdir().unwrap();
    let folder = temporary.path();
    tpch::write_tables(folder, scale);

    let store = |budget: usize| BlockManager::builder().memory(budget).disk(folder, u64::MAX).build().unwrap();
    let roomy = store((scale * 4e9) as usize);
    let with_room = Case::offheap("offheap", folder, &roomy).await;
    let our_bytes = roomy.stats().used_bytes;
    let (mem_table, their_bytes) = Case::mem_table(folder, &with_room.context).await;
    let with_a_tenth = Case::offheap("a tenth", folder, &store(their_bytes / 10)).await;
    // This one shows how much of the result is owed to the joins' dynamic filters.
    let without_dynamic = Case::offheap("no dyn.", folder, &store((scale * 4e9) as usize)).await;
    without_dynamic.context.sql("SET datafusion.optimizer.enable_dynamic_filter_pushdown = false").await.unwrap();
    let pushdown = ["datafusion.execution.parquet.pushdown_filters", "datafusion.execution.parquet.reorder_filters"];
    let (plain, pushed) =
        (Case::parquet("Parquet", folder, &[]).await, Case::parquet("pushdown", folder, &pushdown).await);
    let mut cases: [Case; CASES] = [plain, pushed, mem_table, with_room, with_a_tenth, without_dynamic];

    // The cases take turns, so that a slow spell of the machine falls on all of them.
    for round in 0..rounds {
        for query in 0..QUERIES {
            let (mut expected, mut all_joins) = (None, [const { Vec::new() }; CASES]);
            for turn in (0..CASES).map(|turn| (turn + round) % CASES) {
                let (case, started) = (&mut cases[turn], Instant::now());
                let batches =
                    tpch::run_query_and(&case.context, query + 1, |plan| all_joins[turn].extend(joins(plan))).await;
                case.seconds[query].push(started.elapsed().as_secs_f64());
                let answer = answers::lines(&batches);
                assert!(*expected.get_or_insert_with(|| answer.clone()) == answer, "Q{} on {}", query + 1, case.name);
            }
            assert_eq!(all_joins[2], all_joins[3], "Q{} has other joins on MemTable than on offheap", query + 1);
        }
    }

    let [plain, pushed, mem_table, with_room, with_a_tenth, _] = &cases;
    let print_row = |label: &str, seconds: &dyn Fn(&Case) -> f64| {
        let cells: String = cases.iter().map(|case| format!("{:>10.0}", seconds(case) * 1e3)).collect();
        println!("{label:<6}{cells}{:>12.2}", seconds(with_room) / seconds(mem_table));
    };
    println!("TPC-H at scale {scale}; medians of {rounds} runs");
    println!("ms    {}  / MemTable", cases.iter().map(|case| format!("{:>10}", case.name)).collect::<String>());
    print_row("fill", &|case| case.fill_seconds);
    (0..QUERIES).for_each(|query| print_row(&format!("Q{}", query + 1), &|case| case.median(query)));
    print_row("all", &Case::total);
    let (ours, theirs) = (our_bytes as f64 / 1e6, their_bytes as f64 / 1e6);
    println!("{ours:.0} MB against MemTable's {theirs:.0}: {:.1} times smaller (aim: 6)", theirs / ours);
    let worst = (0..QUERIES).map(|query| with_room.median(query) / mem_table.median(query)).fold(0.0, f64::max);
    println!(
        "time over MemTable's: {:.2} in sum (aim: 1), {worst:.2} at most (aim: 1.3)",
        with_room.total() / mem_table.total()
    );
    let speed = plain.total().min(pushed.total()) / with_a_tenth.total();
    println!("with a tenth of MemTable's memory: {speed:.2} times as fast as the faster Parquet (aim: 1.25)");
}
