//! Writing out what is in memory, and handing the folder on.

use crate::store::evict::Storage;
use crate::store::types::{Error, Origin};

/// A block that is being read stays in memory beside its file, and may lose that file to a later one at the quota. So
/// the blocks are gone through a few times, and not until none is left.
const ROUNDS: usize = 4;

/// If an irreplaceable block or an entry of the index cannot be written, the store stays open.
pub(crate) fn close(storage: &Storage) -> Result<(), Error> {
    let catalog = &storage.catalog;
    if catalog.is_closed() {
        return Ok(());
    }
    catalog.set_closed(true);
    let written = if storage.index_file().is_some() { write_out(storage) } else { Ok(Ok(())) };
    let written = written.inspect_err(|_| catalog.set_closed(false))?;
    catalog.clear();
    storage.disk.iter().try_for_each(|disk| disk.close()).map_err(Error::of_io).and(written)
}

/// The outer error is for an irreplaceable block, and the inner for a recomputable one, which has been dropped.
fn write_out(storage: &Storage) -> Result<Result<(), Error>, Error> {
    let (catalog, mut outcome) = (&storage.catalog, Ok(()));
    for _ in 0..ROUNDS {
        let mut unkept = Ok(());
        for victim in catalog.unwritten().iter().filter_map(|block| catalog.pin_unwritten(block)) {
            match (victim.class().origin(), storage.spill(victim)) {
                (Origin::Irreplaceable, spilled) => unkept = unkept.and(spilled),
                (Origin::Recomputable, spilled) => outcome = outcome.and(spilled),
            }
        }
        unkept?;
    }
    storage.index_file().map_or(Ok(()), |index| index.flush()).map_err(Error::of_io)?;
    let mut left = catalog.unwritten().into_iter().filter_map(|block| catalog.pin_unwritten(&block));
    match left.find(|pin| pin.class().origin() == Origin::Irreplaceable) {
        Some(pin) => Err(storage.out_of_memory(&pin.view().id())),
        None => Ok(outcome),
    }
}
