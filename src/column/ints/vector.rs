//! One vector of integers: a frame of the values, of their differences, or of either for runs of equal values.

use crate::column::cursor::{Cursor, Decoded, Put, require};
use crate::column::filter::Cuts;
use crate::column::simd::vectorized;
use crate::column::values::{Mask, Stored, keep};

use super::frame::{Frame, FramePlan};

/// The first byte is zero if every value is. Otherwise it has this bit, and perhaps the next two.
const FRAMED: u8 = 1;
const DELTAS: u8 = 2;
const RUNS: u8 = 4;

/// Appends up to a vector of values, in whichever form is smallest. The reader must know how many there are.
pub(crate) fn write_ints(values: &[i64], out: &mut Vec<u8>) {
    let pairs = || values.iter().zip(values.get(1..).unwrap_or_default());
    let runs = 1 + vectorized!(pairs().filter(|(left, right)| left != right).count());
    if runs == 1 && values.first().is_none_or(|&value| value == 0) {
        return out.push(0);
    }
    let series = Series::new(values);
    if runs > 1 && runs <= values.len() * 2 / 3 {
        let (heads, lengths) = split_runs(values, runs);
        let (of_heads, of_lengths) = (Series::new(&heads), FramePlan::new(&lengths));
        if is_worth_it(of_heads.plan.cost + of_lengths.cost, series.plan.cost) {
            out.push(of_heads.tag() | RUNS);
            out.put_count(runs);
            of_lengths.write(&lengths, out);
            return of_heads.write(out);
        }
    }
    out.push(series.tag());
    series.write(out);
}

/// A plain frame is filtered without decoding, so another form has to be clearly smaller.
fn is_worth_it(cost: usize, simpler: usize) -> bool {
    cost + 32 < simpler - simpler / 8
}

fn split_runs(values: &[i64], runs: usize) -> (Vec<i64>, Vec<i64>) {
    let (mut heads, mut ends, mut run) = (vec![0; runs], vec![0; runs], 0);
    let mut previous = values[0];
    for (index, &value) in values.iter().enumerate() {
        run += usize::from(value != previous);
        (heads[run], ends[run], previous) = (value, index as i64 + 1, value);
    }
    let mut start = 0;
    ends.iter_mut().for_each(|end| *end -= std::mem::replace(&mut start, *end));
    (heads, ends)
}

/// Values, or their differences if those are smaller.
struct Series<'a> {
    values: &'a [i64],
    deltas: Option<Vec<i64>>,
    plan: FramePlan,
}

impl<'a> Series<'a> {
    fn new(values: &'a [i64]) -> Self {
        let plan = FramePlan::new(values);
        if plan.width >= 2 && values.len() >= 8 {
            // Values in no order are this close to their neighbours less than half of the time.
            let near = (plan.step.size).saturating_mul(1 << (plan.width.max(3) - 3));
            let sample = (0..16).map(|index| index * (values.len() - 1) / 16);
            if sample.filter(|&index| values[index].abs_diff(values[index + 1]) <= near).count() >= 11 {
                let deltas: Vec<i64> =
                    vectorized!(values.iter().zip(&values[1..]).map(|(from, to)| to.wrapping_sub(*from)).collect());
                let of_deltas = FramePlan::new(&deltas);
                if is_worth_it(of_deltas.cost, plan.cost) {
                    return Self { values, deltas: Some(deltas), plan: of_deltas };
                }
            }
        }
        Self { values, deltas: None, plan }
    }

    fn tag(&self) -> u8 {
        if self.deltas.is_some() { FRAMED | DELTAS } else { FRAMED }
    }

    fn write(&self, out: &mut Vec<u8>) {
        if self.deltas.is_some() {
            out.put_signed(self.values[0]);
        }
        self.plan.write(self.deltas.as_deref().unwrap_or(self.values), out);
    }
}

/// Integers that [`write_ints`] wrote.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Ints<'a> {
    len: usize,
    /// The bytes that start with the frame of the runs' lengths, if the values are those of runs.
    runs: Option<Cursor<'a>>,
    /// The first value, if the frame holds differences.
    first: Option<i64>,
    frame: Frame<'a>,
}

impl<'a> Ints<'a> {
    #[inline(always)]
    pub(crate) fn read(input: &mut Cursor<'a>, len: usize) -> Decoded<Self> {
        match input.byte()? {
            0 => Ok(Self { len, runs: None, first: None, frame: Frame::zeros(len) }),
            FRAMED => Ok(Self { len, runs: None, first: None, frame: Frame::read(input, len)? }),
            tag => Self::read_layers(tag, input, len),
        }
    }

