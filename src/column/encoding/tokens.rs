//! Strings as codes for fragments of up to 16 bytes that recur among them. The OnPair algorithm finds the fragments.

use std::ops::Range;

use onpair::{Config, MaxDictBits, Parser, Rows, Threshold};

use crate::column::cursor::{Cursor, Decoded, Malformed, Put, require};
use crate::column::ints::{Bits, pack, width_for};
use crate::column::simd::vectorized;
use crate::column::values::{Mask, Strings};

use super::text::{push_ends, read_lengths, read_strings, spend, write_lengths, write_strings};

const LONGEST_TOKEN: usize = 16;
const MAX_WIDTH: usize = 12;
/// What a [`Tokenizer`] takes at most, with the temporary tables of its training.
pub(crate) const TRAINING_MEMORY: usize = 1 << 20;
/// Below this much text, the tokens take as much room as they save.
const LEAST_TEXT: usize = 32 << 10;
/// About how much text the tokens are learned from.
const TRAINING_TEXT: f64 = 256e3;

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
        Tokens::ENTRY << self.width()
    }

    pub(super) fn write_table(&self, out: &mut Vec<u8>) {
        let (bytes, offsets) = (self.0.dict.bytes(), self.0.dict.offsets());
        write_strings(&offsets.windows(2).map(|ends| &bytes[ends[0] as usize..ends[1] as usize]).collect(), out);
    }

    pub(super) fn write(&self, strings: &Strings, rows: Range<usize>, out: &mut Vec<u8>) {
        let (mut codes, mut offsets, rows) = (Vec::new(), Vec::<u32>::new(), Slice(strings, rows));
        self.0.parse_rows_into(&rows, &mut codes, &mut offsets);
        out.put_count(rows.total_bytes());
        write_lengths(&offsets, out);
        vectorized!(pack(&codes, self.width(), u64::from, out));
    }
}

/// Whether a sample of the bytes is about as varied as encrypted, compressed or Base64 data.
fn looks_random(bytes: &[u8]) -> bool {
    let mut counts = [0_u32; 256];
    bytes.iter().step_by(bytes.len() / 2048 | 1).for_each(|&byte| counts[usize::from(byte)] += 1);
    let total = f64::from(counts.iter().sum::<u32>());
    let shares = counts.into_iter().filter(|&count| count > 0).map(|count| f64::from(count) / total);
    shares.map(|share| -share * share.log2()).sum::<f64>() > 5.8
}

/// The tokens, laid out so that each is copied by one load and one store. Codes that name none stand for nothing.
#[derive(Debug)]
pub(crate) struct Tokens {
    bytes: Vec<[u8; LONGEST_TOKEN]>,
    lengths: Vec<u8>,
}

impl Tokens {
    /// What a reader holds for each token, while it reads the table and afterwards.
    const ENTRY: usize = 2 * LONGEST_TOKEN + 5;

    pub(super) fn read(input: &mut Cursor<'_>, room: &mut usize) -> Decoded<Self> {
        let strings = read_strings(input, 1 << MAX_WIDTH, room)?;
        let count = strings.len().next_power_of_two();
        spend(room, count * (LONGEST_TOKEN + 1))?;
        let mut tokens = Self { bytes: vec![[0; LONGEST_TOKEN]; count], lengths: vec![0; count] };
        for code in 0..strings.len() {
            let token = strings.get(code);
            tokens.bytes[code].get_mut(..token.len()).ok_or(Malformed("a token is too long"))?.copy_from_slice(token);
            tokens.lengths[code] = token.len() as u8;
        }
        Ok(tokens)
    }

    /// Appends the strings of `rows`, or all `len` of them.
    pub(super) fn decode(
        &self,
        input: &mut Cursor<'_>,
        len: usize,
        rows: Option<&Mask>,
        out: &mut Strings,
        scratch: &mut Vec<i64>,
        room: &mut usize,
    ) -> Decoded<()> {
        let text = input.varint()? as usize;
        spend(room, text)?;
        let count = read_lengths(input, len, scratch)?;
        require(count <= text && text / LONGEST_TOKEN <= count, "tokens do not add up to their text")?;
        let codes = Bits::read(input, count, self.bytes.len().ilog2() as usize)?;
        let end = match rows {
            None => self.decode_all(codes, text, scratch, out),
            Some(rows) => self.decode_some(codes, text, scratch, rows, out),
        };
        out.bytes.truncate(end.ok_or(Malformed("tokens do not add up to their text"))?);
        Ok(())
    }

    /// Returns a function that writes a token at a place in some text, and gives the place after it.
    #[inline(always)]
    fn expander(&self) -> impl Fn(usize, &mut [u8], usize) -> Option<usize> {
        let (bytes, lengths) = (self.bytes.as_slice(), &self.lengths[..self.bytes.len()]);
        move |code, text, at| {
            text.get_mut(at..at + LONGEST_TOKEN)?.copy_from_slice(bytes.get(code)?);
            Some(at + usize::from(lengths[code]))
        }
    }

    /// `counts` holds each string's number of tokens. Returns where the text ends.
    fn decode_all(&self, codes: Bits<'_>, text: usize, counts: &mut Vec<i64>, out: &mut Strings) -> Option<usize> {
        const TILE: usize = 1024;
        let (mut row, mut end, expand) = (out.offsets.len(), out.bytes.len(), self.expander());
        // The offsets count tokens at first, and become counts of bytes tile by tile.
        push_ends(counts, 0, &mut out.offsets);
        out.bytes.resize(end + text + LONGEST_TOKEN, 0);
        let (offsets, bytes) = (out.offsets.as_mut_slice(), out.bytes.as_mut_slice());
        let count = offsets[offsets.len() - 1] as usize;
        counts.resize(TILE, 0);
        for start in (0..=count).step_by(TILE) {
            let tile = &mut counts[..TILE.min(count - start)];
            codes.from(start).unpack(0, 1, tile);
            for code in tile.iter_mut() {
                let token_start = end;
                end = expand(*code as usize, bytes, end)?;
                *code = token_start as i64;
            }
            while let Some(offset) = offsets.get_mut(row).filter(|tokens| (**tokens as usize) < start + TILE) {
                *offset = tile.get(*offset as usize - start).map_or(end as u32, |&token_start| token_start as u32);
                row += 1;
            }
        }
        (end + LONGEST_TOKEN == bytes.len()).then_some(end)
    }

    fn decode_some(
        &self,
        codes: Bits<'_>,
        text: usize,
        counts: &[i64],
        rows: &Mask,
        out: &mut Strings,
    ) -> Option<usize> {
        let (mut end, mut chosen, expand) = (Some(out.bytes.len()), 0, self.expander());
        rows.each(|row| chosen += counts[row] as usize);
        out.bytes.resize(out.bytes.len() + text.min(chosen * LONGEST_TOKEN) + LONGEST_TOKEN, 0);
        let (mut next_row, mut next_code) = (0, 0);
        rows.each(|row| {
            let first = next_code + counts[next_row..row].iter().sum::<i64>() as usize;
            (next_row, next_code) = (row + 1, first + counts[row] as usize);
            let expand_next = |at, index| expand(codes.get(index) as usize, &mut out.bytes, at);
            end = end.and_then(|end| (first..next_code).try_fold(end, expand_next));
            out.offsets.push(end.unwrap_or(0) as u32);
        });
        end
    }
}
