//! Strings that codes stand for: a column's distinct values, or the tokens that its values are made of.

#![allow(unsafe_code)]

use crate::column::cursor::{Cursor, Decoded, require};
use crate::column::simd::vectorized;
use crate::column::values::Strings;

use super::text::{read_strings, spend};

/// The strings, and an empty one after them for the nulls.
#[derive(Debug)]
pub(crate) struct Dictionary {
    /// The bytes go on for [`Self::PADDING`] past the last string, so that short ones are copied in one move.
    strings: Strings,
    longest: usize,
    /// Whether each string is one byte, as flags are.
    are_single_bytes: bool,
}

impl Dictionary {
    const PADDING: usize = 32;

    /// What a reader holds for `count` strings with this many bytes in all.
    pub(super) fn memory(count: usize, bytes: usize) -> usize {
        4 * (count + 2) + bytes + Self::PADDING
    }

    pub(super) fn read(input: &mut Cursor<'_>, most: usize, room: &mut usize) -> Decoded<Self> {
        let mut strings = read_strings(input, most, room)?;
        let longest = strings.longest();
        let are_single_bytes = longest == 1 && strings.bytes.len() == strings.len();
        strings.offsets.reserve_exact(1);
        strings.push(&[]);
        strings.bytes.reserve_exact(Self::PADDING);
        strings.bytes.extend([0; Self::PADDING]);
        strings.bytes.shrink_to_fit();
        Ok(Self { strings, longest, are_single_bytes })
    }

    /// How many strings it has, which is also the code of the empty one.
    pub(crate) fn len(&self) -> usize {
        self.strings.len() - 1
    }

    pub(crate) fn get(&self, code: usize) -> &[u8] {
        self.strings.get(code)
    }

    /// Appends the strings of `codes` to `bytes`, and the place where each ends to `ends`.
    pub(super) fn expand(
        &self,
        codes: &[u32],
        bytes: &mut Vec<u8>,
        ends: &mut Vec<u32>,
        room: &mut usize,
    ) -> Decoded<()> {
        let greatest = vectorized!(codes.iter().fold(0, |greatest, &code| code.max(greatest)));
        require(greatest as usize <= self.len(), "a code is not in its dictionary")?;
        let start = bytes.len();
        if self.are_single_bytes && (greatest as usize) < self.len() {
            bytes.resize(start + codes.len(), 0);
            look_up(&self.strings.bytes, codes, &mut bytes[start..]);
            vectorized!(ends.extend((0..codes.len() as u32).map(|index| (start as u32).wrapping_add(index + 1))));
            return spend(room, codes.len());
        }
        match self.longest {
            // SAFETY: the codes have just been checked, and no string is longer than the move.
            ..=8 => unsafe { self.copy_blindly::<8>(codes, bytes, ends) },
            // SAFETY: as above.
            9..=16 => unsafe { self.copy_blindly::<16>(codes, bytes, ends) },
            // SAFETY: as above.
            17..=24 => unsafe { self.copy_blindly::<24>(codes, bytes, ends) },
            // SAFETY: as above.
            25..=Self::PADDING => unsafe { self.copy_blindly::<{ Self::PADDING }>(codes, bytes, ends) },
            _ => {
                return codes.iter().try_for_each(|&code| {
                    spend(room, self.get(code as usize).len())?;
                    bytes.extend_from_slice(self.get(code as usize));
                    ends.push(bytes.len() as u32);
                    Ok(())
                });
            }
        }
        spend(room, bytes.len() - start)
    }

    /// Copies `MOVE` bytes for each string whatever its length, and lets the next one overwrite the excess.
    ///
    /// # Safety
    /// No code is greater than [`len`](Self::len). `MOVE` is at least `longest`, and at most the padding.
    #[inline(always)]
    unsafe fn copy_blindly<const MOVE: usize>(&self, mut codes: &[u32], bytes: &mut Vec<u8>, ends: &mut Vec<u32>) {
        let (offsets, source) = (self.strings.offsets.as_ptr(), self.strings.bytes.as_ptr());
        while !codes.is_empty() {
            bytes.reserve(MOVE);
            let (target, mut end) = (bytes.as_mut_ptr(), bytes.len());
            let fitting;
            (fitting, codes) = codes.split_at(codes.len().min((bytes.capacity() - end) / MOVE));
            ends.reserve(fitting.len());
            for (&code, slot) in fitting.iter().zip(ends.spare_capacity_mut()) {
                // SAFETY: the code and the one after it have offsets, and the padding follows the last of those. The
                // target has spare room for a move for each of the codes, and none advances by more than a move.
                unsafe {
                    let (from, to) = (*offsets.add(code as usize), *offsets.add(code as usize + 1));
                    target.add(end).copy_from_nonoverlapping(source.add(from as usize), MOVE);
                    end += (to - from) as usize;
                }
                slot.write(end as u32);
            }
            // SAFETY: the loop has written the bytes up to `end`, and a slot for each code.
            unsafe {
                bytes.set_len(end);
                ends.set_len(ends.len() + fitting.len());
            }
        }
    }
}

/// On its own, so that the loop has the registers to itself.
#[inline(never)]
fn look_up(table: &[u8], codes: &[u32], out: &mut [u8]) {
    out.iter_mut().zip(codes).for_each(|(byte, &code)| *byte = table[code as usize]);
}
