//! Choosing a column's encoding from its values, and writing its table and pages.

use std::ops::Range;

use crate::column::cursor::Put;
use crate::column::filter::{Bounds, Extremes};
use crate::column::ints::write_ints;
use crate::column::simd::vectorized;
use crate::column::values::{Column, Numbers, Stored, Strings, VECTOR, Values, vectors, with_numbers};

use super::decimals::Decimals;
use super::dictionary::Dictionary;
use super::distinct::{MAX_ENTRIES, distinct, distinct_strings};
use super::table::tag;
use super::text::{write_lengths, write_strings, write_text};
use super::tokens::Tokenizer;

/// What the choice of a column's encoding may use.
pub(crate) struct Allowance {
    /// The memory that a reader may need for the column's dictionaries. What they take is subtracted.
    pub(crate) table_memory: usize,
    /// How many string columns there is room to learn tokens for. Those that keep theirs are subtracted.
    pub(crate) tokenizers: usize,
}

pub(crate) struct Encoder<'a> {
    column: &'a Column,
    method: Method<'a>,
    /// The least and the greatest value, if choosing the method has found them.
    extremes: Option<Extremes>,
}

enum Method<'a> {
    Ints(&'a Numbers),
    Decimals(&'a Numbers, Decimals),
    Wide(&'a [i128]),
    /// Each row's code in a dictionary.
    Codes(Vec<u16>),
    Text(&'a Strings),
    Tokens(&'a Strings, Tokenizer),
    List(&'a [u32], Box<Encoder<'a>>),
    Struct(Vec<Encoder<'a>>),
}

/// A way to encode a column, with the table that it needs.
struct Candidate<'a> {
    encoder: Encoder<'a>,
    table: Vec<u8>,
    table_memory: usize,
    /// About how many bytes the table and the pages would take.
    size: usize,
}

impl<'a> Candidate<'a> {
    fn new(column: &'a Column, method: Method<'a>, table: Vec<u8>, table_memory: usize) -> Self {
        let (encoder, mut sample) = (Encoder { column, method, extremes: None }, Vec::new());
        // Three stretches, which hold about 8 KiB each at most, so that long strings are not compressed twice.
        let stretch = ((8 << 10) * column.len / column.size(0..column.len).max(1)).clamp(1, 512);
        let starts = [1, 3, 5].map(|sixth| column.len * sixth / 6);
        let stretches = match column.len <= 6 * stretch {
            true => vectors(0..column.len).collect(),
            false => starts.map(|start| start..start + stretch).to_vec(),
        };
        let rows: usize = stretches.iter().map(Range::len).sum();
        stretches.into_iter().for_each(|rows| encoder.write_values(rows, &mut sample));
        Self { size: table.len() + sample.len() * column.len / rows.max(1), encoder, table, table_memory }
    }

    /// Takes `other` if it is at most `percent` of this size.
    fn consider(&mut self, other: Self, percent: usize) {
        if other.size * 100 <= self.size * percent {
            *self = other;
        }
    }
}

impl<'a> Encoder<'a> {
    /// Chooses the encoding, and appends its table.
    pub(crate) fn new(column: &'a Column, allowance: &mut Allowance, table: &mut Vec<u8>) -> Self {
        let nested = |method| Self { column, method, extremes: None };
        let chosen = match &column.values {
            Values::List(offsets, elements) => {
                return nested(Method::List(offsets, Box::new(Self::new(elements, allowance, table))));
            }
            Values::Struct(fields) => {
                return nested(Method::Struct(fields.iter().map(|field| Self::new(field, allowance, table)).collect()));
            }
            Values::Numbers(numbers) => for_numbers(column, numbers, allowance),
            Values::Strings(strings) => for_strings(column, strings, allowance),
        };
        allowance.table_memory -= chosen.table_memory;
        allowance.tokenizers -= usize::from(matches!(chosen.encoder.method, Method::Tokens(..)));
        table.extend_from_slice(&chosen.table);
        chosen.encoder
    }

    pub(crate) fn write_page(&self, rows: Range<usize>, out: &mut Vec<u8>) {
        for rows in vectors(rows) {
            let start = out.len();
            self.write_vector(rows, out);
            out.size_from(start);
        }
    }

    fn write_vector(&self, rows: Range<usize>, out: &mut Vec<u8>) {
        let nulls = self.column.nulls_among(rows.clone());
        let flags = (0..if nulls.is_empty() { 0 } else { rows.len() }).map(|row| i64::from(nulls.has(row)));
        write_ints(&flags.collect::<Vec<_>>(), out);
        self.write_values(rows, out);
    }

    fn write_values(&self, rows: Range<usize>, out: &mut Vec<u8>) {
        match &self.method {
            Method::Ints(numbers) => write_ints(&keys(self.column, numbers, rows), out),
            Method::Decimals(numbers, decimals) => decimals.write(&keys(self.column, numbers, rows), out),
            Method::Wide(values) => {
                let high = |value: &i128| (value >> 64) as i64 ^ value.key() >> 63;
                write_ints(&values[rows.clone()].iter().map(|value| value.key()).collect::<Vec<_>>(), out);
                write_ints(&values[rows].iter().map(high).collect::<Vec<_>>(), out);
            }
            Method::Codes(codes) => {
                write_ints(&vectorized!(codes[rows].iter().map(|code| code.key()).collect::<Vec<_>>()), out);
            }
            Method::Text(strings) => write_text(strings, rows, out),
            Method::Tokens(strings, tokenizer) => tokenizer.write(strings, rows, out),
            Method::List(offsets, elements) => {
                write_lengths(&offsets[rows.start..=rows.end], out);
                let inner = offsets[rows.start] as usize..offsets[rows.end] as usize;
                vectors(inner).for_each(|rows| elements.write_vector(rows, out));
            }
            Method::Struct(fields) => fields.iter().for_each(|field| field.write_vector(rows.clone(), out)),
        }
    }

    pub(crate) fn bounds(&self) -> Bounds {
        let known = self.extremes.clone().map(|extremes| Bounds { has_nulls: self.column.has_nulls(), extremes });
        known.unwrap_or_else(|| Bounds::of(self.column))
    }
}

/// The keys of a vector. A null takes a neighbour's, so that it neither widens the frame nor breaks a run.
fn keys(column: &Column, numbers: &Numbers, rows: Range<usize>) -> Vec<i64> {
    let (mut keys, nulls) = (Vec::with_capacity(rows.len()), column.nulls_among(rows.clone()));
    vectorized!(numbers.append_keys(rows, &mut keys));
    let first = (0..keys.len()).find(|&row| !nulls.has(row)).map_or(0, |row| keys[row]);
    nulls.each(|row| keys[row] = if row == 0 { first } else { keys[row - 1] });
    keys
}

fn for_numbers<'a>(column: &'a Column, numbers: &'a Numbers, allowance: &Allowance) -> Candidate<'a> {
    if let Numbers::I128(values) = numbers
        && !Numbers::fit_keys(values)
    {
        return Candidate::new(column, Method::Wide(values), vec![tag::WIDE], 0);
    }
    let mut best = Candidate::new(column, Method::Ints(numbers), vec![tag::INTS], 0);
    if matches!(numbers, Numbers::F32(_) | Numbers::F64(_)) {
        let present = (0..column.len).step_by((column.len / VECTOR) | 1).filter(|&row| !column.is_null(row));
        let sample: Vec<_> = with_numbers!(numbers, values => present.map(|row| values[row].key()).collect());
        if let Some(decimals) = Decimals::find(numbers, &sample) {
            let table = vec![tag::DECIMALS, decimals.exponent];
            best.consider(Candidate::new(column, Method::Decimals(numbers, decimals), table, 0), 95);
        }
    }
    // The most entries whose codes, with the entries themselves at half their present cost, would be clearly smaller.
    let bits = 8 * best.size;
    let pays = |width: &u32| *width as usize * column.len + (bits << width) / (2 * column.len.max(1)) < bits * 9 / 10;
    let most = (1..=MAX_ENTRIES.ilog2()).take_while(pays).last().map(|width| 1 << width);
    let most = most.map(|most: usize| most.min(column.len / 2).min(allowance.table_memory / 8));
    let found = most.and_then(|most| {
        with_numbers!(numbers, values => distinct(column, most, |row| values[row].key(), |row| values[row].key()))
    });
    if let Some((entries, codes)) = found {
        let mut table = vec![tag::NUMBER_DICTIONARY];
        table.put_count(entries.len());
        entries.chunks(VECTOR).for_each(|entries| write_ints(entries, &mut table));
        let mut dictionary = Candidate::new(column, Method::Codes(codes), table, 8 * entries.len());
        dictionary.encoder.extremes = Some(Extremes::Keys(entries[0], entries[entries.len() - 1]));
        best.consider(dictionary, 92);
    }
    best
}

fn for_strings<'a>(column: &'a Column, strings: &'a Strings, allowance: &Allowance) -> Candidate<'a> {
    let mut best = Candidate::new(column, Method::Text(strings), vec![tag::TEXT], 0);
    let most = (column.len / 2).min(allowance.table_memory / (strings.size() / column.len.max(1)).max(4));
    if let Some((entries, codes)) = distinct_strings(column, strings, most) {
        let memory = Dictionary::memory(entries.len(), entries.iter().map(|entry| entry.len()).sum());
        if memory <= allowance.table_memory {
            let mut table = vec![tag::STRING_DICTIONARY];
            write_strings(&entries.iter().copied().collect(), &mut table);
            let mut dictionary = Candidate::new(column, Method::Codes(codes), table, memory);
            dictionary.encoder.extremes = Some(Extremes::of_strings(entries[0], entries[entries.len() - 1]));
            // Codes are so much quicker to filter and decode that they may be a little larger.
            best.consider(dictionary, 115);
        }
    }
    // A string takes at least one token, of 9 bits or more, so tokens cannot beat this.
    if allowance.tokenizers > 0
        && best.size > 2 * column.len
        && let Some(tokenizer) = Tokenizer::train(strings, allowance.table_memory)
    {
        let (mut table, memory) = (vec![tag::TOKENS], tokenizer.memory());
        tokenizer.write_table(&mut table);
        best.consider(Candidate::new(column, Method::Tokens(strings, tokenizer), table, memory), 92);
    }
    best
}
