//! The items of a pinned chunk, as the source of another block.

use std::ops::Range;

use crate::codec::objects::Segment;
use crate::codec::{Codec, ItemError};
use crate::row::Layout;
use crate::row::table::{ChunkBuilder, SpaceNeeded};
use crate::store::block::Pinned;

use super::source::{Fault, Source};

/// It copies byte for byte where both sides have one form.
pub(crate) struct Copier<'a, C: Codec> {
    from: &'a Pinned<C>,
    rest: Range<usize>,
}

impl<'a, C: Codec> Copier<'a, C> {
    /// `None` if `codec`, the other block's, has another schema, or `items` reaches past the end.
    pub(crate) fn new(from: &'a Pinned<C>, codec: &C, items: Range<usize>) -> Option<Self> {
        let is_valid = from.codec().schema() == codec.schema() && items.start <= items.end && items.end <= from.len();
        is_valid.then_some(Self { from, rest: items })
    }

    pub(crate) fn remaining(&self) -> usize {
        self.rest.len()
    }
}

impl<C: Codec> Source<C> for Copier<'_, C> {
    fn encode(
        &mut self,
        codec: &C,
        layout: Layout,
        table: &mut ChunkBuilder<'_>,
    ) -> Result<Option<SpaceNeeded>, Fault> {
        let shape = codec.shape(layout);
        let same_form = self.from.chunk().filter(|_| shape == codec.shape(self.from.layout()));
        while !self.rest.is_empty() {
            let needs = match same_form {
                Some((chunk, first)) => table.append_copy(shape, chunk, first + self.rest.start).err(),
                None => codec
                    .encode_view(self.from.get(self.rest.start).expect("the range was checked"), layout, table)
                    .map_err(|error| Fault::Item(ItemError::Row(error)))?,
            };
            if needs.is_some() {
                return Ok(needs);
            }
            self.rest.start += 1;
        }
        Ok(None)
    }

    fn gather(&mut self, segment: &mut Segment<C::Object>, target: usize) -> Result<bool, Fault> {
        for item in self.from.iter_within(self.rest.clone()) {
            self.rest.start += 1;
            segment.push(C::to_object(item));
            if segment.is_full(target) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
