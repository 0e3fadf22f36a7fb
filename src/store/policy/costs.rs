//! What the disk and the codec cost: as measured, or as the host states it.

use std::cell::Cell;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use crate::disk::Quota;
use crate::store::types::BlockId;

/// A meter mostly reflects this many of the latest bytes.
const WINDOW: f64 = (64 << 20) as f64;
/// Its first guess weighs as much as this many measured bytes, so that one slow first write does not rule out the disk.
const GUESS_WEIGHT: f64 = (2 << 20) as f64;
/// Beside work this brief, writing to a meter that other threads share would cost much. So one piece in some is reported.
const BRIEF: Duration = Duration::from_micros(10);
const BRIEF_SAMPLING: u32 = 16;

/// Costs for [`StorageLevel::AUTO`](crate::StorageLevel::AUTO) to use in place of those that it measures.
/// With all three stated, the same calls on one thread always give the same placements.
///
/// ```
/// use std::time::Duration;
/// use offheap::{BlockManager, Costs};
///
/// let costs = Costs::measured()
///     .recompute(|_block| Duration::from_millis(40))
///     .disk_speed(200 << 20, 500 << 20)
///     .codec_speed(600 << 20, 3 << 30);
/// let store = BlockManager::builder().memory(64 << 20).costs(costs).build()?;
/// # Ok::<(), offheap::Error>(())
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct Costs {
    #[expect(clippy::type_complexity, reason = "it is named nowhere else")]
    pub(crate) recompute: Option<Arc<dyn Fn(&BlockId) -> Duration + Send + Sync>>,
    disk: Option<[u64; 2]>,
    codec: Option<[u64; 2]>,
}

impl Costs {
    /// Nothing is stated. This is the default.
    pub fn measured() -> Self {
        Self::default()
    }

    /// States what computing each block takes. It is asked when a block is about to be filled.
    pub fn recompute(self, time: impl Fn(&BlockId) -> Duration + Send + Sync + 'static) -> Self {
        Self { recompute: Some(Arc::new(time)), ..self }
    }

    /// States how many bytes a second go to spill files, and come back from them.
    pub fn disk_speed(self, write: u64, read: u64) -> Self {
        Self { disk: Some([write, read]), ..self }
    }

    /// States how many plain bytes a second are compressed, and decompressed.
    pub fn codec_speed(self, compress: u64, decompress: u64) -> Self {
        Self { codec: Some([compress, decompress]), ..self }
    }
}

impl fmt::Debug for Costs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Costs").field("disk", &self.disk).field("codec", &self.codec).finish_non_exhaustive()
    }
}

/// What writing, reading, compressing and decompressing take now, in nanoseconds a byte.
#[derive(Clone, Copy)]
pub(crate) struct Speeds {
    pub(crate) write: f64,
    pub(crate) read: f64,
    pub(crate) pack: f64,
    pub(crate) unpack: f64,
    /// The bytes that can be written without deleting another block's file.
    pub(crate) disk_room: f64,
}

impl Speeds {
    /// Starting to write or read a block on disk takes about as long as moving this many bytes.
    pub(crate) const FILE_BYTES: usize = 8 << 10;
}

/// Moving averages of the store's own speeds.
pub(crate) struct Meters {
    pub(crate) write: Meter,
    pub(crate) read: Meter,
    pub(crate) pack: Meter,
    pub(crate) unpack: Meter,
    /// Whether the store compresses in memory at all.
    pub(crate) has_codec: bool,
    quota: Option<Arc<Quota>>,
    /// The latest write failed.
    disk_is_failing: AtomicBool,
}

impl Meters {
    pub(crate) fn new(costs: &Costs, has_codec: bool, quota: Option<Arc<Quota>>) -> Self {
        // The guesses are optimistic, since only what is tried gets measured.
        let meter = |stated: Option<[u64; 2]>, index: usize, guess: f64| Meter {
            guess: stated.map_or(guess, |speeds| 1e9 / speeds[index].max(1) as f64),
            is_stated: stated.is_some(),
            nanos: AtomicU64::default(),
            bytes: AtomicU64::default(),
        };
        Self {
            write: meter(costs.disk, 0, 0.5),
            read: meter(costs.disk, 1, 0.25),
            pack: meter(costs.codec, 0, 1.5),
            unpack: meter(costs.codec, 1, 0.3),
            has_codec,
            quota,
            disk_is_failing: AtomicBool::new(false),
        }
    }

    pub(crate) fn speeds(&self) -> Speeds {
        let quota = self.quota.as_ref().filter(|_| !self.disk_is_failing.load(Relaxed));
        Speeds {
            write: self.write.rate(),
            read: self.read.rate(),
            pack: self.pack.rate(),
            unpack: self.unpack.rate(),
            disk_room: quota.map_or(0, |quota| quota.room()) as f64,
        }
    }

    pub(crate) fn note_disk_health(&self, is_failing: bool) {
        if self.disk_is_failing.load(Relaxed) != is_failing {
            self.disk_is_failing.store(is_failing, Relaxed);
        }
    }

    /// Moves the disk's speeds back towards the optimistic guess as blocks are dropped. A disk that was slow once
    /// would otherwise never be tried again.
    pub(crate) fn age_disk_speeds(&self, dropped_bytes: f64) {
        if self.quota.is_some() {
            [&self.write, &self.read].into_iter().for_each(|meter| meter.update(dropped_bytes / 8.0, 0.0, 0.0));
        }
    }
}

/// A few brief pieces of work, picked at random, stand for all of them.
fn weight_of_brief_sample() -> f64 {
    thread_local! {
        static STATE: Cell<u32> = const { Cell::new(0) };
    }
    // A plain count would always miss one of two kinds of work that take turns.
    STATE.set(STATE.get().wrapping_add(0x9e37_79b9));
    if STATE.get() < u32::MAX / BRIEF_SAMPLING { BRIEF_SAMPLING.into() } else { 0.0 }
}

/// Threads that report at the same moment may lose a sample.
pub(crate) struct Meter {
    guess: f64,
    is_stated: bool,
    nanos: AtomicU64,
    bytes: AtomicU64,
}

impl Meter {
    /// Records work on `bytes` that ends now, and returns how long it took.
    pub(crate) fn record(&self, bytes: usize, started: Instant) -> Duration {
        let time = started.elapsed();
        let weight = if time < BRIEF { weight_of_brief_sample() } else { 1.0 };
        if !self.is_stated && weight > 0.0 {
            self.update(bytes as f64 * weight, time.as_nanos() as f64 * weight, bytes as f64 * weight);
        }
        time
    }

    fn update(&self, age: f64, nanos: f64, bytes: f64) {
        let kept = (-age / WINDOW).exp();
        for (sum, sample) in [(&self.nanos, nanos), (&self.bytes, bytes)] {
            sum.store((f64::from_bits(sum.load(Relaxed)) * kept + sample).to_bits(), Relaxed);
        }
    }

    fn rate(&self) -> f64 {
        let [nanos, bytes] = [&self.nanos, &self.bytes].map(|sum| f64::from_bits(sum.load(Relaxed)));
        (nanos + self.guess * GUESS_WEIGHT) / (bytes + GUESS_WEIGHT)
    }
}
