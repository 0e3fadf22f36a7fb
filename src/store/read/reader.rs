//! The cursor over a block, wherever it is.
#![allow(unsafe_code)]

use std::fmt;
use std::sync::Arc;

use crate::arena::Buffer;
use crate::codec::Codec;
use crate::codec::packed::Table;
use crate::disk::Packing;
use crate::memory::InTransit;
use crate::row::Layout;
use crate::store::block::{Data, Flag, Holder, Pin, Pinned, Value};
use crate::store::evict::Storage;
use crate::store::group::{Fault, GroupAt, GroupBytes, GroupReader, OpenGroup, Progress};
use crate::store::types::{BlockId, Error, Placement};

use super::errand::Errand;
use super::load::{self, OpenFile};
use super::stream::Stream;

/// Reads one block from start to end, or from any item on.
///
/// It pins the block: a copy in memory is not evicted, and a file is not deleted, while it lives.
/// It is `Send`, and `'static` unless it owns a producer that borrows.
///
/// ```
/// use offheap::{BlockId, BlockManager, StorageLevel};
///
/// let store = BlockManager::builder().memory(8 << 20).build()?;
/// let mut reader = store.get_or_compute(BlockId::rdd(0, 0), StorageLevel::AUTO, || 0..100_i64)?;
/// reader.seek(90);
/// let mut sum = 0;
/// reader.for_each(|number| sum += number)?;
/// assert_eq!(sum, 945);
/// # Ok::<(), offheap::Error>(())
/// ```
pub struct Reader<'p, C: Codec> {
    codec: C,
    layout: Layout,
    position: u64,
    supply: Supply<'p, C>,
}

/// Only the first is not boxed, so that a hit builds and drops as little as it can.
enum Supply<'p, C: Codec> {
    InPlace(Pin),
    Other(Box<Other<'p, C>>),
}

enum Other<'p, C: Codec> {
    Compressed(Pin, Arc<Storage>, BlockId, GroupReader),
    Disk(FileRead<'p, C>),
    Stream(Box<StreamRead<'p, C>>),
    /// The reader itself is on another thread, loading a chunk. These are its placement and its number of items.
    Away(Errand<Loading<'p, C>>, Option<Placement>, Option<u64>),
}

struct Loading<'p, C: Codec> {
    reader: Reader<'p, C>,
    from: u64,
    loaded: Option<Result<Option<Pinned<C>>, Error>>,
}

pub(super) struct FileRead<'p, C: Codec> {
    pub(super) storage: Arc<Storage>,
    pub(super) id: BlockId,
    pub(super) file: OpenFile,
    pub(super) recovery: Option<Box<dyn Recover<'p, C> + 'p>>,
    /// The furthest that it has delivered.
    pub(super) delivered: Progress,
    groups: GroupReader,
}

impl<C: Codec> FileRead<'_, C> {
    fn chunk_at(&mut self, position: u64) -> Result<Option<(InTransit<Buffer>, Progress)>, Fault> {
        let loaded = self.file.take_only_chunk(position);
        loaded.map_or_else(
            || self.file.chunk_at(&self.storage, &self.id, &mut self.groups, position),
            |loaded| Ok(Some(loaded)),
        )
    }

    fn note(&mut self, progress: Progress) {
        if progress.end > self.delivered.end {
            self.delivered = progress;
        }
    }
}

/// Goes on with a read whose file could not be read.
pub(super) trait Recover<'p, C: Codec>: Send {
    /// A reader of the recomputed block, positioned after the frames that `old` has delivered.
    fn resume(self: Box<Self>, old: &FileRead<'p, C>, codec: &C, layout: Layout) -> Result<Reader<'p, C>, Error>;
}

struct StreamRead<'p, C: Codec> {
    stream: Stream<'p, C>,
    /// The items before this one are gone.
    passed: u64,
    /// A chunk that was handed back. It ends at `passed`.
    returned: Option<Pinned<C>>,
}

impl<C: Codec> Supply<'_, C> {
    #[inline(never)]
    fn compressed(pin: Pin, storage: &Arc<Storage>, id: &BlockId, codec: &C) -> Self {
        let groups = GroupReader::new(codec, pin.class().kind.layout);
        Self::Other(Box::new(Other::Compressed(pin, Arc::clone(storage), id.clone(), groups)))
    }
}

type StoredChunk<'a> = (&'a [u8], Packing);

