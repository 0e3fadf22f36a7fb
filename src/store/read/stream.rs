//! Reading a block that is not being kept, straight from its producer.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::codec::Codec;
use crate::memory::TransitMark;
use crate::store::block::{Data, Holder, Part};
use crate::store::evict::Storage;
use crate::store::flight::{self, Cycle};
use crate::store::group::GroupReader;
use crate::store::types::{BlockId, Error};
use crate::store::write::{BoxedSource, Chunker, Computation, Draft, Role};

use super::load::{self, OpenFile};

/// The items that a draft had taken when it ran out of room, and then the rest of its source. So
/// the producer runs once, and each item is delivered once.
pub(super) struct Stream<'p, C: Codec> {
    storage: Arc<Storage>,
    written: Option<OpenFile>,
    held: VecDeque<Part>,
    groups: GroupReader,
    chunker: Chunker<C>,
    /// `None` once it has ended.
    source: Option<BoxedSource<'p, C>>,
    as_objects: bool,
    computation: Computation,
    /// After a failure the items that follow cannot be trusted to be the next ones.
    failure: Option<Error>,
    /// Nor can they after a panic, which leaves this set.
    is_advancing: bool,
}

impl<'p, C: Codec> Stream<'p, C> {
    pub(super) fn new(
        storage: &Arc<Storage>,
        chunker: Chunker<C>,
        source: Option<BoxedSource<'p, C>>,
        as_objects: bool,
        mut computation: Computation,
    ) -> Self {
        computation.pause();
        Self {
            storage: Arc::clone(storage),
            written: None,
            held: VecDeque::new(),
            groups: GroupReader::new(&chunker.codec, chunker.layout),
            chunker,
            source,
            as_objects,
            computation,
            failure: None,
            is_advancing: false,
        }
    }

    pub(super) fn resuming(mut draft: Draft<C>, source: Option<BoxedSource<'p, C>>) -> Self {
        draft.unstage();
        let (as_objects, copy) =
            (draft.takes_objects(), draft.take_file().filter(|copy| copy.file.layout().items() > 0));
        let Draft { storage, chunker, parts, role: Role::Read(computation), .. } = draft else {
            unreachable!("it is being read")
        };
        let mut stream = Self::new(&storage, chunker, source, as_objects, computation);
        stream.written = copy.map(OpenFile::not_kept);
        stream.held = parts;
        stream
    }

    pub(super) fn id(&self) -> &BlockId {
        &self.chunker.id
    }

    /// The next part that reaches past item `position`, and the number of the item after it.
    pub(super) fn next(&mut self, position: u64) -> Result<Option<(Holder, u64)>, Error> {
        if let Some(failure) = &self.failure {
            return Err(failure.clone());
        }
        if std::mem::replace(&mut self.is_advancing, true) {
            return Err(Error::of_panic(self.id()));
        }
        let next = self.advance(position);
        self.is_advancing = false;
        self.failure = next.as_ref().err().cloned();
        next
    }

    fn advance(&mut self, position: u64) -> Result<Option<(Holder, u64)>, Error> {
        let (storage, id) = (Arc::clone(&self.storage), self.id().clone());
        if let Some(file) = &self.written
            && let Some((buffer, progress)) = file.chunk_at(&storage, &id, &mut self.groups, position)?
        {
            return Ok(Some((Holder::Loaded(buffer.into()), progress.end)));
        }
        self.written = None;
        let (mut part, mark) = loop {
            match self.next_part(&storage, &id)? {
                Some((part, _)) if part.end <= position => {}
                Some(found) => break found,
                None => return Ok(None),
            }
        };
        match &part.data {
            Data::Chunk(stored, packing) if !packing.is_plain() => {
                let (chunk, end) =
                    load::unpack(&storage, &id, &mut self.groups, (stored, *packing, part.end), position)?;
                if end < part.end {
                    self.held.push_front(part);
                }
                return Ok(Some((Holder::Loaded(chunk.into()), end)));
            }
            // An object's size is known only once it exists, so the last one may have overrun the charge.
            Data::Objects(segment, _) if segment.bytes() > part.charge.bytes() => {
                let unpaid = segment.bytes() - part.charge.bytes();
                part.charge.merge(
                    storage
                        .allocate_blocking((&id, storage.rule_for(&id)), (0, false), || {
                            storage.budget.transit_loan(unpaid)
                        })?
                        .into_parts()
                        .0,
                );
            }
            _ => {}
        }
        self.groups.close();
        let end = part.end;
        Ok(Some((Holder::Owned(part, mark), end)))
    }

    fn next_part(&mut self, storage: &Storage, id: &BlockId) -> Result<Option<(Part, Option<TransitMark>)>, Error> {
        if let Some(part) = self.held.pop_front() {
            return Ok(Some((part, None)));
        }
        while let Some(source) = &mut self.source {
            self.computation.resume();
            let pull = || self.chunker.pull(&storage.budget, source, self.as_objects);
            let want = flight::producing(storage.catalog.request(&storage.catalog.key(id)), pull);
            let want = want.map_err(|Cycle| Error::Cycle { block: id.clone() })??;
            if want.is_some() {
                self.computation.pause()
            } else {
                self.computation.end()
            }
            if want.is_none() {
                self.source = None;
            }
            if let Some(unplaced) = self.chunker.take() {
                self.computation.bytes += unplaced.bytes();
                let (part, mark) = self.chunker.settle(unplaced);
                return Ok(Some((part, Some(mark))));
            }
            if let Some(want) = want {
                self.chunker.open_blocking(storage, want)?;
            }
        }
        Ok(None)
    }
}

impl<C: Codec> Drop for Stream<'_, C> {
    fn drop(&mut self) {
        self.computation.give_up(&self.storage, &self.chunker.id);
    }
}
