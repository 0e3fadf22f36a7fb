//! The command line. Doc comments on the subcommands and flags here are the text of `--help`.

use std::path::PathBuf;

use bytesize::ByteSize;
use clap::{Args, Parser, Subcommand, ValueEnum, value_parser};
use offheap::StorageLevel;
use serde::{Deserialize, Serialize};

#[derive(Parser)]
#[command(name = "offheap", version, about = "Tools for the offheap block store")]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Cache data at each storage level, scan it, and compare time and memory
    Levels(Box<LevelsArgs>),
    /// Describe a checkpoint, and verify every byte of it
    Inspect(InspectArgs),
    /// Measures one level for `levels`
    #[command(hide = true)]
    Worker,
}

#[derive(Args)]
pub struct InspectArgs {
    /// A checkpoint's folder or URL, or that of a target with several
    pub path: PathBuf,
    /// How many rows to show
    #[arg(long, value_name = "N", default_value_t = 5)]
    pub rows: usize,
    /// A setting for a URL, such as allow_http=true; may be repeated
    #[arg(long = "option", value_name = "KEY=VALUE", value_parser = option)]
    pub options: Vec<(String, String)>,
}

fn option(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(key, value)| (key.to_owned(), value.to_owned())).ok_or("it has no `=`")
}

#[derive(Args, Clone)]
pub struct LevelsArgs {
    /// Parquet, CSV, TSV or JSON Lines (a file or a folder), or Arrow IPC [default: generated TPC-H lineitem]
    pub file: Option<PathBuf>,
    /// The store's memory budget
    #[arg(long, value_name = "SIZE", default_value = "1GiB", value_parser = size)]
    pub memory: ByteSize,
    /// The levels to measure; OFF_HEAP_ONLY is one more
    #[arg(
        long,
        value_name = "A,B",
        value_delimiter = ',',
        default_value = "NONE,MEMORY_ONLY,MEMORY_ONLY_SER,MEMORY_AND_DISK,MEMORY_AND_DISK_SER,OFF_HEAP,DISK_ONLY,AUTO",
        value_parser = |name: &str| name.trim().parse::<StorageLevel>()
    )]
    pub levels: Vec<StorageLevel>,
    /// How many blocks to cut the input into [default: 16, or more for a large input]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=1_000_000))]
    pub partitions: Option<u32>,
    /// Timed passes after the one that fills the store
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = value_parser!(u32).range(1..))]
    pub passes: u32,
    /// Threads that share each pass [default: all cores]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=1024))]
    pub threads: Option<u32>,
    /// How rows are encoded
    #[arg(long, value_enum, default_value_t = Layout::Compact)]
    pub layout: Layout,
    /// Compression in memory (the _SER levels, AUTO) and of spill files [default: columns in memory, else none]
    #[arg(long, value_enum)]
    pub compression: Option<Compression>,
    /// The TPC-H scale factor; 1 is 6 million rows
    #[arg(long, value_name = "F", default_value_t = 0.2, conflicts_with = "file", value_parser = scale)]
    pub scale: f64,
    /// Cache only these columns, and any that --where tests
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    pub columns: Vec<String>,
    /// Also time a scan of --columns under this SQL condition [default: Q6's, on all of lineitem]
    #[arg(long = "where", value_name = "CONDITION", allow_hyphen_values = true)]
    pub condition: Option<String>,
    /// Also show each column's encoding and size
    #[arg(long)]
    pub encodings: bool,
    /// Cache only this many rows
    #[arg(long, value_name = "ROWS", value_parser = value_parser!(u64).range(1..))]
    pub sample: Option<u64>,
    /// Where spill files go [default: the system's temporary folder]
    #[arg(long, value_name = "DIR")]
    pub spill_dir: Option<PathBuf>,
    /// The most that spill files may take [default: no limit]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    pub disk_quota: Option<ByteSize>,
    /// Drop the spill files from the page cache before each pass
    #[arg(long)]
    pub cold: bool,
    /// Print one JSON object instead of the table
    #[arg(long)]
    pub json: bool,
    /// Also write a page with a chart of time and memory by level
    #[arg(long, value_name = "PAGE")]
    pub html: Option<PathBuf>,
    /// What FILE is [default: by its extension]
    #[arg(long, value_enum, requires = "file")]
    pub format: Option<Format>,
    /// The character between the fields of a CSV file, or "tab" or "^A" [default: found from the file]
    #[arg(long, value_name = "CHAR", requires = "file", value_parser = delimiter)]
    pub delimiter: Option<u8>,
    /// What stands for null in a CSV file, besides an empty field
    #[arg(long, value_name = "A,B", value_delimiter = ',', default_value = "NA,NULL")]
    pub null: Vec<String>,
    /// The line of a CSV file that names its columns [default: the first below any title]
    #[arg(long, value_name = "N", requires = "file", value_parser = value_parser!(u64).range(1..))]
    pub header_line: Option<u64>,
    /// The CSV file has no header, so its columns are _c0, _c1 and so on
    #[arg(long, requires = "file", conflicts_with = "header_line")]
    pub no_header: bool,
    /// The mark before the fraction of a CSV file's numbers [default: the one that fits]
    #[arg(long, value_enum, requires = "file")]
    pub decimals: Option<Decimals>,
    /// How a CSV file's dates are written, such as %d/%m/%Y [default: the one way that fits]
    #[arg(long, value_name = "FORMAT", requires = "file")]
    pub date_format: Option<String>,
    /// Columns of a CSV or JSON Lines file to read as text
    #[arg(long, value_name = "A,B", value_delimiter = ',', requires = "file")]
    pub text: Vec<String>,
}

#[derive(Clone, Copy, ValueEnum, Serialize, Deserialize)]
pub enum Layout {
    Compact,
    Spark,
}

#[derive(Clone, Copy, ValueEnum, Serialize, Deserialize)]
pub enum Compression {
    None,
    Lz4,
    Zstd,
    Columns,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Parquet,
    Arrow,
    Csv,
    Tsv,
    Jsonl,
}

/// The mark before a number's fraction. The other mark may group its thousands, and so may a no-break space.
#[derive(Clone, Copy, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
pub enum Decimals {
    Point,
    Comma,
}

impl From<Layout> for offheap::row::Layout {
    fn from(layout: Layout) -> Self {
        match layout {
            Layout::Compact => Self::Compact,
            Layout::Spark => Self::Spark,
        }
    }
}

impl From<Compression> for offheap::Compression {
    fn from(compression: Compression) -> Self {
        match compression {
            Compression::None => Self::None,
            Compression::Lz4 => Self::Lz4,
            Compression::Zstd => Self::Zstd,
            Compression::Columns => Self::Columns,
        }
    }
}

fn size(text: &str) -> Result<ByteSize, &'static str> {
    text.parse().map_err(|_| "expected a size such as 512MiB or 2GB")
}

fn scale(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|scale| (0.0001..=1000.0).contains(scale)).ok_or("expected a number from 0.0001 to 1000")
}

fn delimiter(text: &str) -> Result<u8, &'static str> {
    match text.as_bytes() {
        b"tab" | b"\\t" => Ok(b'\t'),
        b"^A" => Ok(1),
        &[byte] => Ok(byte),
        _ => Err("expected one ASCII character, or \"tab\""),
    }
}
