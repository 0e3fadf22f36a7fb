//! A store, as it is written and read through one codec.

use std::sync::Arc;

use crate::codec::{Codec, Kind};
use crate::row::Layout;
use crate::store::evict::Storage;
use crate::store::types::{BlockId, Error};

#[derive(Clone)]
pub(crate) struct Target<'s, C> {
    pub(crate) storage: &'s Arc<Storage>,
    pub(crate) codec: C,
    /// The layout that rows are written in.
    pub(crate) layout: Layout,
}

impl<C: Codec> Target<'_, C> {
    #[inline]
    pub(crate) fn kind(&self) -> Kind<'_> {
        Kind::of(&self.codec, self.layout)
    }

    pub(crate) fn wrong_type(&self, id: &BlockId, stored: &Kind<'_>) -> Error {
        Error::WrongType { block: id.clone(), stored: stored.to_string(), requested: self.kind().name_beside(stored) }
    }
}
