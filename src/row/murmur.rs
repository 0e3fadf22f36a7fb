//! `UnsafeRow.hashCode()`: MurmurHash3 x86-32 with seed 42. Rows are whole words, so it has no tail.

const SEED: u32 = 42;

pub(super) fn hash(row: &[u8]) -> i32 {
    let mixed = row.as_chunks::<4>().0.iter().fold(SEED, |state, word| {
        let word = u32::from_le_bytes(*word).wrapping_mul(0xcc9e_2d51).rotate_left(15).wrapping_mul(0x1b87_3593);
        (state ^ word).rotate_left(13).wrapping_mul(5).wrapping_add(0xe654_6b64)
    });
    let mut state = mixed ^ row.len() as u32;
    state = (state ^ state >> 16).wrapping_mul(0x85eb_ca6b);
    state = (state ^ state >> 13).wrapping_mul(0xc2b2_ae35);
    (state ^ state >> 16) as i32
}
