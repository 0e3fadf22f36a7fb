//! Strings as codes for fragments of up to 16 bytes that recur among them. The OnPair algorithm finds the fragments.

use std::ops::Range;

use onpair::{Config, MaxDictBits, Parser, Rows, Threshold};

use crate::column::cursor::{Cursor, Decoded, require};
use crate::column::ints::{Bits, pack, width_for};
use crate::column::simd::vectorized;
use crate::column::values::Strings;

use super::dictionary::Dictionary;
use super::text::{push_ends, read_lengths, write_lengths, write_strings};

const LONGEST_TOKEN: usize = 16;
const MAX_WIDTH: usize = 12;
/// How many tokens are expanded at a time, so that their codes and ends stay in the first cache.
const TILE: usize = 1024;
/// What a [`Tokenizer`] takes at most, with the temporary tables of its training.
pub(crate) const TRAINING_MEMORY: usize = 1 << 20;
/// Below this much text, the tokens take as much room as they save.
const LEAST_TEXT: usize = 32 << 10;
/// About how much text the tokens are learned from.
const TRAINING_TEXT: f64 = 128e3;

struct Slice<'a>(&'a Strings, Range<usize>);

impl Rows for Slice<'_> {
    fn num_rows(&self) -> usize {
        self.1.len()
    }

    fn total_bytes(&self) -> usize {
        self.0.joined(self.1.clone()).len()
    }

    #[inline]
    fn row(&self, index: usize) -> &[u8] {
        self.0.get(self.1.start + index)
    }
}

pub(super) struct Tokenizer(Box<Parser>);

impl Tokenizer {
    /// Learns tokens that a reader can hold in `memory`, unless they are plainly of no use.
    pub(super) fn train(strings: &Strings, memory: usize) -> Option<Self> {
        let text = strings.bytes.len();
        if text < LEAST_TEXT || looks_random(&strings.bytes) {
            return None;
        }
        let width = (text / 128).ilog2().max(9).min((memory / Tokens::ENTRY).checked_ilog2()?).min(MAX_WIDTH as u32);
        let max_dict_bits = MaxDictBits::new(width as u8).ok()?;
        let threshold = Threshold::new((TRAINING_TEXT / text as f64).min(0.5)).ok()?;
        let config = Config { max_dict_bits, threshold, seed: Some(1) };
        Some(Self(Box::new(Parser::train_rows(&Slice(strings, 0..strings.len()), config))))
    }

    fn width(&self) -> usize {
        width_for(self.0.dict.num_tokens() as u64 - 1)
    }

    /// What the tokens take in a reader.
    pub(super) fn memory(&self) -> usize {
        let offsets = self.0.dict.offsets();
        Dictionary::memory(offsets.len() - 1, offsets[offsets.len() - 1] as usize)
    }

    pub(super) fn write_table(&self, out: &mut Vec<u8>) {
        let (bytes, offsets) = (self.0.dict.bytes(), self.0.dict.offsets());
        write_strings(&offsets.windows(2).map(|ends| &bytes[ends[0] as usize..ends[1] as usize]).collect(), out);
    }

    pub(super) fn write(&self, strings: &Strings, rows: Range<usize>, out: &mut Vec<u8>) {
        let (mut codes, mut offsets, rows) = (Vec::new(), Vec::<u32>::new(), Slice(strings, rows));
        self.0.parse_rows_into(&rows, &mut codes, &mut offsets);
        write_lengths(&offsets, out);
        vectorized!(pack(&codes, self.width(), u64::from, out));
    }
}

/// Whether a sample of the bytes is about as varied as encrypted, compressed or Base64 data.
fn looks_random(bytes: &[u8]) -> bool {
    let mut counts = [0_u32; 256];
    bytes.iter().step_by((bytes.len() / 2048) | 1).for_each(|&byte| counts[usize::from(byte)] += 1);
    let total = f64::from(counts.iter().sum::<u32>());
    let shares = counts.into_iter().filter(|&count| count > 0).map(|count| f64::from(count) / total);
    shares.map(|share| -share * share.log2()).sum::<f64>() > 5.8
}

