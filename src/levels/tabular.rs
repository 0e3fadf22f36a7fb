//! The codecs that a trial can measure: those with a schema, which it needs to hash the values and count the nulls.

use crate::codec::{Codec, Columnar, Records, Rows};
use crate::row::{Record, Schema};

/// A codec whose items have columns: [`Records`] or [`Rows`].
pub trait Tabular: Columnar {
    /// The columns.
    fn columns(&self) -> Schema;
}

impl<T: Record> Tabular for Records<T> {
    fn columns(&self) -> Schema {
        T::schema()
    }
}

impl Tabular for Rows {
    fn columns(&self) -> Schema {
        Codec::schema(self).expect("rows have a schema").clone()
    }
}
