//! The codec for opaque byte strings: each item is one payload of a chunk.
#![allow(unsafe_code)]

use crate::row::sealed::Sealed;
use crate::row::table::{self, ChunkBuilder, Format, Shape, SpaceNeeded};
use crate::row::{Layout, Schema, validate};

use super::objects::NoObject;
use super::{Codec, Contents, Encode, ItemError};

/// Blocks of byte strings. Each is read back whole, so each must fit in memory.
///
/// ```
/// use offheap::codec::Bytes;
/// use offheap::{BlockId, BlockManager, Origin, StorageLevel};
///
/// let store = BlockManager::builder().memory(8 << 20).build()?;
/// let (blocks, id) = (store.blocks(Bytes), BlockId::key("pages"));
/// let _ = blocks.put(id.clone(), StorageLevel::OFF_HEAP_ONLY, Origin::Irreplaceable, ["first", "second"])?;
///
/// let chunk = blocks.get(&id)?.expect("it is irreplaceable").next_chunk()?.expect("it has items");
/// assert_eq!(chunk.get(0), Some(&b"first"[..]));
/// # Ok::<(), offheap::BoxError>(())
/// ```
#[derive(Debug, Clone, Copy, Default)]
pub struct Bytes;

impl Sealed for Bytes {}

impl Codec for Bytes {
    type View<'a> = &'a [u8];
    type Object = NoObject;

    fn shape(&self, _: Layout) -> Shape {
        Shape::of_payloads(Format::Bytes)
    }

    fn contents_with(_: Option<&Schema>) -> Contents {
        Contents::Bytes
    }

    fn validate(&self, chunk: &mut [u8]) -> Result<Layout, String> {
        validate::frame(chunk, self.shape(Layout::Compact))?;
        Ok(Layout::Compact)
    }

    #[inline(always)]
    unsafe fn view<'a>(&'a self, chunk: &'a [u8], _: Layout, index: usize) -> &'a [u8] {
        table::payload(chunk, 4, index)
    }

    fn view_object(object: &NoObject) -> &[u8] {
        match *object {}
    }
}

impl<B: AsRef<[u8]>> Encode<Bytes> for B {
    #[inline]
    fn encode(&mut self, _: &Bytes, _: Layout, table: &mut ChunkBuilder<'_>) -> Result<Option<SpaceNeeded>, ItemError> {
        let bytes = B::as_ref(self);
        Ok(table.append_payload(bytes.len(), |out| out.copy_from_slice(bytes)).err())
    }

    fn as_payload(&self) -> Option<&[u8]> {
        Some(self.as_ref())
    }
}
