//! Writing a dataset as a checkpoint, and reading one back. Each partition is an exported block.

use std::io::{ErrorKind, Read};
use std::sync::Arc;

use crate::checkpoint::{Checkpoint, CheckpointError, Generation, PartitionSize};
use crate::codec::{Codec, Contents, Records, Rows};
use crate::store::Importer;
use crate::{BlockId, BlockManager, Blocks, Error, Pinned, Record};

use super::Dataset;
use super::batch::Batch;
use super::cursor::Cursor;
use super::node::Step;

const OTHER_COLUMNS: &str = "it has other columns than the manifest says";

impl<T: Record> Dataset<T> {
    /// Writes the dataset to the store's [checkpoint target](crate::Builder::checkpoints) now, and
    /// makes that its source. Its lineage is cut, and ancestors that nothing else holds are released.
    ///
    /// Each partition is read from the store if it is there, and is otherwise computed once. When
    /// this returns, the checkpoint is durable, and has replaced any other of its name. A failure or
    /// a kill before then leaves that other one whole.
    ///
    /// # Errors
    /// The store has no target, the target refuses, or a partition cannot be computed. The dataset
    /// then keeps its lineage.
    pub fn checkpoint(&self, name: &str) -> Result<(), Error> {
        let store = &self.header().store;
        let generation = store.checkpoints()?.start(name)?;
        let sizes = self.run(0..self.partitions(), |partition, mut cursor| {
            let (id, blocks) = (self.id().partition(partition), store.blocks(Records::new()));
            let mut write = || {
                let mut exporter =
                    blocks.exporter(&id, generation.create_part(partition)?, generation.seed(partition))?;
                exporter.drain(&mut cursor).and_then(|()| exporter.finish())
            };
            let (upload, rows, bytes) = write().map_err(|error| match error {
                Error::Export { block, cause } if block == id => generation.failure(partition, cause).into(),
                other => other,
            })?;
            upload.finish().map_err(|cause| generation.failure(partition, cause.into()))?;
            Ok(PartitionSize { rows, bytes })
        })?;
        self.node.replace_step(checkpoint_step(store, generation.commit(T::schema(), sizes)?));
        Ok(())
    }

    /// Reopens a checkpoint, which any process may have written. Its schema is checked now. Each chunk
    /// is checksummed and validated as it is read, and damage is [`CheckpointError::Damaged`].
    ///
    /// # Errors
    /// The store has no target, there is no such checkpoint, or its columns are not those of `T` or of an
    /// [earlier version](macro@crate::Record) of it.
    pub fn from_checkpoint(store: &BlockManager, name: &str) -> Result<Self, Error> {
        let checkpoint = store.checkpoints()?.open(name)?;
        if *checkpoint.schema() != T::schema() && T::migration_of_columns(checkpoint.schema()).is_none() {
            let (location, stored) = (store.checkpoints()?.locate(name), checkpoint.schema().clone());
            return Err(CheckpointError::WrongSchema { location, stored, requested: T::schema() }.into());
        }
        Ok(Self::new(store, checkpoint.partitions().len() as u32, checkpoint_step(store, checkpoint)))
    }
}

fn checkpoint_step<T: Record>(store: &BlockManager, checkpoint: Checkpoint) -> Step<T> {
    let (store, label) = (store.clone(), format!("checkpoint {:?}", checkpoint.generation.name));
    Step::new(
        label,
        Vec::new(),
        |_| None,
        move |id, partition| {
            let mut part = PartReader::open(&store.blocks(Records::new()), &id, &checkpoint, partition)?;
            Ok(Cursor::new(move || Ok(part.next_chunk()?.map(Batch::Chunk))))
        },
    )
}

impl BlockManager {
    /// Reads one partition of a checkpoint as run-time rows, checked as [`Dataset::from_checkpoint`]
    /// checks them. The chunks end after an error.
    ///
    /// # Errors
    /// There is no such partition, or its file is missing or damaged.
    pub fn read_checkpoint(
        &self,
        checkpoint: &Checkpoint,
        partition: u32,
    ) -> Result<impl Iterator<Item = Result<Pinned<Rows>, Error>> + Send + use<>, Error> {
        let id = BlockId::key(format!("{}_{partition}", checkpoint.generation.name));
        let mut part =
            Some(PartReader::open(&self.blocks(Rows::new(checkpoint.schema())), &id, checkpoint, partition)?);
        Ok(std::iter::from_fn(move || {
            let next = part.as_mut()?.next_chunk().transpose();
            part.take_if(|_| !matches!(next, Some(Ok(_))));
            next
        }))
    }
}

struct PartReader<C> {
    importer: Importer<C, Box<dyn Read + Send>>,
    generation: Arc<Generation>,
    partition: u32,
    rows_left: u64,
}

impl<C: Codec> PartReader<C> {
    fn open(blocks: &Blocks<'_, C>, id: &BlockId, checkpoint: &Checkpoint, partition: u32) -> Result<Self, Error> {
        let generation = Arc::clone(&checkpoint.generation);
        let Some(size) = checkpoint.partitions().get(partition as usize) else {
            return Err(Error::Partitions {
                reason: format!("checkpoint {:?} has no partition {partition}", generation.name),
            });
        };
        let importer = blocks.importer(id, generation.open_part(partition)?, generation.seed(partition));
        let importer = importer.map_err(|error| to_checkpoint_error(&generation, partition, error))?;
        if importer.stored != Contents::Rows(checkpoint.schema().clone()) {
            return Err(generation.damage(partition, OTHER_COLUMNS).into());
        }
        Ok(Self { importer, generation, partition, rows_left: size.rows })
    }

    fn next_chunk(&mut self) -> Result<Option<Pinned<C>>, Error> {
        let (generation, partition) = (&self.generation, self.partition);
        let chunk = self.importer.next_chunk().map_err(|error| to_checkpoint_error(generation, partition, error))?;
        let rows = chunk.as_ref().map(|chunk| chunk.len() as u64);
        if rows.map_or(self.rows_left > 0, |rows| rows > self.rows_left) {
            return Err(generation.damage(partition, "it has another number of rows than the manifest says").into());
        }
        self.rows_left -= rows.unwrap_or(0);
        if rows.is_none()
            && self.importer.stream().read(&mut [0]).map_err(|cause| generation.failure(partition, cause.into()))? > 0
        {
            return Err(generation.damage(partition, "it has bytes after its end").into());
        }
        Ok(chunk)
    }
}

fn to_checkpoint_error(generation: &Generation, partition: u32, error: Error) -> Error {
    match error {
        Error::Import { cause, .. } if cause.kind() == ErrorKind::InvalidData => {
            generation.damage(partition, cause).into()
        }
        Error::Import { cause, .. } => generation.failure(partition, cause).into(),
        Error::WrongType { .. } => generation.damage(partition, OTHER_COLUMNS).into(),
        other => other,
    }
}
