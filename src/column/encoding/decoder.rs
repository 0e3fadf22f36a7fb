//! Reading vectors: decoding the rows that are wanted, and testing rows without decoding them.
//!
//! Nothing here trusts the bytes. Forged ones give an error or some other values of the column's type.

use std::iter::from_fn;

use crate::column::cursor::{Cursor, Decoded, Malformed, require};
use crate::column::filter::{Cuts, Passing, Test};
use crate::column::ints::Ints;
use crate::column::simd::vectorized;
use crate::column::values::{Column, Mask, Numbers, Values, keep, vectors, with_numbers};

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
    keys: Vec<i64>,
    /// A vector's dictionary codes, or its lengths.
    codes: Vec<u32>,
    /// How many more bytes of values the page may give.
    pub(crate) room: usize,
}

impl Decoder {
    /// Appends the values of `rows` to `out`, or all of them. The rows ascend, and lie within the vector.
    #[inline]
    pub(crate) fn decode(&mut self, vector: Vector<'_>, rows: Option<&[u16]>, out: &mut Column) -> Decoded<()> {
        if let (Encoding::Ints, Values::Numbers(numbers), Some(chosen)) = (vector.encoding, &mut out.values, rows)
            && let Some(ints) = Ints::of_simple_vector(vector.bytes, vector.len)
        {
            out.len += chosen.len();
            return with_numbers!(numbers, values => ints.append(rows, values));
        }
        self.append(vector.encoding, &mut Cursor(vector.bytes), vector.len, rows, out)
    }

    /// The same for a vector of dictionary codes, which `out` takes as they are.
    pub(crate) fn decode_codes(&mut self, vector: Vector<'_>, rows: Option<&[u16]>, out: &mut Column) -> Decoded<()> {
        self.decode(Vector { encoding: &Encoding::Ints, ..vector }, rows, out)
    }

    fn nulls(&mut self, input: &mut Cursor<'_>, len: usize) -> Decoded<Mask> {
        let mut nulls = Mask::first(len);
        Ints::read(input, len)?.narrow(&Cuts::range(Some(1), None), &mut nulls, &mut self.keys)?;
        Ok(nulls)
    }

