//! Floats that were once decimals, as integers and a power of ten. Those that were not are listed apart, as keys.

use crate::column::cursor::{Cursor, Decoded, Malformed, Put};
use crate::column::filter::Cuts;
use crate::column::ints::{Ints, write_ints};
use crate::column::simd::vectorized;
use crate::column::values::{Mask, Numbers, Stored, keep};

/// Integers below this in magnitude become doubles, and doubles round to them, by an addition of [`MAGIC`]. AVX2 has
/// no instruction for either.
const LIMIT: i64 = 1 << 51;
const MAGIC: f64 = (3 * LIMIT) as f64;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Decimals {
    pub(super) exponent: u8,
    is_f32: bool,
}

impl Decimals {
    /// `None` if the numbers are not floats, or the exponent is too large.
    pub(super) fn new(numbers: &Numbers, exponent: u8) -> Option<Self> {
        let is_f32 = matches!(numbers, Numbers::F32(_));
        (exponent <= 18 && (is_f32 || matches!(numbers, Numbers::F64(_)))).then_some(Self { exponent, is_f32 })
    }

    /// The power of ten that suits these keys of floats best, if any suits most of them.
    pub(super) fn find(numbers: &Numbers, keys: &[i64]) -> Option<Self> {
        let sample: Vec<_> = keys.iter().copied().step_by((keys.len() / 64) | 1).collect();
        let mut best: Option<(usize, Self)> = None;
        for decimals in (0..).map_while(|exponent| Self::new(numbers, exponent)) {
            let misses = sample.iter().filter(|&&key| decimals.key(decimals.digits(key)) != key).count();
            // A digit costs every value 10/3 bits, and an exception costs about its key and its position.
            let cost = usize::from(decimals.exponent) * sample.len() * 10 / 3 + misses * (8 * numbers.width() + 11);
            if misses <= sample.len() / 2 && best.is_none_or(|(least, _)| cost < least) {
                best = Some((cost, decimals));
            }
            if misses == 0 {
                break;
            }
        }
        best.map(|(_, decimals)| decimals)
    }

    #[inline(always)]
    fn power(self) -> f64 {
        10_i64.pow(self.exponent.into()) as f64
    }

    #[inline(always)]
    fn digits(self, key: i64) -> i64 {
        let value = if self.is_f32 { f32::from_key(key).into() } else { f64::from_key(key) };
        let scaled = value * self.power();
        if scaled.abs() < (LIMIT - 1) as f64 { (scaled + MAGIC).to_bits() as i64 - MAGIC.to_bits() as i64 } else { 0 }
    }

    /// Division rounds correctly, so it gives the very float that a parser makes of the decimal.
    #[inline(always)]
    fn key(self, digits: i64) -> i64 {
        let value = (f64::from_bits(MAGIC.to_bits().wrapping_add_signed(digits)) - MAGIC) / self.power();
        if self.is_f32 { (value as f32).key() } else { value.key() }
    }

    pub(super) fn write(self, keys: &[i64], out: &mut Vec<u8>) {
        let mut digits: Vec<_> = vectorized!(keys.iter().map(|&key| self.digits(key)).collect());
        let (mut positions, mut exceptions) = (Vec::new(), Vec::new());
        if vectorized!(digits.iter().zip(keys).filter(|&(&digits, &key)| self.key(digits) != key).count()) > 0 {
            let exact = |row: usize, digits: &[i64]| self.key(digits[row]) == keys[row];
            let mut stand_in = (0..keys.len()).find(|&row| exact(row, &digits)).map_or(0, |row| digits[row]);
            for row in 0..keys.len() {
                if exact(row, &digits) {
                    stand_in = digits[row];
                } else {
                    positions.push(row as i64);
                    exceptions.push(keys[row]);
                    digits[row] = stand_in;
                }
            }
        }
        write_ints(&digits, out);
        out.put_count(positions.len());
        if !positions.is_empty() {
            write_ints(&positions, out);
            write_ints(&exceptions, out);
        }
    }

    /// Replaces the contents of `keys` with those of `rows`, or with all `len` of them.
    pub(super) fn decode(
        self,
        input: &mut Cursor<'_>,
        len: usize,
        rows: Option<&[u16]>,
        keys: &mut Vec<i64>,
    ) -> Decoded<()> {
        let (digits, exceptions) = (Ints::read(input, len)?, exceptions(input, len)?);
        digits.decode(rows.filter(|_| exceptions.is_empty()), keys)?;
        vectorized!(keys.iter_mut().for_each(|digits| *digits = self.key(*digits)));
        exceptions.iter().for_each(|&(row, key)| keys[row] = key);
        if let Some(rows) = rows.filter(|_| !exceptions.is_empty()) {
            keep(keys, 0, rows);
        }
        Ok(())
    }

    /// The integers whose floats are in a set of keys.
    pub(super) fn among_digits(self, keys: &Cuts<i128>) -> Cuts<i128> {
        keys.among_codes(|&point| {
            let (mut low, mut high) = (-LIMIT, LIMIT);
            while low < high {
                let middle = (low + high) >> 1;
                if i128::from(self.key(middle)) < point { low = middle + 1 } else { high = middle }
            }
            low.into()
        })
    }

    /// Unchooses those of `len` floats that are not in a set, given as `keys` and as `digits`.
    pub(super) fn narrow(
        input: &mut Cursor<'_>,
        len: usize,
        (keys, digits): (&Cuts<i128>, &Cuts<i128>),
        rows: &mut Mask,
        scratch: &mut Vec<i64>,
    ) -> Decoded<()> {
        let before = rows.clone();
        Ints::read(input, len)?.narrow(digits, rows, scratch)?;
        exceptions(input, len)?.into_iter().for_each(|(row, key)| rows.set(row, before.has(row) && keys.has(key)));
        Ok(())
    }
}

/// Reads the rows and keys of the floats that are not decimals.
fn exceptions(input: &mut Cursor<'_>, len: usize) -> Decoded<Vec<(usize, i64)>> {
    let (count, mut rows, mut keys) = (input.count(len)?, Vec::<i64>::new(), Vec::new());
    if count > 0 {
        Ints::read(input, count)?.decode(None, &mut rows)?;
        Ints::read(input, count)?.decode(None, &mut keys)?;
    }
    let exceptions = rows.into_iter().zip(keys).map(|(row, key)| ((row as usize) < len).then_some((row as usize, key)));
    exceptions.collect::<Option<_>>().ok_or(Malformed("an exception lies outside its vector"))
}
