//! The columns of a codec whose items make a table.

use std::borrow::Cow;

#[cfg(feature = "arrow")]
use arrow_schema::SchemaRef;

use crate::column::Column;
use crate::column::convert::row_shape;
use crate::row::{Layout, Schema, table};

#[derive(Clone)]
pub enum Table {
    Rows(Schema, Layout),
    #[cfg(feature = "arrow")]
    Arrow(SchemaRef),
}

/// Where to get a codec's [`Table`]. It costs nothing to make, so that a put which never needs the table pays nothing.
#[derive(Clone)]
pub enum TableSource<'a> {
    /// The items are not a table.
    None,
    Record(fn() -> Schema),
    Rows(Cow<'a, Schema>),
    #[cfg(feature = "arrow")]
    Arrow(Cow<'a, SchemaRef>),
}

impl TableSource<'_> {
    pub(crate) fn table(&self, layout: Layout) -> Option<Table> {
        match self {
            Self::None => None,
            Self::Record(schema) => Some(Table::Rows(schema(), layout)),
            Self::Rows(schema) => Some(Table::Rows(schema.as_ref().clone(), layout)),
            #[cfg(feature = "arrow")]
            Self::Arrow(schema) => Some(Table::Arrow(schema.as_ref().clone())),
        }
    }

    /// A copy that borrows nothing. `schema` equals its own run-time schema, if it has one.
    pub(crate) fn holding(&self, schema: Option<Schema>) -> TableSource<'static> {
        match self {
            Self::None => TableSource::None,
            Self::Record(schema) => TableSource::Record(*schema),
            Self::Rows(own) => TableSource::Rows(Cow::Owned(schema.unwrap_or_else(|| own.as_ref().clone()))),
            #[cfg(feature = "arrow")]
            Self::Arrow(schema) => TableSource::Arrow(Cow::Owned(schema.as_ref().clone())),
        }
    }
}

impl Table {
    /// How many columns it has.
    pub(crate) fn width(&self) -> usize {
        match self {
            Self::Rows(schema, _) => schema.fields().len(),
            #[cfg(feature = "arrow")]
            Self::Arrow(schema) => schema.fields().len(),
        }
    }

    /// Whether each item is a row. Otherwise it is one column of a batch.
    pub(crate) fn has_row_items(&self) -> bool {
        matches!(self, Self::Rows(..))
    }

    /// An empty column of the type that `column` is packed as.
    pub(crate) fn shape(&self, column: usize) -> Column {
        match self {
            Self::Rows(schema, _) => row_shape(schema.fields()[column].data_type()),
            #[cfg(feature = "arrow")]
            Self::Arrow(schema) => super::arrays::shape(schema.field(column).data_type()),
        }
    }

    /// How many rows a plain chunk is worth. A batch's rows are shared out among its columns.
    pub(crate) fn rows_in(&self, chunk: &[u8]) -> usize {
        match self {
            Self::Rows(..) => table::item_count(chunk),
            #[cfg(feature = "arrow")]
            Self::Arrow(_) => super::arrays::values_in(chunk) / self.width(),
        }
    }

    /// Whether a group that ends after this many of a block's items has its last unit whole.
    pub(crate) fn ends_unit(&self, items: u64) -> bool {
        self.has_row_items() || items.is_multiple_of(self.width() as u64)
    }
}
