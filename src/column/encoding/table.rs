//! A column's encoding, as a reader knows it from the column's table.

use std::fmt;

use crate::column::cursor::{Cursor, Decoded, Malformed};
use crate::column::filter::{Cuts, Passing, Test};
use crate::column::ints::Ints;
use crate::column::values::{Column, Numbers, Strings, Values, vectors};

use super::decimals::Decimals;
use super::distinct::MAX_ENTRIES;
use super::text::{read_strings, spend};
use super::tokens::Tokens;

/// The first byte of a table. Arrays and structs have none: their tables are those of their children.
pub(super) mod tag {
    pub(crate) const INTS: u8 = 0;
    pub(crate) const DECIMALS: u8 = 1;
    pub(crate) const WIDE: u8 = 2;
    pub(crate) const NUMBER_DICTIONARY: u8 = 3;
    pub(crate) const TEXT: u8 = 4;
    pub(crate) const STRING_DICTIONARY: u8 = 5;
    pub(crate) const TOKENS: u8 = 6;
}

#[derive(Debug)]
pub(crate) enum Encoding {
    /// The values' keys.
    Ints,
    Decimals(Decimals),
    /// The low halves of 128-bit integers, and then what their high halves differ by from the low ones' signs.
    Wide,
    /// Codes for these keys, which are in order.
    NumberDictionary(Vec<i64>),
    Text,
    StringDictionary(Dictionary),
    Tokens(Tokens),
    List(Box<Encoding>),
    Struct(Vec<Encoding>),
}

/// Strings in order, and an empty one after them for the nulls.
#[derive(Debug)]
pub(crate) struct Dictionary {
    /// The bytes go on for [`Self::PADDING`] past the last string, so that short ones are copied in one move.
    strings: Strings,
    longest: usize,
}

impl Dictionary {
    pub(super) const PADDING: usize = 32;

    /// How many strings it has, which is also the code of the empty one.
    pub(crate) fn len(&self) -> usize {
        self.strings.len() - 1
    }

    pub(crate) fn get(&self, code: usize) -> &[u8] {
        self.strings.get(code)
    }

    /// Appends the strings of `codes`, none of which is greater than [`len`](Self::len).
    pub(super) fn expand(&self, codes: &[i64], out: &mut Strings, room: &mut usize) -> Decoded<()> {
        let (offsets, start, first) = (self.strings.offsets.as_slice(), out.bytes.len(), out.len());
        let mut end = start;
        out.offsets.extend(codes.iter().map(|&code| {
            end += (offsets[code as usize + 1] - offsets[code as usize]) as usize;
            end as u32
        }));
        spend(room, end - start)?;
        if self.longest > Self::PADDING {
            codes.iter().for_each(|&code| out.bytes.extend_from_slice(self.get(code as usize)));
            return Ok(());
        }
        out.bytes.resize(end + Self::PADDING, 0);
        let (source, target) = (self.strings.bytes.as_slice(), out.bytes.as_mut_slice());
        for (&code, &to) in codes.iter().zip(&out.offsets[first..]) {
            let (from, to) = (offsets[code as usize] as usize, to as usize);
            target[to..to + Self::PADDING].copy_from_slice(&source[from..from + Self::PADDING]);
        }
        out.bytes.truncate(end);
        Ok(())
    }
}

impl Encoding {
    /// Reads the table of a column like `shape`. `room` is the memory that its dictionaries may take.
    pub(crate) fn read(input: &mut Cursor<'_>, shape: &Column, room: &mut usize) -> Decoded<Self> {
        let unsuited = Malformed("an encoding does not suit its column");
        Ok(match &shape.values {
            Values::List(_, elements) => Self::List(Box::new(Self::read(input, elements, room)?)),
            Values::Struct(fields) => {
                Self::Struct(fields.iter().map(|field| Self::read(input, field, room)).collect::<Decoded<_>>()?)
            }
            Values::Numbers(numbers) => match input.byte()? {
                tag::INTS => Self::Ints,
                tag::DECIMALS => Self::Decimals(Decimals::new(numbers, input.byte()?).ok_or(unsuited)?),
                tag::WIDE if matches!(numbers, Numbers::I128(_)) => Self::Wide,
                tag::NUMBER_DICTIONARY => {
                    let (count, mut vector) = (input.count(MAX_ENTRIES)?, Vec::new());
                    spend(room, 8 * count)?;
                    let mut keys = Vec::with_capacity(count);
                    for rows in vectors(0..count) {
                        Ints::read(input, rows.len())?.decode(None, &mut vector)?;
                        keys.extend_from_slice(&vector);
                    }
                    Self::NumberDictionary(keys)
                }
                _ => return Err(unsuited),
            },
            Values::Strings(_) => match input.byte()? {
                tag::TEXT => Self::Text,
                tag::TOKENS => Self::Tokens(Tokens::read(input, room)?),
                tag::STRING_DICTIONARY => {
                    let mut strings = read_strings(input, MAX_ENTRIES, room)?;
                    let longest = (0..strings.len()).map(|code| strings.get(code).len()).max().unwrap_or(0);
                    strings.offsets.reserve_exact(1);
                    strings.push(&[]);
                    strings.bytes.reserve_exact(Dictionary::PADDING);
                    strings.bytes.extend([0; Dictionary::PADDING]);
                    strings.bytes.shrink_to_fit();
                    Self::StringDictionary(Dictionary { strings, longest })
                }
                _ => return Err(unsuited),
            },
        })
    }

    /// The stored integers that pass `test`, if those are not the values' keys. A dictionary is searched once for each
    /// constant, and the rows are then tested by their codes.
    pub(crate) fn passing_codes(&self, test: &Test) -> Option<Cuts<i128>> {
        match (self, &test.passing) {
            (Self::Decimals(decimals), Passing::Keys(keys)) => Some(decimals.among_digits(keys)),
            (Self::NumberDictionary(entries), Passing::Keys(keys)) => {
                Some(keys.among_codes(|&point| entries.partition_point(|&key| i128::from(key) < point) as i128))
            }
            (Self::StringDictionary(entries), Passing::Bytes(strings)) => Some(strings.among_codes(|point| {
                let (mut low, mut high) = (0, entries.len());
                while low < high {
                    let middle = low.midpoint(high);
                    if entries.get(middle) < point.as_slice() { low = middle + 1 } else { high = middle }
                }
                low as i128
            })),
            _ => None,
        }
    }
}

impl fmt::Display for Encoding {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ints => out.write_str("bit-packed"),
            Self::Decimals(_) => out.write_str("decimal"),
            Self::Wide => out.write_str("bit-packed halves"),
            Self::NumberDictionary(_) | Self::StringDictionary(_) => out.write_str("dictionary"),
            Self::Text => out.write_str("lz4"),
            Self::Tokens(_) => out.write_str("tokens"),
            Self::List(elements) => write!(out, "array<{elements}>"),
            Self::Struct(fields) => {
                write!(out, "struct<{}>", fields.iter().map(Self::to_string).collect::<Vec<_>>().join(", "))
            }
        }
    }
}
