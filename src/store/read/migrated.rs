//! Reading a block that an earlier process wrote with an earlier version of its record type. The block stays as it is,
//! so that a field which today's type lacks is not lost, and its rows are converted on their way to the reader.

use std::sync::Arc;

use crate::codec::objects::Segment;
use crate::codec::{Codec, Rows};
use crate::row::Layout;
use crate::row::table::{ChunkBuilder, SpaceNeeded};
use crate::store::block::Pinned;
use crate::store::evict::Storage;
use crate::store::types::{BlockId, StorageLevel};
use crate::store::write::{Chunker, Computation, Copier, Fault, Migrator, Source, Target};

use super::reader::Reader;
use super::stream::Stream;

struct Converted<C: Codec> {
    storage: Arc<Storage>,
    id: BlockId,
    migrator: Migrator,
    old: Reader<'static, Rows>,
    /// Converted rows that did not fit the reader's last chunk.
    rest: Option<Pinned<C>>,
}

pub(super) fn reader<'p, C: Codec>(
    target: &Target<'_, C>,
    id: &BlockId,
    migrator: Migrator,
    old: Reader<'static, Rows>,
) -> Reader<'p, C> {
    let Target { storage, codec, layout } = target;
    let source = Box::new(Converted { storage: Arc::clone(storage), id: id.clone(), migrator, old, rest: None });
    let chunker = Chunker::new(id.clone(), codec.clone(), *layout);
    let computation = Computation::start(storage, id, StorageLevel::NONE, None);
    Reader::of_stream(codec, *layout, Stream::new(storage, chunker, Some(source), false, computation))
}

impl<C: Codec> Source<C> for Converted<C> {
    fn encode(
        &mut self,
        codec: &C,
        layout: Layout,
        table: &mut ChunkBuilder<'_>,
    ) -> Result<Option<SpaceNeeded>, Fault> {
        loop {
            let convert = || self.migrator.next_chunk(&self.storage, &self.id, codec, |_| self.old.next_chunk());
            let next = self.rest.take().map_or_else(convert, |rest| Ok(Some(rest)));
            let Some(chunk) = next.map_err(|error| Fault::Producer(error.into()))? else { return Ok(None) };
            let mut copier = Copier::new(&chunk, codec, 0..chunk.len()).expect("it has this codec");
            if let Some(needs) = copier.encode(codec, layout, table)? {
                let copied = chunk.len() - copier.remaining();
                self.rest = Some(chunk.skip(copied));
                return Ok(Some(needs));
            }
        }
    }

    fn gather(&mut self, _: &mut Segment<C::Object>, _: usize) -> Result<bool, Fault> {
        unreachable!("the stream was asked for chunks, and not for objects")
    }
}
