//! A set of values, as the points at which membership changes.

/// Values below the first point are in the set if `starts_inside`. From each point on, the opposite holds.
///
/// Every comparison, range, list and prefix is such a set, and so is any `AND`, `OR` or `NOT` of them on one column.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Cuts<T> {
    pub(crate) starts_inside: bool,
    /// Strictly ascending.
    pub(crate) points: Vec<T>,
}

impl<T: Ord> Cuts<T> {
    pub(crate) fn constant(inside: bool) -> Self {
        Self { starts_inside: inside, points: Vec::new() }
    }

    /// The values from `start` up to but not including `end`. A missing bound is no bound.
    pub(crate) fn range(start: Option<T>, end: Option<T>) -> Self {
        if start.as_ref().zip(end.as_ref()).is_some_and(|(start, end)| start >= end) {
            return Self::constant(false);
        }
        Self { starts_inside: start.is_none(), points: start.into_iter().chain(end).collect() }
    }

    /// The values that are in at least `needed` of the sets.
    pub(crate) fn in_at_least(needed: usize, sets: impl IntoIterator<Item = Self>) -> Self {
        let (mut depth, mut steps) = (0_usize, Vec::new());
        for set in sets {
            depth += usize::from(set.starts_inside);
            let enters = |index: usize| index.is_multiple_of(2) != set.starts_inside;
            steps.extend(set.points.into_iter().enumerate().map(|(index, point)| (point, enters(index))));
        }
        steps.sort_unstable();
        let mut result = Self::constant(depth >= needed);
        for (point, enters) in steps {
            let was_inside = depth >= needed;
            depth = if enters { depth + 1 } else { depth - 1 };
            if was_inside != (depth >= needed) {
                result.flip_from(point);
            }
        }
        result
    }

    /// Two changes at one point undo each other.
    fn flip_from(&mut self, point: T) {
        if self.points.pop_if(|last| *last == point).is_none() {
            self.points.push(point);
        }
    }

    /// The same set among codes that sort as the values do. `first_code` gives the first code whose value is at least
    /// its argument.
    pub(crate) fn among_codes(&self, first_code: impl Fn(&T) -> i128) -> Cuts<i128> {
        let mut codes = Cuts::constant(self.starts_inside);
        self.points.iter().for_each(|point| codes.flip_from(first_code(point)));
        codes
    }

    /// Whether the value is in the set. `reaches` tells whether it is at least a point.
    #[inline(always)]
    pub(crate) fn holds(&self, reaches: impl Fn(&T) -> bool) -> bool {
        self.starts_inside == self.points.partition_point(reaches).is_multiple_of(2)
    }

    /// Whether `least` is in the set, and the points after it up to and including `greatest`.
    #[inline]
    pub(crate) fn within(&self, least: &T, greatest: &T) -> (bool, &[T]) {
        let (before, rest) = self.points.split_at(self.points.partition_point(|point| point <= least));
        (self.starts_inside == before.len().is_multiple_of(2), &rest[..rest.partition_point(|point| point <= greatest)])
    }
}

impl Cuts<i128> {
    #[inline(always)]
    pub(crate) fn has(&self, key: impl Into<i128>) -> bool {
        let key = key.into();
        self.holds(|point| *point <= key)
    }
}

impl Cuts<Vec<u8>> {
    #[inline(always)]
    pub(crate) fn has(&self, value: &[u8]) -> bool {
        self.holds(|point| point.as_slice() <= value)
    }
}

#[cfg(all(test, not(shuttle)))]
mod tests {
    use super::Cuts;

    #[test]
    fn merged_sets_hold_the_values_that_enough_of_their_parts_hold() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let count = random.usize(..5);
            let mut bound = || (random.u8(..5) > 0).then(|| random.i128(0..8));
            let sets: Vec<_> = (0..count).map(|_| Cuts::range(bound(), bound())).collect();
            let needed = random.usize(..=count);
            let merged = Cuts::in_at_least(needed, sets.clone());
            assert!(merged.points.is_sorted_by(|left, right| left < right));
            for value in -1..9 {
                assert_eq!(merged.has(value), sets.iter().filter(|set| set.has(value)).count() >= needed);
            }
        }
    }
}
