//! Checking a file that an earlier process wrote. Its checksums show only that it is undamaged, and not who made it,
//! so its chunks are validated like those of an import before any is read.

use crate::codec::Codec;
use crate::row::table;
use crate::store::block::{Flag, Pin};
use crate::store::group::{Fault, GroupAt, GroupReader};
use crate::store::types::{BlockId, Error};
use crate::store::write::Target;

use super::load::OpenFile;

/// Whether the target's codec has to validate this copy on disk before it reads it.
pub(super) fn needs_validation<C: Codec>(target: &Target<'_, C>, file: &Pin) -> bool {
    file.record().state().has(Flag::UNVALIDATED) || !file.class().kind.is_read_by(&target.codec)
}

/// The target has the file's layout. A file that is not valid is treated as damaged. With `keeps_only_chunk`, a file
/// of one chunk need not be read again.
pub(super) fn validate<C: Codec>(
    target: &Target<'_, C>,
    id: &BlockId,
    file: &mut OpenFile,
    keeps_only_chunk: bool,
) -> Result<(), Error> {
    let (storage, codec, kind) = (&**target.storage, &target.codec, &file.pin().expect("it is stored").class().kind);
    if !kind.is_read_by(codec) && !kind.has_contents_of(codec) {
        return Err(target.wrong_type(id, kind));
    }
    let invalid = |reason: &str| file.invalid(storage, id, reason);
    let of_fault = |fault: Fault| match fault.into() {
        Error::Row(error) => invalid(&error.to_string()),
        error => error,
    };
    let (mut groups, mut start, mut last) = (GroupReader::new(codec, target.layout), 0, None);
    while let Some(frame) = file.frame_at(storage, id, start)? {
        if frame.packing.is_group() {
            let items = |at: GroupAt<'_>| groups.with(at, |group, _| Ok(group.head.items() as u64));
            if file.with_group(storage, id, &frame, items).map_err(of_fault)? != frame.end - start {
                return Err(invalid("a group has another number of items than its entry says"));
            }
        }
        while start < frame.end {
            drop(last);
            let (mut chunk, progress) =
                file.chunk_at(storage, id, &mut groups, start).map_err(of_fault)?.expect("it has the item");
            // Validating corrects this flag, but later reads take it from the file.
            let claims_utf8 = chunk.len() >= table::HEADER && table::is_all_utf8(&chunk);
            let layout = codec.validate(&mut chunk).map_err(|reason| invalid(&reason))?;
            let is_as_stated = codec.shape(layout) == codec.shape(target.layout)
                && table::item_count(&chunk) as u64 == progress.end - start
                && (table::is_all_utf8(&chunk) || !claims_utf8);
            if !is_as_stated {
                return Err(invalid("a chunk is not what its entry says"));
            }
            (start, last) = (progress.end, Some(chunk));
        }
    }
    kind.adopt_reader(codec);
    if kind.is_read_by(codec) {
        file.pin().expect("it is stored").record().set(Flag::UNVALIDATED, false);
    }
    file.only_chunk = last.filter(|_| keeps_only_chunk && file.layout().only_chunk().is_some());
    Ok(())
}