    fn read_layers(tag: u8, input: &mut Cursor<'a>, len: usize) -> Decoded<Self> {
        require(tag & !(DELTAS | RUNS) == FRAMED, "there is no such form of integers")?;
        let (mut count, mut runs) = (len, None);
        if tag & RUNS != 0 {
            count = input.count(len)?;
            runs = Some(*input);
            Frame::read(input, count)?;
        }
        require(count > 0, "a frame is empty")?;
        let first = (tag & DELTAS != 0).then(|| input.signed()).transpose()?;
        Ok(Self { len, runs, first, frame: Frame::read(input, count - usize::from(first.is_some()))? })
    }

    /// Passes over the integers if they were written as all zero, and tells whether they were.
    #[inline(always)]
    pub(crate) fn skip_zeros(input: &mut Cursor<'_>) -> bool {
        input.0.first() == Some(&0) && input.byte().is_ok()
    }

    /// The values of a vector that has no nulls and is one plain frame, which most are. It is quicker than
    /// [`read`](Self::read) for having fewer cases.
    #[inline(always)]
    pub(crate) fn of_simple_vector(bytes: &'a [u8], len: usize) -> Option<Self> {
        let frame = Frame::read(&mut Cursor(bytes.strip_prefix(&[0, FRAMED])?), len).ok()?;
        Some(Self { len, runs: None, first: None, frame })
    }

    #[inline(always)]
    fn is_plain_frame(&self) -> bool {
        self.runs.is_none() && self.first.is_none()
    }

    /// As [`append`](Self::append), in place of what `out` holds.
    pub(crate) fn decode<T: Stored>(&self, rows: Option<&[u16]>, out: &mut Vec<T>) -> Decoded<()> {
        out.clear();
        self.append(rows, out)
    }

    /// Appends the values that the integers of `rows`, or all of them, are the keys of.
    #[inline(always)]
    pub(crate) fn append<T: Stored>(&self, rows: Option<&[u16]>, out: &mut Vec<T>) -> Decoded<()> {
        let Some(rows) = rows else { return self.append_all(out) };
        let (first, frame) = (out.len(), &self.frame);
        if self.is_plain_frame() && frame.has_random_access() && rows.len() < self.len / 4 {
            frame.gather(rows, out);
        } else {
            self.append_all(out)?;
            keep(out, first, rows);
        }
        Ok(())
    }

    fn append_all<T: Stored>(&self, out: &mut Vec<T>) -> Decoded<()> {
        let Some(mut runs) = self.runs else {
            self.append_series(out);
            return Ok(());
        };
        let (mut heads, mut lengths, first) = (Vec::<T>::new(), Vec::<u32>::new(), out.len());
        self.append_series(&mut heads);
        Frame::read(&mut runs, heads.len())?.append(&mut lengths);
        out.resize(first + self.len, T::default());
        let values = &mut out[first..];
        let end = vectorized!(heads.iter().zip(&lengths).try_fold(0, |start, (&head, &length)| {
            let rest = values.get_mut(start..)?;
            // Short runs are written as 8 values whatever their length, which spares a branch that cannot be predicted.
            match rest.first_chunk_mut() {
                Some(eight) if length <= 8 => *eight = [head; 8],
                _ => rest.get_mut(..length as usize)?.fill(head),
            }
            Some(start + length as usize)
        }));
        require(end == Some(self.len), "runs do not add up to their vector")
    }

    fn append_series<T: Stored>(&self, out: &mut Vec<T>) {
        let Some(mut sum) = self.first else { return self.frame.append(out) };
        let mut deltas = Vec::with_capacity(self.frame.len + 1);
        deltas.push(0);
        self.frame.append::<i64>(&mut deltas);
        out.extend(deltas.into_iter().map(move |delta| {
            sum = sum.wrapping_add(delta);
            T::from_key(sum)
        }));
    }

    /// Unchooses the rows whose integers are not in the set.
    #[inline(always)]
    pub(crate) fn narrow(&self, set: &Cuts<i128>, rows: &mut Mask, scratch: &mut Vec<i64>) -> Decoded<()> {
        if !(self.is_plain_frame() && self.frame.narrow(set, rows)) {
            self.decode(None, scratch)?;
            rows.merge(&set.choose(scratch), |rows, passed| rows & passed);
        }
        Ok(())
    }
}
