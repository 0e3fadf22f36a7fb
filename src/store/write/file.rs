//! Storing a block that has gone straight to disk.

use crate::arena::Loan;
use crate::codec::Kind;
use crate::memory::Purpose;
use crate::store::block::{DiskCopy, Facts, NewFile, SmallChunk};
use crate::store::catalog::{Claim, Inserted, NewCopy, NewValue, Run};
use crate::store::evict::{Filed, Spill, Storage};
use crate::store::types::{Error, Origin, StorageLevel};

use super::computation::Computation;

/// A file that is whole, but that there is no room to describe.
pub(super) struct Unstored {
    pub(super) copy: DiskCopy,
    pub(super) reason: Error,
}

/// Writes and stores a block that is one plain chunk.
pub(super) fn store_chunk(
    storage: &Storage,
    claim: &Claim<'_>,
    (kind, level, origin): (&Kind<'_>, StorageLevel, Origin),
    chunk: &[u8],
    computation: &Computation,
) -> Result<Inserted, Error> {
    let (key, chunk) = (&claim.key(), SmallChunk::plain(chunk));
    let mut spill = Spill::create(storage, key.id, level, origin)?;
    spill.write_small(storage, chunk)?;
    let bytes = spill.written().plain_bytes();
    let facts = Facts { compute_time: computation.time(), memory_bytes: bytes, largest_chunk: bytes };
    let block = Filed { key, kind, kind_entry: None, level, origin, facts };
    let stored = store_file(storage, claim, &block, spill.finish(Loan::default()), (computation.run(), false));
    storage.record_changes();
    stored.map_err(|unstored| unstored.reason)
}

pub(super) fn store_file(
    storage: &Storage,
    claim: &Claim<'_>,
    block: &Filed<'_>,
    mut copy: DiskCopy,
    (run, wants_pin): (Run, bool),
) -> Result<Inserted, Box<Unstored>> {
    let &Filed { key, kind, level, origin, .. } = block;
    let described = storage.describe(block, copy.file.layout()).and_then(|(description, entry)| {
        let bytes = description.view().heap_bytes();
        if let unpaid @ 1.. = bytes.saturating_sub(copy.charge.bytes()) {
            let lend = || storage.budget.loan(Purpose::Bookkeeping, unpaid);
            copy.charge.merge(storage.allocate_bookkeeping(key.id, origin, lend)?);
        }
        if copy.charge.bytes() > bytes {
            copy.charge = copy.charge.split(bytes);
        }
        Ok((description, entry))
    });
    let (description, entry) = match described {
        Ok(described) => described,
        Err(reason) => return Err(Box::new(Unstored { copy, reason })),
    };
    let DiskCopy { file, write_time, charge } = copy;
    let mut file = Some(NewFile { description, charge, file: Some(file), write_time, entry });
    let mut copy =
        NewCopy { kind: kind.clone(), level, origin, value: NewValue::File(&mut file), joins_window: false, wants_pin };
    let inserted =
        storage.allocate_bookkeeping(key.id, origin, || storage.catalog.finish_fill(claim, &mut copy, run, false));
    inserted.map_err(|reason| {
        let NewFile { charge, file, .. } = file.expect("it is taken only if it is stored");
        Box::new(Unstored { copy: DiskCopy { file: file.expect("it was written here"), write_time, charge }, reason })
    })
}
