//! A store, as it is written and read through one codec.

use std::sync::Arc;

use crate::codec::{Codec, Kind};
use crate::row::Layout;
use crate::store::evict::Storage;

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
}