/// The part of a copy in memory that has the item at `position`: its number, the number of the item after it, and
/// its chunk unless it is objects.
#[inline]
fn part_at(pin: &Pin, position: u64) -> Option<(usize, u64, Option<StoredChunk<'_>>)> {
    match pin.view().value() {
        Value::Small(chunk) => {
            (position < chunk.items as u64).then_some((0, chunk.items as u64, Some((chunk.stored, chunk.packing))))
        }
        Value::Parts(copy) => {
            let index = copy.parts.partition_point(|part| part.end <= position);
            let part = copy.parts.get(index)?;
            Some((
                index,
                part.end,
                if let Data::Chunk(stored, packing) = &part.data { Some((stored, *packing)) } else { None },
            ))
        }
        Value::File(_) => unreachable!("it is a copy in memory"),
    }
}

impl<'p, C: Codec> Reader<'p, C> {
    /// `pin` is of a copy in memory that was written by a codec equal to `codec`.
    #[inline(always)]
    pub(super) fn of_memory(storage: &Arc<Storage>, id: &BlockId, codec: &C, pin: Pin) -> Self {
        debug_assert!(pin.class().kind.is_read_by(codec));
        let (layout, is_serialized) = (pin.class().kind.layout, pin.record().state().has(Flag::Serialized));
        let supply = if is_serialized { Supply::compressed(pin, storage, id, codec) } else { Supply::InPlace(pin) };
        Self { codec: codec.clone(), layout, position: 0, supply }
    }

    /// `file` must have been written by a codec equal to `codec`, in `layout`.
    pub(super) fn of_file(
        storage: &Arc<Storage>,
        id: &BlockId,
        codec: &C,
        layout: Layout,
        file: OpenFile,
        recovery: Option<Box<dyn Recover<'p, C> + 'p>>,
    ) -> Self {
        let (delivered, groups) = (Progress::default(), GroupReader::new(codec, layout));
        let read = FileRead { storage: Arc::clone(storage), id: id.clone(), file, recovery, delivered, groups };
        Self { codec: codec.clone(), layout, position: 0, supply: Supply::Other(Box::new(Other::Disk(read))) }
    }

    /// `stream` must encode with `codec`, in `layout`.
    pub(super) fn of_stream(codec: &C, layout: Layout, stream: Stream<'p, C>) -> Self {
        let read = StreamRead { stream, passed: 0, returned: None };
        Self {
            codec: codec.clone(),
            layout,
            position: 0,
            supply: Supply::Other(Box::new(Other::Stream(Box::new(read)))),
        }
    }

    /// What the items are read from, or `None` if the block is not kept and comes from its producer.
    pub fn placement(&self) -> Option<Placement> {
        match &self.supply {
            Supply::InPlace(pin) => Some(pin.placement()),
            Supply::Other(other) => match &**other {
                Other::Compressed(..) => Some(Placement::Serialized),
                Other::Disk(_) => Some(Placement::Disk),
                Other::Away(_, placement, _) => *placement,
                Other::Stream(_) => None,
            },
        }
    }

    /// How many items the block has, or `None` if it comes from its producer.
    pub fn items(&self) -> Option<u64> {
        match &self.supply {
            Supply::InPlace(pin) => Some(pin.view().items()),
            Supply::Other(other) => match &**other {
                Other::Compressed(pin, ..) => Some(pin.view().items()),
                Other::Disk(read) => Some(read.file.layout().items()),
                Other::Away(.., items) => *items,
                Other::Stream(_) => None,
            },
        }
    }

    /// Makes the next chunk start at this item. A block that comes from its producer can only go forward.
    pub fn seek(&mut self, item: u64) {
        self.position = item;
    }

    /// The next run of items, or `None` at the end.
    ///
    /// # Errors
    /// The file cannot be read and the block cannot be recomputed, the producer failed, or pins that are still
    /// held leave no room to load a chunk.
    #[inline]
    pub fn next_chunk(&mut self) -> Result<Option<Pinned<C>>, Error> {
        let Supply::InPlace(pin) = &self.supply else { return self.next_loaded() };
        let part = part_at(pin, self.position).map(|(index, end, _)| (Holder::Shared(pin.clone(), index), end));
        Ok(part.map(|(holder, end)| self.deliver(holder, end)))
    }

