use fastrand::Rng;

use crate::column::cursor::Cursor;
use crate::column::filter::Cuts;
use crate::column::simd::PORTABLE;
use crate::column::values::{Mask, VECTOR};

use super::{Ints, write_ints};

fn values(random: &mut Rng) -> Vec<i64> {
    let len = if random.bool() { VECTOR } else { random.usize(1..=VECTOR) >> random.u32(..8) };
    let any = |random: &mut Rng| random.i64(..) >> random.u32(..64);
    let (base, step, shift) = (any(random), if random.bool() { 1 } else { any(random) }, random.u32(..=64));
    let (climbs, repeats, strays) = (random.u8(..3) == 0, random.choice([0, 0, 200, 250]).unwrap(), random.u8(..3) * 4);
    let mut last = base;
    let next = |_| {
        if random.u8(..) >= repeats {
            let code = random.u64(..).unbounded_shr(shift) as i64;
            last = if climbs { last } else { base }.wrapping_add(code.wrapping_mul(step));
        }
        if random.u8(..) < strays { [any(random), i64::MIN, i64::MAX][random.usize(..3)] } else { last }
    };
    (0..len).map(next).collect()
}

fn written(values: &[i64]) -> Vec<u8> {
    let mut bytes = Vec::new();
    write_ints(values, &mut bytes);
    bytes
}

#[test]
fn the_vector_and_the_portable_code_write_the_same_bytes_and_read_the_values_back() {
    let mut random = Rng::with_seed(1);
    for _ in 0..if cfg!(miri) { 5 } else { 1500 } {
        let values = values(&mut random);
        let bytes = written(&values);
        let point = |random: &mut Rng| i128::from(random.choice(&values).copied().unwrap_or(0)) + random.i128(-1..=1);
        let ranges = (0..random.choice([1, 1, 3, 40]).unwrap())
            .map(|_| Cuts::range(Some(point(&mut random)), Some(point(&mut random))));
        let mut set = Cuts::in_at_least(1, ranges);
        set.starts_inside = random.bool();
        let (mut rows, share) = (Mask::first(values.len()), random.u8(..));
        rows.retain(|_| random.u8(..) < share);
        for portable in [true, false] {
            PORTABLE.set(portable);
            assert_eq!(written(&values), bytes);
            let (mut input, mut out) = (Cursor(&bytes), vec![7_i64; 9]);
            let ints = Ints::read(&mut input, values.len()).unwrap();
            assert!(input.0.is_empty());
            ints.decode(None, &mut out).unwrap();
            assert_eq!(out, values);
            ints.decode(Some(rows.list(values.len(), &mut Vec::new())), &mut out).unwrap();
            assert!(out.iter().eq(values.iter().enumerate().filter(|(row, _)| rows.has(*row)).map(|(_, value)| value)));
            let mut chosen = rows.clone();
            ints.narrow(&set, &mut chosen, &mut out).unwrap();
            assert!(
                values.iter().enumerate().all(|(row, &value)| chosen.has(row) == (rows.has(row) && set.has(value)))
            );
        }
    }
}

#[test]
fn each_pattern_takes_about_the_bits_that_it_needs() {
    let mut random = Rng::with_seed(2);
    let mut bits = |value: &dyn Fn(i64, &mut Rng) -> i64| {
        let values: Vec<_> = (0..VECTOR as i64).map(|row| value(row, &mut random)).collect();
        written(&values).len() as f64 * 8.0 / VECTOR as f64
    };
    assert!(bits(&|_, _| 1 << 40) < 0.1);
    assert!(bits(&|row, _| 1000 * row) < 0.1);
    assert!(bits(&|row, _| (row / 256).pow(9)) < 0.3);
    assert!(bits(&|_, random| 3600 * random.i64(..).rem_euclid(16)) < 4.1);
    assert!(bits(&|row, random| if row % 100 == 1 { random.i64(..) >> 24 } else { random.i64(0..16) }) < 5.0);
    assert!(bits(&|_, random| random.i64(..)) < 64.1);
}
