//! Writing a block as bytes that outlive the process. `docs/formats.md` has the layout.

use std::io::{self, Write};
use std::sync::Arc;

use crate::codec::Codec;
use crate::disk::{Compression, packed_bound};
use crate::store::evict::Storage;
use crate::store::types::{BlockId, Error};
use crate::store::write::{Chunker, Copier, Source, Target, UnplacedData, Wire};

use super::reader::Reader;

/// Writes all that `reader` gives as an exported block.
pub(crate) fn export<C: Codec>(
    target: &Target<'_, C>,
    id: &BlockId,
    mut reader: Reader<'_, C>,
    out: impl Write,
) -> Result<(), Error> {
    let mut exporter = Exporter::new(&Target { layout: reader.layout(), ..target.clone() }, id, out, 0)?;
    while let Some(chunk) = reader.next_chunk()? {
        exporter
            .drain(&mut Copier::new(&chunk, &target.codec, 0..chunk.len()).expect("it was read with this codec"))?;
    }
    exporter.finish().map(drop)
}

/// Writes items as an exported block, one chunk at a time.
pub(crate) struct Exporter<C: Codec, W> {
    storage: Arc<Storage>,
    chunker: Chunker<C>,
    wire: Wire<W>,
}

impl<C: Codec, W: Write> Exporter<C, W> {
    /// Only a reader with the same `seed` accepts the bytes.
    pub(crate) fn new(target: &Target<'_, C>, id: &BlockId, out: W, seed: u64) -> Result<Self, Error> {
        let wire = Wire::create(out, seed, &target.codec.contents()).map_err(|cause| failed(id, cause))?;
        let chunker = Chunker::new(id.clone(), target.codec.clone(), target.layout);
        Ok(Self { storage: Arc::clone(target.storage), chunker, wire })
    }

    pub(crate) fn drain(&mut self, source: &mut impl Source<C>) -> Result<(), Error> {
        while let Some(want) = self.chunker.pull(&self.storage.budget, source, false)? {
            self.write_open_chunk()?;
            self.chunker.open_blocking(&self.storage, want)?;
        }
        Ok(())
    }

    /// Returns the stream, the number of items and the number of bytes.
    pub(crate) fn finish(mut self) -> Result<(W, u64, u64), Error> {
        self.write_open_chunk()?;
        self.wire.write_end().map_err(|cause| failed(&self.chunker.id, cause))?;
        Ok((self.wire.stream, self.chunker.items, self.wire.len))
    }

    fn write_open_chunk(&mut self) -> Result<(), Error> {
        let Some(unplaced) = self.chunker.take() else { return Ok(()) };
        let UnplacedData::Chunk { buffer, len, .. } = &unplaced.data else { unreachable!("no objects were asked for") };
        let (storage, id, plain) = (&self.storage, &self.chunker.id, &buffer[..*len]);
        let compression = storage.compression_for(storage.settings.disk_compression, *len);
        // The format has each chunk in one piece, so a large one needs scratch room to match, or stays plain.
        let scratch = || {
            storage
                .allocate_if_possible(storage.rule_for(id), || storage.budget.transit_buffer(packed_bound(*len)))
                .ok()
        };
        let mut scratch = (compression != Compression::None).then(scratch).flatten();
        let (stored, packing) = compression.pack(plain, scratch.as_deref_mut().unwrap_or_default());
        self.wire.write_chunk(stored, packing).map_err(|cause| failed(id, cause))
    }
}

fn failed(block: &BlockId, cause: io::Error) -> Error {
    Error::Export { block: block.clone(), cause: Arc::new(cause) }
}
