//! Scanning blocks of Arrow batches, and giving any scan's rows as Arrow batches.

use std::time::Instant;

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;

use crate::codec::scan::Evaluator;
use crate::codec::{Codec, Columnar};
use crate::column::ColumnRef;
use crate::store::group::GroupBytes;
use crate::store::types::Error;

use super::batches::Held;
use super::reader::Reader;
use super::scan::{ArrowState, Scan, State};

impl<C: Columnar> Scan<'_, C> {
    /// Has [`next_arrow`](Self::next_arrow) give these string or binary columns as dictionary arrays with `Int32` keys.
    /// Where a column is packed with a dictionary, its strings are then never expanded.
    ///
    /// # Errors
    /// A column is of another type, or is not among those that the scan gives.
    pub fn with_dictionaries(mut self, columns: impl IntoIterator<Item: Into<ColumnRef>>) -> Result<Self, Error> {
        let State { evaluator, arrow, .. } = &mut self.state;
        columns.into_iter().try_for_each(|column| arrow.output.give_as_dictionary(&evaluator.plan, &column.into()))?;
        self.state.entered = None;
        Ok(self)
    }

    #[cfg(feature = "internals")]
    pub(crate) fn give_as(&mut self, schema: SchemaRef) {
        self.state.arrow.output.schema = schema;
        self.state.entered = None;
    }

    /// The schema of the batches that [`next_arrow`](Self::next_arrow) gives.
    pub fn arrow_schema(&self) -> &SchemaRef {
        &self.state.arrow.output.schema
    }

    /// As [`next_batch`](Self::next_batch), but as an Arrow batch. Arrays of a block of Arrow batches that is off-heap
    /// may point into the arena, and then pin the block while they live.
    ///
    /// # Errors
    /// Those of `next_batch`, or a value has no Arrow form, such as a string that is not UTF-8.
    pub fn next_arrow(&mut self) -> Result<Option<RecordBatch>, Error> {
        self.state.arrow.is_wanted = true;
        let advanced = self.advance();
        let State { evaluator, arrow, .. } = &mut self.state;
        arrow.is_wanted = false;
        advanced?;
        Ok(match arrow.arrays.take() {
            Some(arrays) => Some(arrow.output.of_arrays(arrays)?),
            None => (evaluator.batch.len() > 0).then(|| arrow.output.take(evaluator)).transpose()?,
        })
    }
}

impl State {
    /// Scans the next batch of a block of Arrow batches, or passes over some. Returns false at the end.
    pub(super) fn add_batch<C: Codec>(
        &mut self,
        reader: &mut Reader<'_, C>,
        held: &mut Held<C>,
    ) -> Result<bool, Error> {
        let (plan, number) = (&self.evaluator.plan, self.arrow.next_batch);
        let (width, first, last) = (plan.table.width() as u64, plan.needed[0], plan.needed[plan.needed.len() - 1]);
        let item = |number: u64, column: usize| number.saturating_mul(width).saturating_add(column as u64);
        let mut needs_arrays = held.keep_for(item(number, first)) || self.arrow.needs_arrays;
        reader.seek(item(number, first));
        let is_packed = !needs_arrays
            && reader.with_group(|group, at, table, done| {
                // A batch may have its first columns in this group, and its others in the next.
                needs_arrays = item(number, last) >= at.end;
                if needs_arrays {
                    return Ok(());
                }
                let mut last_done = (at.end - 1 - last as u64) / width;
                if self.evaluator.plan.may_pass(&group.head) {
                    // Pages that are too long to be held together are read one at a time.
                    let pages =
                        self.evaluator.plan.needed.iter().map(|&column| group.head.sections[column].longest_page);
                    needs_arrays =
                        matches!(at.bytes, GroupBytes::File(..)) && pages.sum::<usize>() > at.storage.budget.chunk;
                    if needs_arrays {
                        return Ok(());
                    }
                    let (_, _charge) = self.enter(group, at, table)?;
                    let piece = group.piece_at(item(number, first));
                    let (unit, _) = group.head.pages_of(piece);
                    group.load(at, unit, &self.evaluator.plan.needed, false)?;
                    let started = Instant::now();
                    let page = |unit, column| group.page(at, unit, column);
                    let (unit, ArrowState { probes, output, .. }) = ((unit, group.head.units[unit]), &self.arrow);
                    if probes.is_empty() {
                        self.evaluator.add_unit(unit, 0, &page)?;
                        self.evaluator.finish(&page)?;
                    } else {
                        self.evaluator.add_probed_unit(unit, &page, probes, &output.schema)?;
                    }
                    let pieces =
                        self.evaluator.plan.needed.iter().map(|column| &group.head.pieces[piece + column - first]);
                    at.note_unpacked(pieces.map(|piece| piece.chunk_len).sum(), started);
                    last_done = number;
                }
                (*done, self.arrow.next_batch) = (Some(group.piece_at(item(last_done, last))), last_done + 1);
                Ok(())
            })?;
        if is_packed && !needs_arrays {
            return Ok(true);
        }
        let plan = &self.evaluator.plan;
        let Some(arrays) = reader.arrays(&plan.table, number, &plan.needed, held)? else { return Ok(false) };
        self.arrow.next_batch += 1;
        self.arrow.arrays = Some(Evaluator::probe_arrays(self.evaluator.filter_arrays(&arrays)?, &self.arrow.probes)?)
            .filter(|(_, len)| *len > 0);
        Ok(true)
    }
}
