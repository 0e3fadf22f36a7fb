//! Reading some columns of the rows that pass a filter.

use std::fmt;
use std::time::Instant;

use crate::codec::packed::Table;
use crate::codec::scan::{Evaluator, Plan};
use crate::codec::{Codec, Columnar, ItemError};
use crate::column::{Batch, ColumnRef, Filter};
use crate::row::Layout;
use crate::row::table::{ChunkBuilder, ChunkCursor};
use crate::store::group::{Fault, GroupAt, OpenGroup};
use crate::store::types::{BlockId, Error};
use crate::store::write::{BoxedSource, Copier, Fault as SourceFault, Source};

use super::reader::Reader;

/// A batch from a group of packed rows is cut once it has this many, so that a selective filter gives few batches.
const ENOUGH_ROWS: usize = 512;
/// Objects are scanned as rows, this many bytes of them at a time.
const ENCODED_BYTES: usize = 32 << 10;

/// Gives some columns of the rows of a block that pass a filter, in order. [`Reader::scan`] starts one.
///
/// A batch is the caller's memory, like any other value that is copied out of the store. It has about a chunk's worth
/// of rows at most, or those of one stored Arrow batch.
pub struct Scan<'p, C: Columnar> {
    feed: Feed<'p, C>,
    pub(super) state: State,
    #[cfg(feature = "arrow")]
    held: super::batches::Held<C>,
    /// After a failure, some rows may have been passed over.
    pub(super) failure: Option<Error>,
}

enum Feed<'p, C: Codec> {
    Stored(Reader<'p, C>),
    /// The items of a partition that is not stored, until they end.
    Produced(C, BlockId, Option<BoxedSource<'p, C>>),
}

pub(super) struct State {
    pub(super) evaluator: Evaluator,
    /// The opening of a group that the filter's constants were translated for.
    pub(super) entered: Option<u64>,
    encoded: Vec<u8>,
    #[cfg(feature = "arrow")]
    pub(super) arrow: ArrowState,
}

#[cfg(feature = "arrow")]
pub(super) struct ArrowState {
    pub(super) output: crate::codec::scan::ArrowOutput,
    /// Whether the current call gives Arrow.
    pub(super) is_wanted: bool,
    /// The rows that passed and their number, if they were filtered as arrays.
    pub(super) arrays: Option<(Vec<arrow_array::ArrayRef>, usize)>,
    pub(super) needs_arrays: bool,
    /// In a block of Arrow batches, the number of the next one.
    pub(super) next_batch: u64,
    pub(super) probes: Vec<std::sync::Arc<dyn crate::codec::scan::Probe>>,
}

impl<'p, C: Columnar> Reader<'p, C> {
    /// Reads `columns`, by name or position, of the remaining rows that pass `filter`.
    ///
    /// It gives the same at every level. On [packed](crate::Compression::Columns) data it skips groups of rows whose
    /// bounds rule them out, tests numbers and dictionary codes without decoding them, and from disk reads only the
    /// columns that it needs.
    ///
    /// ```
    /// use offheap::column::col;
    /// use offheap::{BlockId, BlockManager, Record, StorageLevel};
    ///
    /// #[derive(Record)]
    /// struct Sale {
    ///     day: i32,
    ///     cents: i64,
    /// }
    ///
    /// let store = BlockManager::builder().memory(64 << 20).build()?;
    /// let sales = || (0..100_000).map(|number| Sale { day: number / 1000, cents: 250 });
    /// let reader = store.get_or_compute(BlockId::rdd(0, 0), StorageLevel::MEMORY_ONLY_SER, sales)?;
    ///
    /// let (mut scan, mut sum) = (reader.scan(["cents"], &col("day").between(10, 11))?, 0);
    /// while let Some(batch) = scan.next_batch()? {
    ///     sum += batch.columns()[0].values::<i64>()?.iter().sum::<i64>();
    /// }
    /// assert_eq!(sum, 2000 * 250);
    /// # Ok::<(), offheap::Error>(())
    /// ```
    ///
    /// # Errors
    /// A column does not exist, or cannot be compared with its constant.
    pub fn scan(
        self,
        columns: impl IntoIterator<Item: Into<ColumnRef>>,
        filter: &Filter,
    ) -> Result<Scan<'p, C>, Error> {
        let plan = plan_for(self.codec(), columns, filter)?;
        Ok(self.scan_by(plan))
    }

    pub(crate) fn scan_by(self, plan: Plan) -> Scan<'p, C> {
        Scan::new(self.position(), Feed::Stored(self), plan)
    }
}

