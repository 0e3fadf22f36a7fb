//! Reading vectors: decoding the rows that are wanted, and testing rows without decoding them.
//!
//! Nothing here trusts the bytes. Forged ones give an error or some other values of the column's type.

use crate::column::cursor::{Cursor, Decoded, Malformed, require};
use crate::column::filter::{Cuts, Passing, Test};
use crate::column::ints::Ints;
use crate::column::simd::vectorized;
use crate::column::values::{Column, Mask, Numbers, Values, vectors};

use super::decimals::Decimals;
use super::table::Encoding;
use super::text::{push_ends, read_lengths, read_text, spend};

/// One vector of a page.
#[derive(Clone, Copy)]
pub(crate) struct Vector<'a> {
    pub(crate) encoding: &'a Encoding,
    /// They may go on past the vector's end.
    pub(crate) bytes: &'a [u8],
    pub(crate) len: usize,
}

#[derive(Default)]
pub(crate) struct Decoder {
    scratch: Vec<i64>,
    /// How many more bytes of values the page may give.
    pub(crate) room: usize,
}

impl Decoder {
    /// Appends the values of `rows` to `out`, or all of them.
    pub(crate) fn decode(&mut self, vector: Vector<'_>, rows: Option<&Mask>, out: &mut Column) -> Decoded<()> {
        self.append(vector.encoding, &mut Cursor(vector.bytes), vector.len, rows, out)
    }

    /// The same for a vector of dictionary codes, which `out` takes as they are.
    pub(crate) fn decode_codes(&mut self, vector: Vector<'_>, rows: Option<&Mask>, out: &mut Column) -> Decoded<()> {
        self.decode(Vector { encoding: &Encoding::Ints, ..vector }, rows, out)
    }

    fn nulls(&mut self, input: &mut Cursor<'_>, len: usize) -> Decoded<Option<Mask>> {
        let flags = Ints::read(input, len)?;
        if flags.is_all_zero() {
            return Ok(None);
        }
        let mut nulls = flags.choose(&Cuts::range(Some(1), None), &mut self.scratch)?;
        nulls.merge(&Mask::first(len), |nulls, inside| nulls & inside);
        Ok(Some(nulls))
    }

    fn append(
        &mut self,
        encoding: &Encoding,
        input: &mut Cursor<'_>,
        len: usize,
        rows: Option<&Mask>,
        out: &mut Column,
    ) -> Decoded<()> {
        spend(&mut self.room, len * out.width())?;
        let nulls = self.nulls(input, len)?.map(|nulls| rows.map_or(nulls.clone(), |rows| nulls.among(rows)));
        let (first, scratch) = (out.len, &mut self.scratch);
        out.len += rows.map_or(len, |rows| vectorized!(rows.count()));
        nulls.iter().for_each(|nulls| out.set_nulls(first, nulls));
        match (encoding, &mut out.values) {
            (Encoding::Wide, Values::Numbers(Numbers::I128(values))) => {
                Ints::read(input, len)?.decode(rows, scratch)?;
                values.extend(scratch.iter().map(|&low| i128::from(low)));
                Ints::read(input, len)?.decode(rows, scratch)?;
                values[first..].iter_mut().zip(scratch).for_each(|(value, high)| *value ^= i128::from(*high) << 64);
            }
            (_, Values::Numbers(numbers)) => {
                match encoding {
                    Encoding::Decimals(decimals) => decimals.decode(input, len, rows, scratch)?,
                    _ => Ints::read(input, len)?.decode(rows, scratch)?,
                }
                if let Encoding::NumberDictionary(keys) = encoding {
                    check_codes(scratch, keys.len())?;
                    scratch.iter_mut().for_each(|code| *code = keys[*code as usize]);
                }
                vectorized!(numbers.extend_from_keys(scratch));
                nulls.iter().for_each(|nulls| numbers.zero(first, nulls));
            }
            (Encoding::Text, Values::Strings(strings)) => {
                read_text(input, len, rows, strings, scratch, &mut self.room)?
            }
            (Encoding::Tokens(tokens), Values::Strings(strings)) => {
                tokens.decode(input, len, rows, strings, scratch, &mut self.room)?;
            }
            (Encoding::StringDictionary(dictionary), Values::Strings(strings)) => {
                Ints::read(input, len)?.decode(rows, scratch)?;
                check_codes(scratch, dictionary.len())?;
                nulls.iter().for_each(|nulls| nulls.each(|row| scratch[row] = dictionary.len() as i64));
                dictionary.expand(scratch, strings, &mut self.room)?;
            }
            (Encoding::List(inner), Values::List(offsets, elements)) => {
                self.append_lists(inner, input, len, rows, offsets, elements)?;
            }
            (Encoding::Struct(encodings), Values::Struct(fields)) => {
                let mut fields = encodings.iter().zip(fields);
                fields.try_for_each(|(encoding, field)| self.append(encoding, input, len, rows, field))?;
            }
            _ => return Err(Malformed("an encoding does not suit its column")),
        }
        Ok(())
    }

