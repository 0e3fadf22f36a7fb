//! One vector of integers: a frame of the values, of their differences, or of either for runs of equal values.

use crate::column::cursor::{Cursor, Decoded, Put, require};
use crate::column::filter::Cuts;
use crate::column::simd::vectorized;
use crate::column::values::Mask;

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
    /// How many runs there are, and their lengths.
    runs: Option<(usize, Frame<'a>)>,
    /// The first value, if the frame holds differences.
    first: Option<i64>,
    /// `None` if every value is zero.
    frame: Option<Frame<'a>>,
}

impl<'a> Ints<'a> {
    #[inline]
    pub(crate) fn read(input: &mut Cursor<'a>, len: usize) -> Decoded<Self> {
        let mut ints = Self { len, runs: None, first: None, frame: None };
        let tag = input.byte()?;
        if tag == 0 {
            return Ok(ints);
        }
        require(tag & !(DELTAS | RUNS) == FRAMED, "there is no such form of integers")?;
        let mut count = len;
        if tag & RUNS != 0 {
            count = input.count(len)?;
            ints.runs = Some((count, Frame::read(input, count)?));
        }
        require(count > 0, "a frame is empty")?;
        if tag & DELTAS != 0 {
            ints.first = Some(input.signed()?);
            count -= 1;
        }
        ints.frame = Some(Frame::read(input, count)?);
        Ok(ints)
    }

    pub(crate) fn is_all_zero(&self) -> bool {
        self.frame.is_none()
    }

    fn plain_frame(&self) -> Option<&Frame<'a>> {
        self.frame.as_ref().filter(|_| self.runs.is_none() && self.first.is_none())
    }

    /// Replaces the contents of `out` with the values of `rows`, or with all of them.
    pub(crate) fn decode(&self, rows: Option<&Mask>, out: &mut Vec<i64>) -> Decoded<()> {
        let Some(rows) = rows else { return self.decode_all(out) };
        let count = vectorized!(rows.count());
        if let Some(frame) = self.plain_frame().filter(|frame| frame.has_random_access() && count < self.len / 4) {
            out.resize(count, 0);
            let (out, mut next) = (out.as_mut_slice(), 0);
            vectorized!(rows.each(|row| {
                out[next] = frame.get(row);
                next += 1;
            }));
            return Ok(());
        }
        self.decode_all(out)?;
        vectorized!(rows.keep(out));
        Ok(())
    }

    fn decode_all(&self, out: &mut Vec<i64>) -> Decoded<()> {
        let Some((runs, lengths)) = self.runs else {
            out.resize(self.len, 0);
            self.decode_series(out);
            return Ok(());
        };
        // Short runs are written as 8 values whatever their length, which spares a branch that cannot be predicted.
        out.resize(self.len + 8 + 2 * runs, 0);
        let (values, spare) = out.split_at_mut(self.len + 8);
        let (heads, run_lengths) = spare.split_at_mut(runs);
        self.decode_series(heads);
        lengths.decode(run_lengths);
        let end = vectorized!(heads.iter().zip(&*run_lengths).try_fold(0, |start, (&head, &length)| {
            match length as usize {
                ..=8 => *values.get_mut(start..)?.first_chunk_mut()? = [head; 8],
                length => values.get_mut(start..)?.get_mut(..length)?.fill(head),
            }
            Some(start + length as usize)
        }));
        out.truncate(self.len);
        require(end == Some(self.len), "runs do not add up to their vector")
    }

    fn decode_series(&self, out: &mut [i64]) {
        match (self.frame, self.first) {
            (None, _) => out.fill(0),
            (Some(frame), None) => frame.decode(out),
            (Some(frame), Some(mut sum)) => {
                out[0] = sum;
                frame.decode(&mut out[1..]);
                for value in &mut out[1..] {
                    sum = sum.wrapping_add(*value);
                    *value = sum;
                }
            }
        }
    }

    /// Which values are in the set. Bits past the last value mean nothing.
    pub(crate) fn choose(&self, set: &Cuts<i128>, scratch: &mut Vec<i64>) -> Decoded<Mask> {
        if let Some(chosen) = self.plain_frame().and_then(|frame| frame.choose(self.len, set)) {
            return Ok(chosen);
        }
        self.decode_all(scratch)?;
        Ok(set.choose(scratch))
    }
}
