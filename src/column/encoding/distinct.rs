//! Finding a column's distinct values, for a dictionary.

use std::hash::Hash;

use foldhash::HashMap;

use crate::column::values::{Column, Strings};

/// One more code than this must fit 16 bits: a reader gives null strings a code of their own.
pub(super) const MAX_ENTRIES: usize = 1 << 15;
/// After this many values, their repeats tell roughly how many distinct ones there are in all.
const PROBE: usize = 1024;

/// The distinct values in order, and each row's position among them. `None` if there are more than `most`, or seem to
/// be. Two rows have the same `key` exactly if they have the same `value`. A null row repeats the code before it,
/// which keeps runs whole.
#[inline(always)]
pub(super) fn distinct<K: Eq + Hash, T: Ord>(
    column: &Column,
    most: usize,
    key: impl Fn(usize) -> K,
    value: impl Fn(usize) -> T,
) -> Option<(Vec<T>, Vec<u16>)> {
    let (mut found, mut entries, mut codes) = (HashMap::<K, u16>::default(), Vec::new(), vec![0; column.len]);
    let (mut code, mut seen) = (0, 0);
    for (row, slot) in codes.iter_mut().enumerate() {
        if !column.is_null(row) {
            if let Some(&known) = found.get(&key(row)) {
                code = known;
            } else if entries.len() < most.min(MAX_ENTRIES) {
                code = entries.len() as u16;
                found.insert(key(row), code);
                entries.push((value(row), code));
            } else {
                return None;
            }
            seen += 1;
            // Among n draws from d equally likely values, about n * n / 2d repeat an earlier one.
            if seen == PROBE && PROBE * PROBE / (2 * (seen - entries.len()) + 1) > 3 * most {
                return None;
            }
        }
        *slot = code;
    }
    entries.sort_unstable();
    let mut sorted_code = vec![0; entries.len().max(1)];
    entries.iter().enumerate().for_each(|(position, &(_, code))| sorted_code[usize::from(code)] = position as u16);
    codes.iter_mut().for_each(|code| *code = sorted_code[usize::from(*code)]);
    (!entries.is_empty()).then(|| (entries.into_iter().map(|(value, _)| value).collect(), codes))
}

/// The same for strings. Short ones are hashed and compared as integers, with no branch on their lengths.
pub(super) fn distinct_strings<'a>(
    column: &Column,
    strings: &'a Strings,
    most: usize,
) -> Option<(Vec<&'a [u8]>, Vec<u16>)> {
    let value = |row| strings.get(row);
    match strings.longest() {
        ..8 => distinct(column, most, |row| words::<1>(strings, row)[0], value),
        8..24 => distinct(column, most, |row| <(u64, u64, u64)>::from(words::<3>(strings, row)), value),
        _ => distinct(column, most, value, value),
    }
}

/// A string that is shorter than `WORDS` words, padded with zeros, with its length in the last byte.
#[inline(always)]
fn words<const WORDS: usize>(strings: &Strings, row: usize) -> [u64; WORDS] {
    const ONES_THEN_ZEROS: [[u8; 24]; 2] = [[u8::MAX; 24], [0; 24]];
    let (start, len) = (strings.offsets[row] as usize, (strings.offsets[row + 1] - strings.offsets[row]) as usize);
    let mut words = [0; WORDS];
    if let Some(bytes) = strings.bytes.get(start..start + 8 * WORDS) {
        let mask = &ONES_THEN_ZEROS.as_flattened()[24 - len..][..8 * WORDS];
        for ((word, bytes), mask) in words.iter_mut().zip(bytes.as_chunks().0).zip(mask.as_chunks().0) {
            *word = u64::from_ne_bytes(*bytes) & u64::from_ne_bytes(*mask);
        }
    } else {
        let mut last = [0; WORDS];
        bytemuck::cast_slice_mut::<u64, u8>(&mut last)[..len].copy_from_slice(strings.get(row));
        words = last;
    }
    words[WORDS - 1] |= ((len as u64) << 56).to_le();
    words
}
