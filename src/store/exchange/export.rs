use std::io::{self, Write};
use std::sync::Arc;

use crate::codec::Codec;
use crate::store::find::Found;
use crate::store::packer::{LooseData, Packer};
use crate::store::shared::Store;
use crate::store::source::Source;
use crate::store::{BlockId, Blocks, Error};

use super::wire::Wire;

impl<C: Codec> Blocks<'_, C> {
    /// Writes a stored block as versioned, checksummed bytes, which [`Blocks::import`] reads in any
    /// process. It returns false, having written nothing, if the block is not stored: it computes nothing.
    ///
    /// Chunks are compressed as the store's [files](crate::Builder::disk_compression) are.
    ///
    /// # Errors
    /// The block's file is damaged, or writing failed. What was written then does not import.
    pub fn export(&self, id: &BlockId, out: impl Write) -> Result<bool, Error> {
        let Found::Hit(mut reader) = self.find(id, false, &mut None)? else { return Ok(false) };
        let mut exporter = Exporter::new(&self.clone().layout(reader.layout()), id, out, 0)?;
        while let Some(chunk) = reader.next_chunk()? {
            exporter.drain(&mut chunk.source_for(&self.codec, 0..chunk.len()).expect("it was read with this codec"))?;
        }
        exporter.finish().map(|_| true)
    }
}

/// Writes items as an exported block, one chunk at a time.
pub(crate) struct Exporter<C: Codec, W> {
    store: Arc<Store>,
    packer: Packer<C>,
    wire: Wire<W>,
}

impl<C: Codec, W: Write> Exporter<C, W> {
    /// Only a reader with the same `seed` accepts the bytes.
    pub(crate) fn new(blocks: &Blocks<'_, C>, id: &BlockId, out: W, seed: u64) -> Result<Self, Error> {
        let wire = Wire::create(out, seed, &blocks.codec.contents()).map_err(|cause| failed(id, cause))?;
        let packer = Packer::new(id.clone(), blocks.codec.clone(), blocks.layout);
        Ok(Self { store: Arc::clone(blocks.store), packer, wire })
    }

    pub(crate) fn drain(&mut self, source: &mut impl Source<C>) -> Result<(), Error> {
        let (store, id) = (Arc::clone(&self.store), self.packer.id.clone());
        while let Some(want) = self.packer.pull(&store.budget, source, false)? {
            self.write_open_chunk()?;
            store.insist(&id, || self.packer.open(&store.budget, want))?;
        }
        Ok(())
    }

    /// Returns the stream, the number of items and the number of bytes.
    pub(crate) fn finish(mut self) -> Result<(W, u64, u64), Error> {
        self.write_open_chunk()?;
        self.wire.write_end().map_err(|cause| failed(&self.packer.id, cause))?;
        Ok((self.wire.stream, self.packer.items, self.wire.len))
    }

    fn write_open_chunk(&mut self) -> Result<(), Error> {
        let Some(mut loose) = self.packer.take() else { return Ok(()) };
        loose.compress(&self.store, self.store.disk_compression);
        let LooseData::Chunk { buffer, len, packing } = &loose.data else { unreachable!("no objects were asked for") };
        self.wire.write_chunk(&buffer[..*len], *packing).map_err(|cause| failed(&self.packer.id, cause))
    }
}

fn failed(block: &BlockId, cause: io::Error) -> Error {
    Error::Export { block: block.clone(), cause: Arc::new(cause) }
}
