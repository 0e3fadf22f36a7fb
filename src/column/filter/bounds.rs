//! The least and greatest value of a column, which let a filter rule out rows without reading them.

use crate::column::simd::vectorized;
use crate::column::values::{Column, Numbers, Stored, Values, with_numbers};

/// Longer strings are cut to this for a column's bounds.
const BOUND_BYTES: usize = 24;

/// What is known of a column's values in some rows without reading them.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Bounds {
    pub(crate) has_nulls: bool,
    pub(crate) extremes: Extremes,
}

/// No value is less than the first or greater than the second.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Extremes {
    AllNull,
    Keys(i64, i64),
    Bytes(Vec<u8>, Vec<u8>),
    Unknown,
}

impl Bounds {
    pub(crate) fn of(column: &Column) -> Self {
        let nulls: u32 = column.nulls.iter().map(|word| word.count_ones()).sum();
        let present = || (0..column.len).filter(|&row| !column.is_null(row));
        let extremes = match &column.values {
            _ if nulls as usize == column.len => Extremes::AllNull,
            Values::Numbers(Numbers::I128(values)) if !Numbers::fit_keys(values) => Extremes::Unknown,
            Values::Numbers(numbers) => with_numbers!(numbers, values => {
                let widen = |(least, greatest): (i64, i64), key: i64| (least.min(key), greatest.max(key));
                let (least, greatest) = match nulls {
                    0 => vectorized!(values.iter().map(|value| value.key()).fold((i64::MAX, i64::MIN), widen)),
                    _ => present().map(|row| values[row].key()).fold((i64::MAX, i64::MIN), widen),
                };
                Extremes::Keys(least, greatest)
            }),
            Values::Strings(strings) => {
                let mut values = present().map(|row| strings.get(row));
                let first = values.next().unwrap_or_default();
                let (least, greatest) = values.fold((first, first), |(least, greatest), value| {
                    // Most strings are ruled out by their first byte, without a call to compare the rest.
                    let inside = least.first() < value.first() && value.first() < greatest.first();
                    if inside { (least, greatest) } else { (least.min(value), greatest.max(value)) }
                });
                Extremes::of_strings(least, greatest)
            }
            Values::List(..) | Values::Struct(_) => Extremes::Unknown,
        };
        Self { has_nulls: nulls > 0, extremes }
    }
}

impl Extremes {
    pub(crate) fn of_strings(least: &[u8], greatest: &[u8]) -> Self {
        let above = match greatest.len() > BOUND_BYTES {
            true => Self::after_prefix(&greatest[..BOUND_BYTES]),
            false => Some(greatest.to_vec()),
        };
        above.map_or(Self::Unknown, |above| Self::Bytes(least[..least.len().min(BOUND_BYTES)].to_vec(), above))
    }

    /// The least string that is greater than every string that starts with `prefix`, if there is one.
    pub(crate) fn after_prefix(prefix: &[u8]) -> Option<Vec<u8>> {
        let last = prefix.iter().rposition(|&byte| byte < u8::MAX)?;
        Some([&prefix[..last], &[prefix[last] + 1]].concat())
    }
}