    fn append(
        &mut self,
        encoding: &Encoding,
        input: &mut Cursor<'_>,
        len: usize,
        rows: Option<&[u16]>,
        out: &mut Column,
    ) -> Decoded<()> {
        spend(&mut self.room, len * out.width())?;
        let (first, mut nulls, stored_nulls) = (out.len, None, &mut None);
        if !Ints::skip_zeros(input) {
            let all = self.nulls(input, len)?;
            let given = stored_nulls.insert(rows.map_or_else(|| all.clone(), |rows| all.among(rows)));
            out.set_nulls(first, given);
            nulls = Some(&*given);
        }
        out.len += rows.map_or(len, <[u16]>::len);
        let Self { keys, codes, room } = self;
        match (encoding, &mut out.values) {
            (Encoding::Ints, Values::Numbers(numbers)) => {
                let ints = Ints::read(input, len)?;
                with_numbers!(numbers, values => ints.append(rows, values))?;
            }
            (Encoding::Wide, Values::Numbers(Numbers::I128(values))) => {
                Ints::read(input, len)?.append(rows, values)?;
                Ints::read(input, len)?.decode(rows, keys)?;
                values[first..].iter_mut().zip(keys).for_each(|(value, high)| *value ^= i128::from(*high) << 64);
            }
            (Encoding::Decimals(decimals), Values::Numbers(numbers)) => {
                decimals.decode(input, len, rows, keys)?;
                vectorized!(numbers.extend_from_keys(keys.iter().copied()));
            }
            (Encoding::NumberDictionary(entries), Values::Numbers(numbers)) => {
                Ints::read(input, len)?.decode(rows, codes)?;
                let is_known = vectorized!(codes.iter().fold(true, |all, &code| all & (code < entries.len() as u32)));
                require(is_known, "a code is not in its dictionary")?;
                numbers.extend_from_keys(codes.iter().map(|&code| entries[code as usize]));
            }
            (Encoding::Text, Values::Strings(strings)) => read_text(input, len, rows, strings, codes, room)?,
            (Encoding::Tokens(tokens), Values::Strings(strings)) => {
                tokens.decode(input, len, rows, strings, codes, room)?
            }
            (Encoding::StringDictionary(dictionary), Values::Strings(strings)) => {
                Ints::read(input, len)?.decode(rows, codes)?;
                nulls.inspect(|nulls| nulls.each(|row| codes[row] = dictionary.len() as u32));
                dictionary.expand(codes, &mut strings.bytes, &mut strings.offsets, room)?;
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
        if let (Some(nulls), Values::Numbers(numbers)) = (nulls, &mut out.values) {
            numbers.zero(first, nulls);
        }
        Ok(())
    }

    fn append_lists(
        &mut self,
        encoding: &Encoding,
        input: &mut Cursor<'_>,
        len: usize,
        rows: Option<&[u16]>,
        offsets: &mut Vec<u32>,
        elements: &mut Column,
    ) -> Decoded<()> {
        let (mut lengths, mut starts, mut inner_rows) = (Vec::new(), vec![0], Vec::new());
        let (total, start) = (read_lengths(input, len, &mut lengths)?, elements.len as u32);
        require(total <= self.room, "the values are larger than declared")?;
        push_ends(&lengths, 0, &mut starts);
        let elements_of = |&row: &u16| starts[usize::from(row)] as usize..starts[usize::from(row) + 1] as usize;
        let mut chosen = rows.into_iter().flatten().flat_map(elements_of).peekable();
        for inner in vectors(0..total) {
            inner_rows.clear();
            inner_rows.extend(from_fn(|| chosen.next_if(|&row| row < inner.end)).map(|row| (row - inner.start) as u16));
            self.append(encoding, input, inner.len(), rows.and(Some(&inner_rows)), elements)?;
        }
        rows.inspect(|rows| keep(&mut lengths, 0, rows));
        push_ends(&lengths, start, offsets);
        Ok(())
    }

    /// Unchooses the rows that fail `test`. `codes` is what [`Encoding::passing_codes`] gave for it, and `spare` is any
    /// column of the vector's type, for values that have to be decoded to be tested.
    #[inline(always)]
    pub(crate) fn narrow(
        &mut self,
        vector: Vector<'_>,
        test: &Test,
        codes: Option<&Cuts<i128>>,
        rows: &mut Mask,
        spare: &mut Column,
    ) -> Decoded<()> {
        if let (Encoding::Ints, Passing::Keys(set), _)
        | (Encoding::NumberDictionary(_) | Encoding::StringDictionary(_), _, Some(set)) =
            (vector.encoding, &test.passing, codes)
            && let Some(ints) = Ints::of_simple_vector(vector.bytes, vector.len)
        {
            return ints.narrow(set, rows, &mut self.keys);
        }
        self.narrow_any(vector, test, codes, rows, spare)
    }

    #[inline(never)]
    fn narrow_any(
        &mut self,
        vector: Vector<'_>,
        test: &Test,
        codes: Option<&Cuts<i128>>,
        rows: &mut Mask,
        spare: &mut Column,
    ) -> Decoded<()> {
        let (input, len) = (&mut Cursor(vector.bytes), vector.len);
        // The nulls that were chosen are settled last, whatever the values that stand in for them give.
        let mut chosen_nulls = None;
        if !Ints::skip_zeros(input) {
            chosen_nulls.insert(self.nulls(input, len)?).merge(rows, |nulls, rows| nulls & rows);
        }
        match (test.verdict(), vector.encoding, &test.passing, codes) {
            (Some(true), ..) => {}
            (Some(false), ..) => *rows = Mask::NONE,
            (_, Encoding::Decimals(_), Passing::Keys(keys), Some(digits)) => {
                Decimals::narrow(input, len, (keys, digits), rows, &mut self.keys)?;
            }
            (.., Some(set)) | (_, Encoding::Ints, Passing::Keys(set), _) => {
                Ints::read(input, len)?.narrow(set, rows, &mut self.keys)?;
            }
            _ => {
                let mut room = Vec::new();
                let listed = rows.list(len, &mut room);
                spare.clear();
                self.decode(vector, (listed.len() < len).then_some(listed), spare)?;
                test.apply_to_chosen(spare, rows);
            }
        }
        if let Some(nulls) = &chosen_nulls {
            rows.merge(nulls, |rows, nulls| if test.passes_null { rows | nulls } else { rows & !nulls });
        }
        Ok(())
    }
}
