//! Running a plan on plain rows and on packed pages, a vector at a time.

use std::convert::Infallible;
use std::ops::Range;

use crate::codec::packed::{Page, Table};
use crate::column::convert::append_field;
use crate::column::cursor::Decoded;
use crate::column::encoding::{Decoder, Encoding};
use crate::column::filter::Cuts;
use crate::column::simd::vectorized;
use crate::column::values::{Batch, Column, Mask, vectors};
use crate::row::Layout;

use super::plan::Plan;

pub(crate) struct Evaluator {
    pub(crate) plan: Plan,
    /// The rows that have passed since it was cleared.
    pub(crate) batch: Batch,
    /// For each output column, the codes of its dictionary, if those are gathered in place of its values.
    pub(super) codes: Vec<Option<Column>>,
    /// For each test, a column for values that have to be extracted or decoded to be tested.
    pub(super) tested: Vec<Column>,
    /// For each test, the codes that pass it in the current group.
    passing: Vec<Option<Cuts<i128>>>,
    pub(super) decoder: Decoder,
    waiting: Waiting,
    /// For each column of the table, where in its page the current vector starts.
    starts: Vec<usize>,
}

impl Evaluator {
    pub(crate) fn new(plan: Plan) -> Self {
        let columns = plan.output.iter().map(|&column| plan.shape(column)).collect();
        Self {
            batch: Batch { len: 0, columns },
            codes: vec![None; plan.output.len()],
            tested: plan.predicate.tests.iter().map(|test| plan.shape(test.column)).collect(),
            passing: Vec::new(),
            decoder: Decoder::default(),
            waiting: Waiting { starts: vec![0; plan.output.len()], ..Waiting::default() },
            starts: vec![0; plan.table.width()],
            plan,
        }
    }

    pub(crate) fn clear(&mut self) {
        self.batch.len = 0;
        self.batch.columns.iter_mut().for_each(Column::clear);
        self.codes.fill(None);
    }

    /// The bytes of the values in the batch.
    pub(crate) fn batch_size(&self) -> usize {
        let columns = self.batch.columns.iter().chain(self.codes.iter().flatten());
        columns.map(|column| column.size(0..column.len())).sum()
    }

    /// Adds those of `rows` of a plain chunk that pass.
    pub(crate) fn add_rows(&mut self, chunk: &[u8], layout: Layout, rows: Range<usize>) {
        let Self { plan, batch, tested, waiting: Waiting { rows: listed, .. }, .. } = self;
        #[cfg_attr(not(feature = "arrow"), expect(irrefutable_let_patterns))]
        let Table::Rows(schema, _) = &plan.table else { unreachable!("the chunk is of rows") };
        for rows in vectors(rows) {
            let mut extract = |field: usize, chosen: Option<&Mask>, out: &mut Column| match chosen {
                None => append_field(chunk, layout, schema, field, rows.clone(), out),
                Some(chosen) => {
                    let count = vectorized!(chosen.list(rows.len(), listed).len());
                    append_field(
                        chunk,
                        layout,
                        schema,
                        field,
                        listed[..count].iter().map(|&row| rows.start + usize::from(row)),
                        out,
                    );
                }
            };
            let mut chosen = Mask::first(rows.len());
            let Ok(()) = plan.predicate.narrow::<Infallible>(&mut chosen, &mut |number, chosen| {
                let (test, values) = (&plan.predicate.tests[number], &mut tested[number]);
                values.clear();
                if chosen.count() > rows.len() / 2 {
                    extract(test.column, None, values);
                    test.apply(values, chosen);
                } else {
                    extract(test.column, Some(chosen), values);
                    test.apply_to_chosen(values, chosen);
                }
                Ok(())
            });
            let count = chosen.count();
            batch.len += count;
            for (&field, out) in plan.output.iter().zip(&mut batch.columns) {
                extract(field, (count < rows.len()).then_some(&chosen), out);
            }
        }
    }

