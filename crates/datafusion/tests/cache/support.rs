use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::physical_plan::{ExecutionPlan, collect};
use datafusion::prelude::*;
use offheap::{BlockManager, StorageLevel};
use offheap_datafusion::SessionContextExt;
use tempfile::TempDir;

use crate::answers::lines;

pub const MIB: usize = 1 << 20;

pub fn plain_context() -> SessionContext {
    let mut config = SessionConfig::new().with_target_partitions(4).with_batch_size(1024);
    config.options_mut().optimizer.repartition_file_min_size = 1;
    config.options_mut().execution.sort_spill_reservation_bytes = 256 << 10;
    SessionContext::new_with_config(config)
}

pub struct Rig {
    pub context: SessionContext,
    pub store: BlockManager,
    pub folder: TempDir,
    empty_bytes: usize,
}

impl Rig {
    pub fn new(budget: usize, level: StorageLevel) -> Self {
        Self::with(BlockManager::builder().memory(budget), level)
    }

    pub fn with(builder: offheap::Builder, level: StorageLevel) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let store = builder.disk(folder.path(), u64::MAX).build().unwrap();
        let context = plain_context().with_offheap_cache(&store, level).unwrap();
        Self { context, empty_bytes: store.stats().arena_bytes, store, folder }
    }

    /// Registers `t`: four files of this many rows each, at about 50 bytes a row.
    pub async fn with_table(self, rows: i64) -> Self {
        (0..4).for_each(|file| self.write_file(file, file * rows..(file + 1) * rows));
        let folder = format!("{}/t/", self.folder.path().display());
        self.context.register_parquet("t", folder, ParquetReadOptions::default()).await.unwrap();
        self
    }

    pub fn write_file(&self, number: i64, ids: std::ops::Range<i64>) {
        let names = StringArray::from_iter_values(ids.clone().map(|id| format!("the row numbered {id:08}")));
        let columns: [(_, ArrayRef); 2] =
            [("id", Arc::new(Int64Array::from_iter_values(ids))), ("name", Arc::new(names))];
        let (batch, folder) = (RecordBatch::try_from_iter(columns).unwrap(), self.folder.path().join("t"));
        fs::create_dir_all(&folder).unwrap();
        let file = fs::File::create(folder.join(format!("{number}.parquet"))).unwrap();
        let mut writer = ArrowWriter::try_new(file, batch.schema(), None).unwrap();
        writer.write(&batch).unwrap();
        writer.close().unwrap();
    }

    pub async fn sql(&self, text: &str) -> DataFrame {
        self.context.sql(text).await.unwrap()
    }

    pub async fn cached(&self, text: &str) -> DataFrame {
        self.sql(text).await.cache().await.unwrap()
    }

    /// Cancelled tasks are dropped by the runtime a moment later.
    pub async fn assert_empties(&self) {
        let held = || {
            let stats = self.store.stats();
            (stats.blocks, stats.execution_bytes, stats.disk_bytes, stats.arena_bytes - self.empty_bytes)
        };
        for _ in 0..3000 {
            if held() == (0, 0, 0, 0) && self.store.report().datasets.is_empty() {
                return self.store.check_invariants();
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        panic!("{:?}", self.store.stats());
    }
}

pub async fn rows(frame: &DataFrame) -> Vec<String> {
    lines(&frame.clone().collect().await.unwrap())
}

pub async fn failure(frame: &DataFrame) -> String {
    frame.clone().collect().await.map(|_| ()).unwrap_err().to_string()
}

/// Runs a query, and sums one of its metrics.
pub async fn metric(frame: &DataFrame, name: &str) -> usize {
    fn sum(plan: &dyn ExecutionPlan, name: &str) -> usize {
        let metrics = plan.metrics().unwrap_or_default();
        let own = metrics.iter().filter(|metric| metric.value().name() == name).map(|metric| metric.value().as_usize());
        own.chain(plan.children().into_iter().map(|child| sum(child.as_ref(), name))).sum()
    }
    let plan = frame.clone().create_physical_plan().await.unwrap();
    collect(Arc::clone(&plan), Arc::new(frame.task_ctx())).await.unwrap();
    sum(plan.as_ref(), name)
}

/// Zeroes the second half of some spill files, cuts others short and deletes the rest.
pub fn damage_spill_files(folder: &Path) -> usize {
    let mut damaged = 0;
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            damaged += damage_spill_files(&path);
        } else if path.extension().is_some_and(|extension| extension == "spill") {
            let mut bytes = fs::read(&path).unwrap();
            let half = bytes.len() / 2;
            bytes[half..].fill(0);
            fs::write(path, if damaged % 2 == 0 { &bytes } else { &bytes[..half] }).unwrap();
            damaged += 1;
        }
    }
    damaged
}
