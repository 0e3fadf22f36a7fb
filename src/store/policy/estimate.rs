//! What a whole block will cost, judged while it is still being computed. Room must be found for its first chunks
//! before its time and size can be measured.

use std::time::Duration;

/// With nothing else to go by, an unfinished block is taken to have this many bytes at least.
const ASSUMED_BYTES: f64 = (1 << 20) as f64;

/// The time that computing a block takes, and its size in memory.
#[derive(Clone, Copy, Default, Debug, PartialEq)]
pub(crate) struct Cost {
    pub(crate) nanos: f64,
    pub(crate) bytes: f64,
}

impl Cost {
    #[inline]
    pub(crate) fn new(time: Duration, bytes: usize) -> Self {
        Self { nanos: time.as_secs() as f64 * 1e9 + f64::from(time.subsec_nanos()), bytes: bytes as f64 }
    }

    /// The whole, from this much of it. `earlier` is what the same block cost before, and `typical` the average
    /// of its dataset.
    pub(crate) fn extrapolate(self, earlier: Option<Self>, typical: Option<Self>) -> Self {
        let bytes = earlier.or(typical).map_or(ASSUMED_BYTES, |cost| cost.bytes).max(self.bytes);
        // A producer may do all of its work before its first item, or spread it evenly.
        let (at_least, at_most) = (self.nanos, self.nanos * bytes / self.bytes.max(1.0));
        let nanos = match (earlier, typical) {
            (Some(earlier), _) => earlier.nanos,
            (None, Some(typical)) => at_most.min(typical.nanos * bytes / typical.bytes),
            (None, None) => at_most,
        };
        Self { nanos: nanos.max(at_least), bytes }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_estimate_prefers_the_blocks_own_past_and_never_falls_below_what_is_spent() {
        let cost = |nanos, bytes| Cost { nanos, bytes };
        let (so_far, typical) = (cost(100.0, 1024.0), Some(cost(300.0, 4096.0)));
        assert_eq!(so_far.extrapolate(None, None), cost(102_400.0, ASSUMED_BYTES));
        assert_eq!(so_far.extrapolate(None, typical), cost(300.0, 4096.0));
        assert_eq!(so_far.extrapolate(Some(cost(900.0, 2048.0)), typical), cost(900.0, 2048.0));
        assert_eq!(so_far.extrapolate(Some(cost(5.0, 5.0)), typical), so_far);
    }
}