    /// Translates the filter's constants for a group whose columns have these encodings.
    pub(crate) fn enter_group<'a>(&mut self, encoding: impl Fn(usize) -> &'a Encoding) {
        self.passing = self.plan.predicate.tests.iter().map(|test| encoding(test.column).passing_codes(test)).collect();
    }

    /// Adds the rows of a unit that pass, but not its first `skipped`. `page` gives a unit's page of a needed column.
    /// The last rows may be left for [`finish`](Self::finish), which has to be called while their pages can be had.
    #[inline]
    pub(crate) fn add_unit<'a>(
        &mut self,
        (unit, len): (usize, usize),
        skipped: usize,
        page: &impl Fn(usize, usize) -> Page<'a>,
    ) -> Decoded<()> {
        for rows in vectors(0..len) {
            let mut chosen = Mask::first(rows.len());
            if skipped > rows.start {
                chosen.merge(&Mask::first(rows.len().min(skipped - rows.start)), |chosen, skipped| chosen & !skipped);
            }
            self.narrow_vector(unit, rows.clone(), &mut chosen, page)?;
            self.finish(page)?;
            let Self { plan, starts, waiting, .. } = self;
            let passes_all = chosen.0[0] == u64::MAX && chosen.count() == rows.len();
            let count =
                if passes_all { rows.len() } else { vectorized!(chosen.list(rows.len(), &mut waiting.rows).len()) };
            (waiting.unit, waiting.len, waiting.count) = (unit, rows.len(), count);
            waiting.starts.iter_mut().zip(&plan.output).for_each(|(start, &column)| *start = starts[column]);
            if count > rows.len() / 16 {
                self.finish(page)?;
                continue;
            }
            for &column in &plan.output {
                page(unit, column).prefetch(starts[column], rows.len(), &waiting.rows[..count])?;
            }
        }
        Ok(())
    }

    /// Unchooses the rows of a unit's next vector that fail the filter.
    #[inline(always)]
    pub(super) fn narrow_vector<'a>(
        &mut self,
        unit: usize,
        rows: Range<usize>,
        chosen: &mut Mask,
        page: &impl Fn(usize, usize) -> Page<'a>,
    ) -> Decoded<()> {
        let Self { plan, tested, passing, decoder, starts, .. } = self;
        for &column in &plan.needed {
            starts[column] = if rows.start == 0 { 0 } else { page(unit, column).end_of_vector(starts[column])? };
        }
        plan.predicate.narrow(chosen, &mut |number, chosen| {
            let test = &plan.predicate.tests[number];
            let page = page(unit, test.column);
            decoder.room = page.decoded_size;
            let vector = page.vector(starts[test.column], rows.len())?;
            decoder.narrow(vector, test, passing[number].as_ref(), chosen, &mut tested[number])
        })
    }

    /// Decodes the rows that have passed and are waiting.
    #[inline]
    pub(crate) fn finish<'a>(&mut self, page: &impl Fn(usize, usize) -> Page<'a>) -> Decoded<()> {
        let Self { plan, batch, codes, decoder, waiting, .. } = self;
        let count @ 1.. = std::mem::take(&mut waiting.count) else { return Ok(()) };
        let rows = (count < waiting.len).then(|| &waiting.rows[..count]);
        batch.len += count;
        for (index, &column) in plan.output.iter().enumerate() {
            let (page, out) = (page(waiting.unit, column), &mut batch.columns[index]);
            let vector = page.vector(waiting.starts[index], waiting.len)?;
            decoder.room = page.decoded_size;
            match &mut codes[index] {
                Some(codes) => decoder.decode_codes(vector, rows, codes)?,
                None if 2 * count > waiting.len && out.is_empty() => {
                    out.reserve(page.rows, decoder.room);
                    decoder.decode(vector, rows, out)?;
                }
                None => decoder.decode(vector, rows, out)?,
            }
        }
        Ok(())
    }
}

/// The rows of one vector that have passed. If they are few, each is a miss of the processor's cache, so they are
/// prefetched, and decoded only after the next vector has been filtered.
#[derive(Default)]
struct Waiting {
    unit: usize,
    /// How many rows the vector has, and how many of them wait.
    len: usize,
    count: usize,
    /// It starts with those rows, unless they are all.
    rows: Vec<u16>,
    /// For each output column, where in its page the vector starts.
    starts: Vec<usize>,
}