    fn append_lists(
        &mut self,
        encoding: &Encoding,
        input: &mut Cursor<'_>,
        len: usize,
        rows: Option<&Mask>,
        offsets: &mut Vec<u32>,
        elements: &mut Column,
    ) -> Decoded<()> {
        let mut lengths = Vec::new();
        let total = read_lengths(input, len, &mut lengths)?;
        require(total <= self.room, "the values are larger than declared")?;
        let start = elements.len as u32;
        let chosen = lengths.iter().enumerate();
        let mut chosen = chosen
            .flat_map(|(row, &length)| std::iter::repeat_n(rows.is_some_and(|rows| rows.has(row)), length as usize));
        for inner in vectors(0..total) {
            let inner_rows = rows.map(|_| {
                let mut inner_rows = Mask::NONE;
                chosen.by_ref().take(inner.len()).enumerate().for_each(|(row, chosen)| inner_rows.set(row, chosen));
                inner_rows
            });
            self.append(encoding, input, inner.len(), inner_rows.as_ref(), elements)?;
        }
        rows.inspect(|rows| rows.keep(&mut lengths));
        push_ends(&lengths, start, offsets);
        Ok(())
    }

    /// Unchooses the rows that fail `test`. `codes` is what [`Encoding::passing_codes`] gave for it, and `spare` is any
    /// column of the vector's type, for values that have to be decoded to be tested.
    pub(crate) fn narrow(
        &mut self,
        vector: Vector<'_>,
        test: &Test,
        codes: Option<&Cuts<i128>>,
        rows: &mut Mask,
        spare: &mut Column,
    ) -> Decoded<()> {
        let (input, len) = (&mut Cursor(vector.bytes), vector.len);
        let nulls = self.nulls(input, len)?;
        let passed = match (test.verdict(), vector.encoding, &test.passing, codes) {
            (Some(true), ..) => Mask::ALL,
            (Some(false), ..) => Mask::NONE,
            (_, Encoding::Decimals(_), Passing::Keys(keys), Some(digits)) => {
                Decimals::choose(input, len, keys, digits, &mut self.scratch)?
            }
            (.., Some(set)) | (_, Encoding::Ints, Passing::Keys(set), _) => {
                Ints::read(input, len)?.choose(set, &mut self.scratch)?
            }
            _ => {
                spare.clear();
                self.decode(vector, Some(rows), spare)?;
                test.apply_to_chosen(spare, rows);
                return Ok(());
            }
        };
        test.conclude(rows, nulls.as_ref(), passed);
        Ok(())
    }
}

fn check_codes(codes: &[i64], entries: usize) -> Decoded<()> {
    // The sign bit is set by a negative code, and by one that is not below the number of entries.
    let signs =
        vectorized!(codes.iter().fold(0, |signs, &code| signs | code | (entries as i64 - 1).wrapping_sub(code)));
    require(signs >= 0, "a code is not in its dictionary")
}
