//! A scan's columns and filter, found in its table.

use crate::codec::packed::{Head, Table};
use crate::column::convert::row_domain;
use crate::column::filter::{Bounds, Domain, Predicate};
use crate::column::{Column, ColumnRef, Filter};
use crate::row::RowError;

#[derive(Clone)]
pub(crate) struct Plan {
    pub(crate) table: Table,
    pub(crate) output: Vec<usize>,
    pub(super) predicate: Predicate,
    /// The columns that are given or tested, in order and once each.
    pub(crate) needed: Vec<usize>,
}

impl Plan {
    pub(crate) fn new(
        table: Table,
        columns: impl IntoIterator<Item: Into<ColumnRef>>,
        filter: &Filter,
    ) -> Result<Self, RowError> {
        let output: Vec<_> =
            columns.into_iter().map(|column| position(&table, &column.into())).collect::<Result<_, _>>()?;
        let predicate = Predicate::bind(filter, &|column| position(&table, column).map(|at| (at, domain(&table, at))))?;
        let mut needed: Vec<_> = output.iter().copied().chain(predicate.tests.iter().map(|test| test.column)).collect();
        // Only an array knows how many rows its batch has.
        needed.extend((needed.is_empty() && !table.has_row_items()).then_some(0));
        needed.sort_unstable();
        needed.dedup();
        Ok(Self { table, output, predicate, needed })
    }

    /// Whether its bounds leave it open that a row of the group passes.
    pub(crate) fn may_pass(&self, group: &Head) -> bool {
        self.may_pass_within(|column| &group.sections[column].bounds)
    }

    /// The same for any rows whose columns have these bounds.
    pub(crate) fn may_pass_within<'a>(&self, bounds: impl Fn(usize) -> &'a Bounds) -> bool {
        self.predicate.may_pass(&|test| test.may_pass(bounds(test.column)))
    }

    /// What decoding one unit of the group may take: the values that are given, and those that are tested.
    pub(crate) fn decoded_size(&self, group: &Head) -> (usize, usize) {
        let tested = self.predicate.tests.iter().map(|test| test.column);
        (group.decoded_size(self.output.iter().copied()), group.decoded_size(tested))
    }

    /// An empty column for the values of `column`, as a scan gives and tests them.
    pub(super) fn shape(&self, column: usize) -> Column {
        match &self.table {
            Table::Rows(..) => self.table.shape(column),
            #[cfg(feature = "arrow")]
            Table::Arrow(schema) => super::arrow::flat_shape(schema.field(column).data_type()),
        }
    }
}

pub(super) fn position(table: &Table, column: &ColumnRef) -> Result<usize, RowError> {
    let position = column.position(table.width(), |name| match table {
        Table::Rows(schema, _) => schema.index_of(name).ok(),
        #[cfg(feature = "arrow")]
        Table::Arrow(schema) => schema.index_of(name).ok(),
    });
    position.ok_or_else(|| RowError::NoSuchColumn { column: column.to_string() })
}

fn domain(table: &Table, column: usize) -> Domain {
    match table {
        Table::Rows(schema, _) => row_domain(schema.fields()[column].data_type()),
        #[cfg(feature = "arrow")]
        Table::Arrow(schema) => {
            crate::column::convert::arrow_domain(super::arrow::flat_type(schema.field(column).data_type()))
        }
    }
}