/// The tokens, as a reader holds them.
#[derive(Debug)]
pub(crate) struct Tokens(Dictionary);

impl Tokens {
    /// The most that a reader holds for each token.
    const ENTRY: usize = LONGEST_TOKEN + 5;

    pub(super) fn read(input: &mut Cursor<'_>, room: &mut usize) -> Decoded<Self> {
        Dictionary::read(input, 1 << MAX_WIDTH, room).map(Self)
    }

    /// Appends the strings of `rows`, or all `len` of them.
    pub(super) fn decode(
        &self,
        input: &mut Cursor<'_>,
        len: usize,
        rows: Option<&[u16]>,
        out: &mut Strings,
        scratch: &mut Vec<u32>,
        room: &mut usize,
    ) -> Decoded<()> {
        let count = read_lengths(input, len, scratch)?;
        require(count <= *room, "the values are larger than declared")?;
        let codes = Bits::read(input, count, width_for(self.0.len().saturating_sub(1) as u64))?;
        let first = out.len();
        match rows {
            Some(rows) if rows.len() < len / 4 => self.decode_some(codes, scratch, rows, out, room)?,
            _ => {
                let before = *room;
                self.decode_all(codes, scratch, out, room)?;
                // Only text is taken from the room, so forged empty tokens could be claimed without end.
                require(count <= before - *room, "a token is empty")?;
                rows.inspect(|rows| out.keep(first, rows));
            }
        }
        Ok(())
    }

    /// `counts` holds each string's number of tokens.
    fn decode_all(&self, codes: Bits<'_>, counts: &mut Vec<u32>, out: &mut Strings, room: &mut usize) -> Decoded<()> {
        let first = out.offsets.len();
        // The offsets count tokens at first, and become counts of bytes tile by tile.
        push_ends(counts, 0, &mut out.offsets);
        let (mut offsets, tile, mut ends) = (&mut out.offsets[first..], counts, Vec::with_capacity(TILE + 1));
        let count = offsets.last().map_or(0, |&count| count as usize);
        for start in (0..count.max(1)).step_by(TILE) {
            tile.clear();
            codes.from(start).unpack(0, 1, TILE.min(count - start), tile);
            ends.clear();
            ends.push(out.bytes.len() as u32);
            self.0.expand(tile, &mut out.bytes, &mut ends, room)?;
            let ended;
            (ended, offsets) = offsets.split_at_mut(offsets.partition_point(|&end| end as usize <= start + TILE));
            ended.iter_mut().for_each(|offset| *offset = ends[*offset as usize - start]);
        }
        Ok(())
    }

    fn decode_some(
        &self,
        codes: Bits<'_>,
        counts: &[u32],
        rows: &[u16],
        out: &mut Strings,
        room: &mut usize,
    ) -> Decoded<()> {
        let (mut starts, mut tile, mut ends) = (vec![0], Vec::new(), Vec::new());
        push_ends(counts, 0, &mut starts);
        for row in rows.iter().map(|&row| usize::from(row)) {
            let end = starts[row + 1] as usize;
            for start in (starts[row] as usize..end).step_by(TILE) {
                tile.clear();
                tile.extend((start..end.min(start + TILE)).map(|index| codes.get(index) as u32));
                ends.clear();
                self.0.expand(&tile, &mut out.bytes, &mut ends, room)?;
            }
            out.offsets.push(out.bytes.len() as u32);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tokens_that_give_no_text_are_refused() {
        let (mut table, mut vector, mut room) = (Vec::new(), Vec::new(), 1 << 20);
        write_strings(&[&[][..]].into_iter().collect(), &mut table);
        write_lengths(&[0, 1000], &mut vector);
        let (tokens, mut out) = (Tokens::read(&mut Cursor(&table), &mut room).unwrap(), Strings::default());
        let outcome = tokens.decode(&mut Cursor(&vector), 1, None, &mut out, &mut Vec::new(), &mut room);
        assert_eq!(outcome.unwrap_err().0, "a token is empty");
    }
}
