//! Reads input files as partitions that can each be read again on their own. Each format first makes an *outline*
//! of a file: its schema, and the *marks* at which reading can start.

mod columns;
mod csv;
mod digits;
mod file;
mod format;
mod gzip;
mod hive;
mod ipc;
mod json;
mod outline;
mod parquet;
mod parts;

pub use columns::choose_columns;
pub use file::{FileInput, default_partitions};

type Batches = Box<dyn Iterator<Item = Result<arrow_array::RecordBatch, arrow_schema::ArrowError>> + Send>;

/// Small, since batches are outside the budget that is being measured.
const BATCH_ROWS: usize = 1024;
