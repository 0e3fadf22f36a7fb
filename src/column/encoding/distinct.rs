//! Finding a column's distinct values, for a dictionary.

use std::hash::Hash;

use foldhash::HashMap;

use crate::column::values::Column;

/// One more code than this must fit 16 bits: a reader gives null strings a code of their own.
pub(super) const MAX_ENTRIES: usize = 1 << 15;
/// After this many values, their repeats tell roughly how many distinct ones there are in all.
const PROBE: usize = 1024;

/// The distinct values in order, and each row's position among them. `None` if there are more than `most`, or seem to
/// be. A null row repeats the code before it, which keeps runs whole.
#[inline(always)]
pub(super) fn distinct<T: Copy + Ord + Hash>(
    column: &Column,
    most: usize,
    value: impl Fn(usize) -> T,
) -> Option<(Vec<T>, Vec<u16>)> {
    let (mut found, mut codes) = (HashMap::<T, u16>::default(), Vec::with_capacity(column.len));
    let (mut code, mut seen) = (0, 0);
    for row in 0..column.len {
        if !column.is_null(row) {
            let next = found.len();
            code = *found.entry(value(row)).or_insert(next as u16);
            seen += 1;
            // Among n draws from d equally likely values, about n * n / 2d repeat an earlier one.
            let repeats = seen - found.len();
            if found.len() > most.min(MAX_ENTRIES) || seen == PROBE && PROBE * PROBE / (2 * repeats + 1) > 3 * most {
                return None;
            }
        }
        codes.push(code);
    }
    let mut entries: Vec<_> = found.into_iter().collect();
    entries.sort_unstable();
    let mut sorted_code = vec![0; entries.len().max(1)];
    entries.iter().enumerate().for_each(|(position, &(_, code))| sorted_code[usize::from(code)] = position as u16);
    codes.iter_mut().for_each(|code| *code = sorted_code[usize::from(*code)]);
    (!entries.is_empty()).then(|| (entries.into_iter().map(|(value, _)| value).collect(), codes))
}
