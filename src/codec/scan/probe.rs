//! Tests that an engine runs in the middle of a scan of Arrow batches, such as whether a key is in a join's hash table.
//! Only their columns are decoded for them, and the other columns are decoded for the rows that pass.

use std::sync::Arc;

use arrow_array::{ArrayRef, BooleanArray};
use arrow_buffer::BooleanBuffer;
use arrow_schema::Schema;
use arrow_select::filter::FilterBuilder;

use crate::codec::packed::Page;
use crate::column::Column;
use crate::column::convert::to_array;
use crate::column::cursor::Decoded;
use crate::column::encoding::{Decoder, Vector};
use crate::column::values::{Mask, vectors};
use crate::row::RowError;

use super::arrow::{failed, flat_type};
use super::evaluator::Evaluator;

/// An engine's test of the rows that have passed a scan's filter.
pub trait Probe: Send + Sync {
    /// The positions among the scan's columns of those to test in the next `rows` rows. With none, all rows pass.
    fn columns(&self, rows: usize) -> Vec<usize>;

    /// Which rows pass, given those columns. `None` passes them all.
    fn test(&self, arrays: Vec<ArrayRef>) -> Option<BooleanBuffer>;
}

fn test(probe: &dyn Probe, arrays: Vec<ArrayRef>, rows: usize) -> Option<BooleanBuffer> {
    (!arrays.is_empty()).then(|| probe.test(arrays))?.filter(|passes| passes.len() == rows)
}

impl Evaluator {
    /// Adds the rows of a unit that pass the filter and then each probe. `schema` is that of the scan's columns.
    pub(crate) fn add_probed_unit<'a>(
        &mut self,
        (unit, len): (usize, usize),
        page: &impl Fn(usize, usize) -> Page<'a>,
        probes: &[Arc<dyn Probe>],
        schema: &Schema,
    ) -> Result<(), RowError> {
        let mut masks: Vec<_> = vectors(0..len).map(|rows| Mask::first(rows.len())).collect();
        vectors(0..len).zip(&mut masks).try_for_each(|(rows, mask)| self.narrow_vector(unit, rows, mask, page))?;
        let (Self { plan, batch, codes, decoder, .. }, mut chosen) = (self, Chosen::of(&masks, len));
        for probe in probes {
            if chosen.count == 0 {
                return Ok(());
            }
            let mut decode = |index: usize| {
                let (column, field) = (plan.output[index], schema.field(index));
                let mut values = plan.shape(column);
                chosen.decode(page(unit, column), decoder, Decoder::decode, &mut values)?;
                to_array(values, flat_type(field.data_type())).map_err(|error| RowError::value(field.name(), error))
            };
            let arrays = probe.columns(chosen.count).into_iter().map(&mut decode).collect::<Result<_, _>>()?;
            test(&**probe, arrays, chosen.count).inspect(|passes| chosen.keep(passes));
        }
        batch.len += chosen.count;
        for ((&column, values), codes) in plan.output.iter().zip(&mut batch.columns).zip(codes) {
            match codes {
                Some(codes) => chosen.decode(page(unit, column), decoder, Decoder::decode_codes, codes)?,
                None => chosen.decode(page(unit, column), decoder, Decoder::decode, values)?,
            }
        }
        Ok(())
    }

    /// The same for the scan's columns as arrays, which have `rows` rows.
    pub(crate) fn probe_arrays(
        (mut arrays, mut rows): (Vec<ArrayRef>, usize),
        probes: &[Arc<dyn Probe>],
    ) -> Result<(Vec<ArrayRef>, usize), RowError> {
        for probe in probes {
            let wanted = probe.columns(rows).into_iter().map(|index| Arc::clone(&arrays[index])).collect();
            let Some(passes) = test(&**probe, wanted, rows) else { continue };
            let filter = FilterBuilder::new(&BooleanArray::new(passes, None)).optimize().build();
            arrays = arrays.iter().map(|array| filter.filter(array).map_err(failed)).collect::<Result<_, _>>()?;
            rows = filter.count();
        }
        Ok((arrays, rows))
    }
}

type Decode = fn(&mut Decoder, Vector<'_>, Option<&[u16]>, &mut Column) -> Decoded<()>;

/// The rows of a unit that have passed so far.
struct Chosen {
    /// For each vector, its length and its rows that have passed, or `None` if all have.
    vectors: Vec<(usize, Option<Vec<u16>>)>,
    count: usize,
}

impl Chosen {
    fn of(masks: &[Mask], len: usize) -> Self {
        let mut room = Vec::new();
        let listed = |(mask, rows): (&Mask, std::ops::Range<usize>)| {
            (rows.len(), (mask.count() < rows.len()).then(|| mask.list(rows.len(), &mut room).to_vec()))
        };
        Self {
            vectors: masks.iter().zip(vectors(0..len)).map(listed).collect(),
            count: masks.iter().map(Mask::count).sum(),
        }
    }

    /// `passes` has a bit for each row that is chosen.
    fn keep(&mut self, passes: &BooleanBuffer) {
        let mut start = 0;
        for (len, rows) in &mut self.vectors {
            let count = rows.as_ref().map_or(*len, Vec::len);
            let passes = passes.slice(start, count);
            start += count;
            if passes.count_set_bits() < count {
                *rows = Some(match rows {
                    Some(rows) => passes.set_indices().map(|index| rows[index]).collect(),
                    None => passes.set_indices().map(|index| index as u16).collect(),
                });
            }
        }
        self.count = passes.count_set_bits();
    }

    fn decode(&self, page: Page<'_>, decoder: &mut Decoder, decode: Decode, out: &mut Column) -> Decoded<()> {
        if 2 * self.count > page.rows {
            out.reserve(page.rows.min(page.decoded_size), page.decoded_size);
        }
        let mut start = 0;
        decoder.room = page.decoded_size;
        for (len, rows) in &self.vectors {
            if rows.as_ref().is_none_or(|rows| !rows.is_empty()) {
                decode(decoder, page.vector(start, *len)?, rows.as_deref(), out)?;
            }
            start = page.end_of_vector(start)?;
        }
        Ok(())
    }
}
