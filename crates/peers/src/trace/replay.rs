//! Runs a trace through one cache, and counts its hits and its resident memory.

use std::fmt;
use std::time::Duration;

use anyhow::{Result, ensure};
use offheap::codec::Bytes;
use offheap::{BlockManager, Costs, StorageLevel};
use serde::{Deserialize, Serialize};

use super::Trace;
use super::peers::Peer;
use crate::MIB;
use crate::probe::{Probe, resident_data_bytes};
use crate::small::block_id;

pub const PAGE_BYTES: usize = 512;
const READS_BETWEEN_SAMPLES: u64 = 1 << 14;

/// Reads a page through a cache, which loads it on a miss, and says whether it hit.
pub type ReadPage = Box<dyn FnMut(u64) -> Result<bool>>;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Cache {
    Offheap { budget: usize },
    Peer { peer: Peer, entries: usize },
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Outcome {
    pub reads: u64,
    pub hits: u64,
    /// The most that the process was seen to have grown since before the cache was built.
    pub resident_bytes: f64,
}

impl Cache {
    pub(super) fn replay_in_new_process(self, trace: &Trace) -> Result<Outcome> {
        Probe::Replay(self).take_with_input(trace.as_bytes())
    }

    pub fn replay(self, trace: &Trace) -> Result<Outcome> {
        let before = resident_data_bytes()?;
        let mut read = match self {
            Self::Offheap { budget } => offheap(budget)?,
            Self::Peer { peer, entries } => peer.build(entries)?,
        };
        let (mut reads, mut hits, mut peak) = (0, 0, before);
        for page in trace.pages() {
            hits += u64::from(read(page)?);
            reads += 1;
            if reads % READS_BETWEEN_SAMPLES == 0 {
                peak = peak.max(resident_data_bytes()?);
            }
        }
        Ok(Outcome { reads, hits, resident_bytes: peak.max(resident_data_bytes()?) - before })
    }
}

impl Outcome {
    pub fn hit_percent(&self) -> f64 {
        100.0 * self.hits as f64 / self.reads as f64
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.2}% hits in {:.2} MiB", self.hit_percent(), self.resident_bytes / MIB as f64)
    }
}

/// Random bytes, so that compressing them gains nothing.
pub fn contents(page: u64) -> [u8; PAGE_BYTES] {
    let mut bytes = [0; PAGE_BYTES];
    fastrand::Rng::with_seed(page).fill(&mut bytes);
    bytes
}

/// Every cost is stated, so that the hits do not depend on the machine or its load.
pub fn stated_costs() -> Costs {
    Costs::measured()
        .recompute(|_| Duration::from_micros(100))
        .disk_speed(200 << 20, 500 << 20)
        .codec_speed(600 << 20, 3 << 30)
}

fn offheap(budget: usize) -> Result<ReadPage> {
    let store = BlockManager::builder().memory(budget).costs(stated_costs()).build()?;
    Ok(Box::new(move |page| {
        let (expected, mut is_hit, mut is_right) = (contents(page), true, false);
        let load = || {
            is_hit = false;
            [&expected]
        };
        let reader = store.blocks(Bytes).get_or_compute(block_id(page), StorageLevel::AUTO, load)?;
        reader.for_each(|bytes| is_right = bytes == expected)?;
        ensure!(is_right, "page {page} changed");
        Ok(is_hit)
    }))
}
