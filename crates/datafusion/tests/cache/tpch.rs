//! The TPC-H tables as Parquet files, and the 22 queries. The benchmark uses this too.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, RecordBatchReader};
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::basic::Compression;
use datafusion::parquet::file::properties::WriterProperties;
use datafusion::physical_plan::{ExecutionPlan, collect};
use datafusion::prelude::{ParquetReadOptions, SessionContext};
use tpchgen::generators::*;
use tpchgen_arrow::*;

pub const TABLES: [&str; 8] = ["lineitem", "orders", "partsupp", "part", "customer", "supplier", "nation", "region"];

/// The specification's validation parameters.
const PARAMETERS: [&str; 22] = [
    "90",
    "15|BRASS|EUROPE",
    "BUILDING|1995-03-15",
    "1993-07-01",
    "ASIA|1994-01-01",
    "1994-01-01|0.06|24",
    "FRANCE|GERMANY",
    "BRAZIL|AMERICA|ECONOMY ANODIZED STEEL",
    "green",
    "1993-10-01",
    "GERMANY|0.0001",
    "MAIL|SHIP|1994-01-01",
    "special|requests",
    "1995-09-01",
    "1996-01-01",
    "Brand#45|MEDIUM POLISHED|49|14|23|45|19|3|36|9",
    "Brand#23|MED BOX",
    "300",
    "Brand#12|Brand#23|Brand#34|1|10|20",
    "forest|1994-01-01|CANADA",
    "SAUDI ARABIA",
    "13|31|23|29|30|18|17",
];

pub fn write_tables(folder: &Path, scale: f64) {
    let tables: [Box<dyn RecordBatchReader>; 8] = [
        Box::new(LineItemArrow::new(LineItemGenerator::new(scale, 1, 1))),
        Box::new(OrderArrow::new(OrderGenerator::new(scale, 1, 1))),
        Box::new(PartSuppArrow::new(PartSuppGenerator::new(scale, 1, 1))),
        Box::new(PartArrow::new(PartGenerator::new(scale, 1, 1))),
        Box::new(CustomerArrow::new(CustomerGenerator::new(scale, 1, 1))),
        Box::new(SupplierArrow::new(SupplierGenerator::new(scale, 1, 1))),
        Box::new(NationArrow::new(NationGenerator::new(scale, 1, 1))),
        Box::new(RegionArrow::new(RegionGenerator::new(scale, 1, 1))),
    ];
    for (name, batches) in TABLES.into_iter().zip(tables) {
        let properties = WriterProperties::builder()
            .set_compression(Compression::SNAPPY)
            .set_max_row_group_row_count(Some((scale * 500_000.0) as usize));
        let file = File::create(folder.join(format!("{name}.parquet"))).unwrap();
        let mut writer = ArrowWriter::try_new(file, batches.schema(), Some(properties.build())).unwrap();
        batches.for_each(|batch| writer.write(&batch.unwrap()).unwrap());
        writer.close().unwrap();
    }
}

pub async fn register_tables(context: &SessionContext, folder: &Path) {
    for name in TABLES {
        let path = folder.join(format!("{name}.parquet"));
        context.register_parquet(name, path.to_str().unwrap(), ParquetReadOptions::default()).await.unwrap();
    }
}

/// `inspect` is shown the plan of each statement.
pub async fn run_query_and(
    context: &SessionContext,
    number: usize,
    mut inspect: impl FnMut(&Arc<dyn ExecutionPlan>),
) -> Vec<RecordBatch> {
    let mut text = tpchgen::q_and_a::queries::query(number as i32).unwrap().replace(":s", "").replace("day (3)", "day");
    // From the last, or `:1` would match `:10`.
    for (index, value) in PARAMETERS[number - 1].split('|').enumerate().collect::<Vec<_>>().into_iter().rev() {
        text = text.replace(&format!(":{}", index + 1), value);
    }
    let text = text.lines().filter(|line| !line.starts_with("--")).collect::<Vec<_>>().join("\n");
    let mut batches = Vec::new();
    for statement in text.split(';').filter(|statement| !statement.trim().is_empty()) {
        let frame = context.sql(statement).await.unwrap_or_else(|error| panic!("Q{number}: {error}"));
        let plan = frame.create_physical_plan().await.unwrap_or_else(|error| panic!("Q{number}: {error}"));
        inspect(&plan);
        batches.extend(collect(plan, context.task_ctx()).await.unwrap_or_else(|error| panic!("Q{number}: {error}")));
    }
    batches
}
