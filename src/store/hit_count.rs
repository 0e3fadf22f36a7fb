//! A count that many threads raise without sharing a cache line, and mostly without a locked instruction.

use std::sync::atomic::{AtomicU64, Ordering};

/// One for each bit of [`TAKEN`].
const OWNED_STRIPES: usize = 64;
/// For the threads that find none free, and those that are ending.
const SHARED_STRIPES: usize = 16;

static TAKEN: AtomicU64 = AtomicU64::new(0);

/// A thread's stripe, which is the same in every count.
struct Seat(usize);

thread_local! {
    static SEAT: Seat = Seat::take();
}

impl Seat {
    fn take() -> Self {
        static LATECOMERS: AtomicU64 = AtomicU64::new(0);
        let with_lowest_free = |taken: u64| taken.checked_add(1).map(|carried| taken | carried);
        Self(match TAKEN.fetch_update(Ordering::Acquire, Ordering::Relaxed, with_lowest_free) {
            Ok(taken) => taken.trailing_ones() as usize,
            Err(_) => OWNED_STRIPES + LATECOMERS.fetch_add(1, Ordering::Relaxed) as usize % SHARED_STRIPES,
        })
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        if self.0 < OWNED_STRIPES {
            TAKEN.fetch_and(!(1 << self.0), Ordering::Release);
        }
    }
}

pub(super) struct HitCount([Stripe; OWNED_STRIPES + SHARED_STRIPES]);

#[derive(Default)]
#[repr(align(128))]
struct Stripe(AtomicU64);

impl Default for HitCount {
    fn default() -> Self {
        Self(std::array::from_fn(|_| Stripe::default()))
    }
}

impl HitCount {
    #[inline]
    pub(super) fn add_one(&self) {
        let seat = SEAT.try_with(|seat| seat.0).unwrap_or(OWNED_STRIPES);
        let count = &self.0[seat].0;
        if seat < OWNED_STRIPES {
            count.store(count.load(Ordering::Relaxed) + 1, Ordering::Relaxed);
        } else {
            count.fetch_add(1, Ordering::Relaxed);
        }
    }

    pub(super) fn total(&self) -> u64 {
        self.0.iter().map(|stripe| stripe.0.load(Ordering::Relaxed)).sum()
    }
}