pub(crate) fn plan_for<C: Columnar>(
    codec: &C,
    columns: impl IntoIterator<Item: Into<ColumnRef>>,
    filter: &Filter,
) -> Result<Plan, Error> {
    let table = codec.table_source().table(Layout::Compact).expect("a columnar codec has a table");
    Ok(Plan::new(table, columns, filter)?)
}

impl<'p, C: Columnar> Scan<'p, C> {
    #[cfg_attr(not(feature = "arrow"), expect(unused_variables))]
    fn new(first_item: u64, feed: Feed<'p, C>, plan: Plan) -> Self {
        let state = State {
            #[cfg(feature = "arrow")]
            arrow: ArrowState {
                output: crate::codec::scan::ArrowOutput::new(&plan),
                is_wanted: false,
                arrays: None,
                probes: Vec::new(),
                needs_arrays: plan.needs_arrays(),
                next_batch: first_item.div_ceil(plan.table.width().max(1) as u64),
            },
            evaluator: Evaluator::new(plan),
            entered: None,
            encoded: Vec::new(),
        };
        Self {
            feed,
            state,
            #[cfg(feature = "arrow")]
            held: super::batches::Held::none(),
            failure: None,
        }
    }

    pub(crate) fn of_source(codec: C, id: BlockId, source: BoxedSource<'p, C>, plan: Plan) -> Self {
        Self::new(0, Feed::Produced(codec, id, Some(source)), plan)
    }

    /// The next rows that pass, or `None` at the end.
    ///
    /// # Errors
    /// Those of [`Reader::next_chunk`]. The batches before an error are right, but are not all.
    pub fn next_batch(&mut self) -> Result<Option<&Batch>, Error> {
        self.advance()?;
        #[cfg(feature = "arrow")]
        if let Some(arrays) = self.state.arrow.arrays.take() {
            self.state.evaluator.add_arrays(arrays)?;
        }
        Ok(Some(&self.state.evaluator.batch).filter(|batch| batch.len() > 0))
    }

    /// Reads until some rows have passed, or the block ends.
    pub(super) fn advance(&mut self) -> Result<(), Error> {
        self.failure.clone().map_or(Ok(()), Err)?;
        while self.step().inspect_err(|error| self.failure = Some(error.clone()))? && !self.state.has_rows() {}
        Ok(())
    }

    /// Returns false at the end.
    fn step(&mut self) -> Result<bool, Error> {
        let state = &mut self.state;
        state.evaluator.clear();
        let reader = match &mut self.feed {
            Feed::Stored(reader) => reader,
            Feed::Produced(codec, id, source) => {
                if let Some(items) = source
                    && !state.add_encoded(codec, items).map_err(|fault| fault.in_block(id))?
                {
                    *source = None;
                }
                return Ok(source.is_some());
            }
        };
        #[cfg(feature = "arrow")]
        if !state.evaluator.plan.table.has_row_items() {
            return state.add_batch(reader, &mut self.held);
        }
        let position = reader.position();
        if reader.with_group(|group, at, table, last| state.add_units(group, at, table, position, last))? {
            return Ok(true);
        }
        let Some(chunk) = reader.next_chunk()? else { return Ok(false) };
        match chunk.chunk() {
            Some((bytes, first)) => state.evaluator.add_rows(bytes, chunk.layout(), first..first + chunk.len()),
            None => {
                let mut objects = Copier::new(&chunk, reader.codec(), 0..chunk.len()).expect("it has this codec");
                while state.add_encoded(reader.codec(), &mut objects).map_err(Self::of_objects)? {}
            }
        }
        Ok(true)
    }

    fn of_objects(fault: SourceFault) -> Error {
        let SourceFault::Item(ItemError::Row(error)) = fault else { unreachable!("copying fails only for a row") };
        error.into()
    }
}

