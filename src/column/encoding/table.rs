//! A column's encoding, as a reader knows it from the column's table.

use std::fmt;

use crate::column::cursor::{Cursor, Decoded, Malformed};
use crate::column::filter::{Cuts, Passing, Test};
use crate::column::ints::Ints;
use crate::column::values::{Column, Numbers, Values, vectors};

use super::decimals::Decimals;
use super::dictionary::Dictionary;
use super::distinct::MAX_ENTRIES;
use super::text::spend;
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
    /// Codes for these strings, which are in order.
    StringDictionary(Dictionary),
    Tokens(Tokens),
    List(Box<Encoding>),
    Struct(Vec<Encoding>),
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
                    let count = input.count(MAX_ENTRIES)?;
                    spend(room, 8 * count)?;
                    let mut keys = Vec::with_capacity(count);
                    vectors(0..count).try_for_each(|rows| Ints::read(input, rows.len())?.append(None, &mut keys))?;
                    Self::NumberDictionary(keys)
                }
                _ => return Err(unsuited),
            },
            Values::Strings(_) => match input.byte()? {
                tag::TEXT => Self::Text,
                tag::TOKENS => Self::Tokens(Tokens::read(input, room)?),
                tag::STRING_DICTIONARY => Self::StringDictionary(Dictionary::read(input, MAX_ENTRIES, room)?),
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
            Self::Struct(fields) if fields.is_empty() => out.write_str("nulls"),
            Self::Struct(fields) => {
                write!(out, "struct<{}>", fields.iter().map(Self::to_string).collect::<Vec<_>>().join(", "))
            }
        }
    }
}
