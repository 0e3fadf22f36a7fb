//! A faster `copy_from_slice` for strings and binary values, which are mostly short.
#![allow(unsafe_code)]

/// Copies `from` to `out`. A short value needs no call to `memcpy`, and few branches that could be mispredicted:
/// four overlapping moves of N bytes cover every length from N to 4N - 1.
#[inline(always)]
pub(crate) fn copy_bytes(out: &mut [u8], from: &[u8]) {
    assert!(out.len() == from.len());
    match from.len() {
        0 => {}
        len @ 1..4 => [0, len / 2, len - 1].into_iter().for_each(|index| out[index] = from[index]),
        // SAFETY: the lengths are equal, and from one move to four.
        4..16 => unsafe { in_four_moves::<4>(out, from) },
        // SAFETY: as above.
        16..64 => unsafe { in_four_moves::<16>(out, from) },
        _ => out.copy_from_slice(from),
    }
}

/// # Safety
/// The slices have one length, which is at least `MOVE` and less than `4 * MOVE`.
#[inline(always)]
unsafe fn in_four_moves<const MOVE: usize>(out: &mut [u8], from: &[u8]) {
    let (last, inner) = (from.len() - MOVE, (from.len() & (2 * MOVE)) / 2);
    for start in [0, inner, last - inner, last] {
        // SAFETY: `inner` is 0, or `MOVE` for a length of two moves or more. So no start is past `last`.
        unsafe { out.as_mut_ptr().add(start).copy_from_nonoverlapping(from.as_ptr().add(start), MOVE) };
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_length_is_copied_and_no_byte_beside_it() {
        let from: Vec<u8> = (1..=200).collect();
        for len in 0..200 {
            let (mut out, mut expected) = ([0; 400], [0; 400]);
            super::copy_bytes(&mut out[100..100 + len], &from[..len]);
            expected[100..100 + len].copy_from_slice(&from[..len]);
            assert_eq!(out, expected);
        }
    }
}
