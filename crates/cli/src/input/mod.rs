//! Files as partitions that can each be read again alone.

mod csv;
mod file;
mod format;
mod ipc;
mod json;
mod outline;
mod parquet;

pub use csv::Decimals;
pub use file::{FileInput, choose_columns, default_partitions};
pub use format::Format;

type Batches = Box<dyn Iterator<Item = Result<arrow_array::RecordBatch, arrow_schema::ArrowError>> + Send>;

/// Small, since batches are outside the budget that is being measured.
const BATCH_ROWS: usize = 1024;
