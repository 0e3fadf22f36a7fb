//! One partition being computed or read. Each step pulls batches from the cursor of the step before
//! it, so a chain of steps holds a few batches and never a whole partition.

use crate::codec::objects::Segment;
use crate::codec::{Codec, ItemError, Records};
use crate::row::Layout;
use crate::row::table::{ChunkBuilder, SpaceNeeded};
use crate::store::{Fault, Source, note_progress};
use crate::{Error, Record};

use super::batch::Batch;
use super::stack::with_stack;

/// Batches of owned items are outside the budget, so they are small.
pub(super) const BATCH_BYTES: usize = 64 << 10;

type Pull<T> = Box<dyn FnMut() -> Result<Option<Batch<T>>, Error> + Send>;

pub(super) struct Cursor<T: Record> {
    current: Option<Batch<T>>,
    /// Produces the next batch. It is dropped at the end of the partition, which releases its pins.
    pull: Option<Pull<T>>,
}

impl<T: Record> Cursor<T> {
    pub(super) fn new(pull: impl FnMut() -> Result<Option<Batch<T>>, Error> + Send + 'static) -> Self {
        Self { current: None, pull: Some(Box::new(pull)) }
    }

    pub(super) fn empty() -> Self {
        Self { current: None, pull: None }
    }

    /// Batches start small and grow, so that taking a few items computes few.
    pub(super) fn of_items(items: impl Iterator<Item = Result<T, Error>> + Send + 'static) -> Self {
        let (mut items, mut target) = (items.fuse(), 64);
        Self::new(move || {
            let mut segment = Segment::new();
            target = BATCH_BYTES.min(4 * target);
            while !segment.is_full(target)
                && let Some(item) = items.next()
            {
                segment.push(item?);
                note_progress();
            }
            Ok((!segment.objects.is_empty()).then(|| Batch::Owned(segment.objects.into_iter())))
        })
    }

    /// What is left of the current batch, or else the next one that has items.
    #[inline]
    pub(super) fn batch(&mut self) -> Result<Option<&mut Batch<T>>, Error> {
        while self.current.as_ref().is_none_or(|batch| batch.len() == 0) {
            self.current = None;
            let Some(pull) = &mut self.pull else { break };
            self.current = with_stack(pull)?;
            note_progress();
            if self.current.is_none() {
                self.close();
            }
        }
        Ok(self.current.as_mut())
    }

    /// Drops the current batch if it is used up. It still owns its buffer or pin, and a long chain of steps would
    /// otherwise hold one at every step.
    pub(super) fn release_finished_batch(&mut self) {
        self.current.take_if(|batch| batch.len() == 0);
    }

    pub(super) fn take_batch(&mut self) -> Result<Option<Batch<T>>, Error> {
        self.batch()?;
        Ok(self.current.take())
    }

    #[inline]
    pub(super) fn next_item(&mut self) -> Result<Option<T>, Error> {
        Ok(self.batch()?.and_then(Batch::pop))
    }

    #[inline]
    pub(super) fn try_for_each(
        &mut self,
        mut visit: impl FnMut(T::View<'_>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        while let Some(batch) = self.take_batch()? {
            batch.visit_while(|view| visit(view).map(|()| true))?;
        }
        Ok(())
    }

    fn close(&mut self) {
        self.current = None;
        if let Some(pull) = self.pull.take() {
            with_stack(|| drop(pull));
        }
    }
}

impl<T: Record> Drop for Cursor<T> {
    fn drop(&mut self) {
        self.close();
    }
}

impl<T: Record> Source<Records<T>> for Cursor<T> {
    fn encode(
        &mut self,
        codec: &Records<T>,
        layout: Layout,
        table: &mut ChunkBuilder<'_>,
    ) -> Result<Option<SpaceNeeded>, Fault> {
        let mut needs = None;
        while needs.is_none()
            && let Some(batch) = self.batch().map_err(|error| Fault::Producer(error.into()))?
        {
            let encoded = batch.visit_while(|view| {
                codec.encode_view(view, layout, table).map(|lacks| needs = lacks).map(|()| needs.is_none())
            });
            batch.advance(encoded.map_err(|error| Fault::Item(ItemError::Row(error)))?);
        }
        Ok(needs)
    }

    fn gather(&mut self, segment: &mut Segment<T>, target: usize) -> Result<bool, Fault> {
        while let Some(item) = self.next_item().map_err(|error| Fault::Producer(error.into()))? {
            segment.push(item);
            if segment.is_full(target) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
