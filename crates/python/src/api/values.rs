//! Byte strings and NumPy arrays, by key.
//!
//! A byte string is a block of one item. The `Bytes` codec does not align its items, so an array is a block of one
//! Arrow row instead: a header that gives its type and shape, and its bytes.

use std::sync::{Arc, LazyLock};

use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, BinaryArray, RecordBatch, StringArray};
use arrow_buffer::{Buffer, OffsetBuffer};
use arrow_schema::{DataType, Field, Schema, SchemaRef};
use offheap::codec::{ArrowColumns, Bytes};
use offheap::{BlockId, BlockManager, Error, Origin, Pinned, Placement, StorageLevel};
use pyo3::PyResult;

use crate::base::errors::{NoRoomError, in_schema, raised};
use crate::base::ffi::{Owner, Value};

use super::loans::Loans;

static ARRAY: LazyLock<(SchemaRef, ArrowColumns)> = LazyLock::new(|| {
    let fields = vec![Field::new("header", DataType::Utf8, false), Field::new("bytes", DataType::Binary, false)];
    let schema = Arc::new(Schema::new(fields));
    (Arc::clone(&schema), ArrowColumns::new(schema).expect("it has columns"))
});

/// The store's limit for an item is 2 GiB, headers included.
const LARGEST_VALUE: usize = (2 << 30) - (1 << 20);

/// A value is read as each kind in turn, more than once, since another thread may put one of the other kind between.
const TRIES: usize = 64;

/// Says whether the value was kept.
pub(super) fn put(
    manager: &BlockManager,
    key: &str,
    (bytes, header): (&Buffer, Option<&str>),
    level: StorageLevel,
    origin: Origin,
) -> PyResult<bool> {
    let id = BlockId::key(key);
    let stored = match header {
        _ if bytes.len() > LARGEST_VALUE => {
            manager.remove(&id);
            return Err(NoRoomError::new_err(format!(
                "a value must be under 2 GiB, and this has {} bytes",
                bytes.len()
            )));
        }
        None => manager.blocks(Bytes).put(id, level, origin, [bytes.as_slice()]),
        Some(header) => {
            let bytes = BinaryArray::new(OffsetBuffer::from_lengths([bytes.len()]), bytes.clone(), None);
            let columns: Vec<ArrayRef> = vec![Arc::new(StringArray::from(vec![header])), Arc::new(bytes)];
            let (schema, codec) = &*ARRAY;
            let row = RecordBatch::try_new(Arc::clone(schema), columns).map_err(in_schema)?;
            manager.blocks(codec.clone()).put(id, level, origin, codec.split(&row).map_err(in_schema)?)
        }
    };
    match stored {
        Err(Error::ItemTooLarge { .. }) if origin == Origin::Recomputable => Ok(false),
        stored => Ok(stored.map_err(raised)?.placement().is_some()),
    }
}

/// The bytes, and the header if they are an array's.
pub(super) fn get(manager: &BlockManager, loans: &Arc<Loans>, key: &str) -> PyResult<Option<(Value, Option<String>)>> {
    let id = BlockId::key(key);
    let (mut got, mut readers) = (get_bytes(manager, &id), [get_array, get_bytes].into_iter().cycle().take(TRIES));
    while let (Err(Error::WrongType { .. }), Some(get)) = (&got, readers.next()) {
        got = get(manager, &id);
    }
    let is_recomputable = || manager.status(&id).is_none_or(|status| status.origin == Origin::Recomputable);
    match got {
        Ok(Some(Found { bytes, header, is_in_place: true })) => Ok(Some((loans.lend(bytes), header))),
        Ok(Some(Found { bytes, header, .. })) => Ok(Some((Value::new(bytes), header))),
        Ok(None) => Ok(None),
        Err(Error::Damaged { .. }) if is_recomputable() => Ok(None),
        Err(error) => Err(raised(error)),
    }
}

struct Found {
    bytes: Owner,
    header: Option<String>,
    /// If not, the bytes are a copy.
    is_in_place: bool,
}

fn get_bytes(manager: &BlockManager, id: &BlockId) -> Result<Option<Found>, Error> {
    struct Item(Pinned<Bytes>);

    impl AsRef<[u8]> for Item {
        fn as_ref(&self) -> &[u8] {
            self.0.get(0).unwrap_or_default()
        }
    }

    let Some(mut reader) = manager.blocks(Bytes).get(id)? else { return Ok(None) };
    let Some(item) = reader.next_chunk()?.map(Item) else { return Ok(None) };
    // A chunk that was loaded from disk takes room that other reads need, so it is not kept.
    let is_in_place = reader.placement() == Some(Placement::OffHeap);
    let bytes: Owner = if is_in_place { Box::new(item) } else { Box::new(item.as_ref().to_vec()) };
    Ok(Some(Found { bytes, header: None, is_in_place }))
}

fn get_array(manager: &BlockManager, id: &BlockId) -> Result<Option<Found>, Error> {
    let Some(mut reader) = manager.blocks(ARRAY.1.clone()).get(id)? else { return Ok(None) };
    Ok(reader.batches([0], &[0, 1])?.first().map(|row| Found {
        bytes: Box::new(row.column(1).as_binary::<i32>().values().clone()),
        header: Some(row.column(0).as_string::<i32>().value(0).to_owned()),
        is_in_place: reader.placement() == Some(Placement::OffHeap),
    }))
}
