//! What `levels` and its workers say to each other, one JSON value a line.

use std::ffi::OsString;

use offheap::{BlockManager, Builder};
use serde::{Deserialize, Serialize};

use crate::args::{Compression, Layout};
use crate::input::FileInput;
use crate::lineitem::Lineitem;
use crate::selective::Selective;

/// Everything about a measurement but its level.
#[derive(Serialize, Deserialize)]
pub struct Job {
    pub input: Input,
    pub selective: Option<Selective>,
    pub memory: u64,
    /// Not a `PathBuf`, which JSON holds only if it is UTF-8.
    pub spill_dir: OsString,
    pub disk_quota: Option<u64>,
    pub compression: Option<Compression>,
    pub layout: Layout,
    pub passes: u32,
    pub threads: usize,
    pub is_cold: bool,
}

#[derive(Serialize, Deserialize)]
pub enum Input {
    Lineitem(Lineitem),
    File(FileInput),
}

#[derive(Serialize, Deserialize)]
pub enum Message {
    Progress {
        done: u64,
        total: u64,
    },
    Measured {
        figures: Figures,
        rows: u64,
        nulls: Vec<u64>,
        packed: Vec<PackedColumn>,
    },
    /// This level failed, but others may succeed.
    LevelFailed(String),
    /// No level can succeed.
    InputFailed(String),
}

/// One level's fields in the `--json` output.
#[derive(Default, Serialize, Deserialize)]
pub struct Figures {
    pub fill_seconds: f64,
    pub scan_seconds: f64,
    pub selective_seconds: Option<f64>,
    pub selected_rows: Option<u64>,
    pub bytes_per_row: Option<f64>,
    pub memory_bytes: u64,
    pub disk_bytes: u64,
    pub fraction_cached: f64,
    pub hits: u64,
    pub recomputes: u64,
    pub peak_rss_bytes: Option<u64>,
    pub digest: String,
}

#[derive(Serialize, Deserialize)]
pub struct PackedColumn {
    pub encoding: String,
    pub rows: u64,
    pub bytes: u64,
}

impl PackedColumn {
    pub fn bytes_per_row(&self) -> f64 {
        self.bytes as f64 / self.rows as f64
    }
}

impl Job {
    pub fn store(&self, with_disk: bool) -> Builder {
        let mut store = BlockManager::builder().memory(self.memory as usize);
        if with_disk {
            store = store.disk(&self.spill_dir, self.disk_quota.unwrap_or(u64::MAX));
        }
        match self.compression {
            Some(compression) => store.memory_compression(compression.into()).disk_compression(compression.into()),
            None => store,
        }
    }
}

impl Input {
    pub fn partitions(&self) -> u32 {
        match self {
            Self::Lineitem(lineitem) => lineitem.partitions,
            Self::File(file) => file.partitions(),
        }
    }

    pub fn schema(&self) -> anyhow::Result<offheap::row::Schema> {
        match self {
            Self::Lineitem(lineitem) => lineitem.schema(),
            Self::File(file) => Ok(file.converter()?.schema().clone()),
        }
    }
}