impl State {
    fn has_rows(&self) -> bool {
        #[cfg(feature = "arrow")]
        if self.arrow.arrays.is_some() {
            return true;
        }
        self.evaluator.batch.len() > 0
    }

    /// Encodes some of the source's items as rows, and scans those. Returns whether it has more.
    fn add_encoded<C: Codec>(&mut self, codec: &C, source: &mut impl Source<C>) -> Result<bool, SourceFault> {
        let bytes = &mut self.encoded;
        bytes.resize(bytes.len().max(ENCODED_BYTES), 0);
        let mut fill = ChunkCursor::empty(bytes.len());
        let needs = source.encode(codec, Layout::Compact, &mut ChunkBuilder { bytes, fill: &mut fill })?;
        fill.seal(bytes, codec.shape(Layout::Compact), 0);
        self.evaluator.add_rows(bytes, Layout::Compact, 0..fill.items);
        let needed =
            needs.map(|needs| needs.checked()).transpose().map_err(|error| SourceFault::Item(ItemError::Row(error)))?;
        bytes.resize(needed.unwrap_or(0).max(ENCODED_BYTES), 0);
        Ok(needed.is_some())
    }

    /// Scans a group of rows from item `position` on, until enough have passed. `last` is kept at the last unit done.
    fn add_units(
        &mut self,
        group: &mut OpenGroup,
        at: GroupAt<'_>,
        table: &Table,
        position: u64,
        last: &mut Option<usize>,
    ) -> Result<(), Fault> {
        let units = group.piece_at(position)..group.head.units.len();
        if !self.evaluator.plan.may_pass(&group.head) {
            *last = Some(units.end - 1);
            return Ok(());
        }
        let (given, _charge) = self.enter(group, at, table)?;
        let (started, mut plain_bytes) = (Instant::now(), 0);
        let (mut next, mut is_enough) = (units.start, false);
        let skipped = (position - group.first_item) as usize + group.head.units[next] - group.head.pieces[next].end;
        while next < units.end && !is_enough {
            let loaded = group.load(at, next, &self.evaluator.plan.needed, true)?;
            let (evaluator, page) = (&mut self.evaluator, |unit, column| group.page(at, unit, column));
            while next < loaded && !is_enough {
                evaluator.add_unit(
                    (next, group.head.units[next]),
                    if next == units.start { skipped } else { 0 },
                    &page,
                )?;
                (plain_bytes, next) = (plain_bytes + group.head.pieces[next].chunk_len, next + 1);
                is_enough = evaluator.batch.len() >= ENOUGH_ROWS || evaluator.batch_size() > given / 2;
            }
            evaluator.finish(&page)?;
            *last = Some(next - 1);
        }
        at.note_unpacked(plain_bytes, started);
        Ok(())
    }

    /// Opens the needed columns of a group, and pays for decoding a unit and a half. Returns what one unit may give.
    pub(super) fn enter(
        &mut self,
        group: &mut OpenGroup,
        at: GroupAt<'_>,
        table: &Table,
    ) -> Result<(usize, impl Sized + use<>), Fault> {
        let plan = &self.evaluator.plan;
        let (given, tested) = plan.decoded_size(&group.head);
        let chunk = at.storage.budget.chunk;
        // An Arrow batch is the caller's memory from the start, however large the one that was stored.
        let bytes = if table.has_row_items() { given + given / 2 } else { given.min(chunk) } + tested.min(chunk / 2);
        let charge = group
            .open(at, table, (&plan.needed, plan.needed.len()), bytes, || at.storage.budget.transit_loan(bytes))?;
        let encoding = |column| &group.column(column).encoding;
        if self.entered.replace(group.opening) != Some(group.opening) {
            #[cfg(feature = "arrow")]
            self.arrow.output.enter_group(plan, encoding);
            self.evaluator.enter_group(encoding);
        }
        #[cfg(feature = "arrow")]
        if self.arrow.is_wanted {
            self.arrow.output.ask_for_codes(&mut self.evaluator);
        }
        Ok((given, charge))
    }
}

impl<C: Columnar> fmt::Debug for Scan<'_, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scan").field("columns", &self.state.evaluator.plan.output).finish_non_exhaustive()
    }
}