    /// Calls `visit` with each remaining item.
    ///
    /// # Errors
    /// The same as [`Reader::next_chunk`]. The items visited before an error are right, but are not all.
    #[inline]
    #[expect(clippy::redundant_closure, reason = "a call through `&mut F` is not always inlined")]
    pub fn for_each(mut self, mut visit: impl FnMut(C::View<'_>)) -> Result<(), Error> {
        while let Some(chunk) = self.next_chunk()? {
            chunk.for_each(
                #[inline(always)]
                |item| visit(item),
            );
        }
        Ok(())
    }

    /// As [`Reader::for_each`], but stops at the first error of `visit`.
    ///
    /// # Errors
    /// Those of `visit` and of [`Reader::next_chunk`].
    #[inline]
    #[expect(clippy::redundant_closure, reason = "a call through `&mut F` is not always inlined")]
    pub fn try_for_each<E: From<Error>>(
        mut self,
        mut visit: impl FnMut(C::View<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        while let Some(chunk) = self.next_chunk()? {
            chunk.try_for_each(
                #[inline(always)]
                |item| visit(item),
            )?;
        }
        Ok(())
    }

    pub(super) fn position(&self) -> u64 {
        self.position
    }

    pub(super) fn codec(&self) -> &C {
        &self.codec
    }

    pub(super) fn layout(&self) -> Layout {
        self.layout
    }

    /// Takes back the end of the last chunk, so that it is delivered again.
    pub(super) fn hand_back(&mut self, rest: Pinned<C>) {
        self.position -= rest.len() as u64;
        if let Supply::Other(other) = &mut self.supply
            && let Other::Stream(read) = &mut **other
        {
            read.returned = Some(rest);
        }
    }

    fn next_loaded(&mut self) -> Result<Option<Pinned<C>>, Error> {
        let position = self.position;
        let Supply::Other(other) = &mut self.supply else { return self.next_chunk() };
        let (holder, end) = match &mut **other {
            Other::Away(..) => return self.come_back().unwrap_or_else(|| self.next_chunk()),
            Other::Compressed(pin, storage, id, groups) => match part_at(pin, position) {
                Some((_, end, Some((stored, packing)))) if !packing.is_plain() => {
                    let (chunk, end) = load::unpack(storage, id, groups, (stored, packing, end), position)?;
                    (Holder::Loaded(storage.budget.spare_buffers.keep_afterwards(chunk)), end)
                }
                Some((index, end, _)) => (Holder::Shared(pin.clone(), index), end),
                None => {
                    groups.close();
                    return Ok(None);
                }
            },
            Other::Disk(read) => match read.chunk_at(position) {
                Ok(Some((buffer, progress))) => {
                    read.note(progress);
                    (Holder::Loaded(read.storage.budget.spare_buffers.keep_afterwards(buffer)), progress.end)
                }
                Ok(None) => {
                    read.groups.close();
                    return Ok(None);
                }
                Err(fault) => return self.recover(fault).and_then(|()| self.next_chunk()),
            },
            Other::Stream(read) => {
                let first = read.passed - read.returned.as_ref().map_or(0, |chunk| chunk.len() as u64);
                if position < first {
                    return Err(Error::AlreadyStreamed { block: read.stream.id().clone(), item: position });
                }
                if let Some(chunk) = read.returned.take().filter(|_| position < read.passed) {
                    self.position = read.passed;
                    return Ok(Some(chunk.skip((position - first) as usize)));
                }
                read.passed = position;
                let Some((holder, end)) = read.stream.next(position)? else { return Ok(None) };
                read.passed = end;
                (holder, end)
            }
        };
        Ok(Some(self.deliver(holder, end)))
    }

    /// If the next item lies in a group of a stored block, runs `work` on that group and returns true. `work` sets the
    /// last piece that it has dealt with, if any, and the reader goes on after that piece, even if `work` then failed.
    /// If the failure was the file's, the block has been computed again when this returns.
    pub(super) fn with_group(
        &mut self,
        work: impl FnOnce(&mut OpenGroup, GroupAt<'_>, &Table, &mut Option<usize>) -> Result<(), Fault>,
    ) -> Result<bool, Error> {
        let Supply::Other(other) = &mut self.supply else { return Ok(false) };
        let mut progress = None;
        let run = |groups: &mut GroupReader, at: GroupAt<'_>| {
            groups.with(at, |group, table| {
                let mut last = None;
                let outcome = work(group, at, table, &mut last);
                progress = last.map(|piece| group.progress(piece));
                outcome
            })
        };
        let outcome = match &mut **other {
            Other::Compressed(pin, storage, id, groups) => match part_at(pin, self.position) {
                Some((_, end, Some((stored, packing)))) if packing.is_group() => {
                    run(groups, GroupAt { storage, id, bytes: GroupBytes::Memory(stored), end })
                }
                _ => return Ok(false),
            },
            Other::Disk(read) => match read.file.frame_at(&read.storage, &read.id, self.position) {
                Ok(Some(frame)) if frame.packing.is_group() => {
                    let outcome = read.file.with_group(&read.storage, &read.id, &frame, |at| run(&mut read.groups, at));
                    progress.into_iter().for_each(|progress| read.note(progress));
                    outcome
                }
                Ok(_) => return Ok(false),
                Err(error) => Err(Fault::File(error)),
            },
            Other::Stream(_) | Other::Away(..) => return Ok(false),
        };
        self.position = progress.map_or(self.position, |progress| progress.end);
        outcome.or_else(|fault| self.recover(fault)).map(|()| true)
    }

    /// If the next item starts a group, appends the group as it is stored to `out`, moves past it and returns true.
    #[cfg(feature = "internals")]
    pub(crate) fn copy_group(&mut self, out: &mut Vec<u8>) -> Result<bool, Error> {
        let (position, len) = (self.position, out.len());
        self.with_group(|group, at, _, last| {
            if group.first_item == position {
                out.extend_from_slice(&at.stored()?);
                *last = Some(group.head.pieces.len() - 1);
            }
            Ok(())
        })?;
        Ok(out.len() > len)
    }

    /// Whether the next chunk can be had without waiting for a disk, for memory or for a producer.
    fn is_ready(&self) -> bool {
        let Supply::Other(other) = &self.supply else { return true };
        match &**other {
            Other::Compressed(pin, ..) => {
                part_at(pin, self.position).and_then(|part| part.2).is_none_or(|(_, packing)| packing.is_plain())
            }
            Other::Disk(read) => read.file.only_chunk.is_some() || self.position >= read.file.layout().items(),
            Other::Stream(_) | Other::Away(..) => false,
        }
    }

    /// Takes the reader back from another thread, and returns what it loaded there if that is still what comes next.
    fn come_back(&mut self) -> Option<Result<Option<Pinned<C>>, Error>> {
        let Supply::Other(other) = &mut self.supply else { return None };
        let Other::Away(errand, ..) = &mut **other else { return None };
        let (Loading { reader, from, loaded }, position) = (errand.take_back(), self.position);
        *self = reader;
        if position == from {
            return loaded;
        }
        loaded.into_iter().flatten().flatten().for_each(|chunk| self.hand_back(chunk));
        self.position = position;
        None
    }

    /// Becomes a reader of the recomputed block, at the same position, if the fault is its file's and that can be done.
    fn recover(&mut self, fault: Fault) -> Result<(), Error> {
        let Supply::Other(other) = &mut self.supply else { return Err(fault.into()) };
        let (read, error) = match (&mut **other, fault) {
            (Other::Disk(read), Fault::File(error)) => (read, error),
            (_, fault) => return Err(fault.into()),
        };
        let (recovery, position) = (read.recovery.take().ok_or(error)?, self.position);
        read.groups.close();
        *self = recovery.resume(read, &self.codec, self.layout)?;
        self.position = position;
        Ok(())
    }

    /// Pins the holder's items from the position on. `end` is the number of the item after them.
    #[inline]
    fn deliver(&mut self, holder: Holder, end: u64) -> Pinned<C> {
        // SAFETY: each constructor is given items of this codec and layout. Only a `Serialized` copy
        // has compressed parts, which were unpacked above, and a pinned one is not compressed further. Bytes from a
        // file passed a checksum that never left memory or, if an earlier process wrote them, have been validated.
        let chunk = unsafe { Pinned::new(self.codec.clone(), self.layout, holder) };
        let before = chunk.len() - (end - std::mem::replace(&mut self.position, end)) as usize;
        chunk.skip(before)
    }
}

impl<C: Codec> Reader<'static, C> {
    /// As [`Reader::next_chunk`], for any runtime. If the future is dropped, no item is lost: the next call gives the
    /// chunk that this one would have.
    ///
    /// # Errors
    /// The same as [`Reader::next_chunk`].
    pub async fn next_chunk_async(&mut self) -> Result<Option<Pinned<C>>, Error> {
        while !self.is_ready() {
            let (placement, items, from) = (self.placement(), self.items(), self.position);
            let Supply::Other(other) = &mut self.supply else { break };
            if !matches!(**other, Other::Away(..)) {
                let here = std::mem::replace(&mut **other, Other::Away(Errand::none(), placement, items));
                let reader = Self {
                    codec: self.codec.clone(),
                    layout: self.layout,
                    position: from,
                    supply: Supply::Other(Box::new(here)),
                };
                let load = |loading: &mut Loading<'static, C>| loading.loaded = Some(loading.reader.next_chunk());
                **other = Other::Away(Errand::start(Loading { reader, from, loaded: None }, load), placement, items);
            }
            if let Other::Away(errand, ..) = &mut **other {
                errand.finish().await;
            }
            if let Some(loaded) = self.come_back() {
                return loaded;
            }
        }
        self.next_chunk()
    }
}

impl<C: Codec> fmt::Debug for Reader<'_, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reader").field("placement", &self.placement()).field("position", &self.position).finish()
    }
}
