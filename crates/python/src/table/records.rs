//! What a persistent folder says about its named tables. `docs/formats.md` has the format.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow_ipc::reader::StreamReader;
use arrow_ipc::writer::StreamWriter;
use arrow_schema::{ArrowError, Schema, SchemaRef};
use offheap::codec::Bytes;
use offheap::{BlockId, BlockManager, BoxError, DatasetId, Error, Origin, StorageLevel};
use pyo3::PyResult;
use serde::{Deserialize, Serialize};

use crate::base::errors::{StorageError, in_column, in_schema, raised};

use super::partition::Partition;

const VERSION: u32 = 1;

/// What tells one table from others, and from earlier ones of its name.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Identity {
    pub(super) name: String,
    pub(super) number: u64,
}

/// All the partitions of an irreplaceable table, or one of a lazy table's. It is written once their blocks are on disk.
#[derive(Serialize, Deserialize)]
pub(super) struct Record {
    #[serde(flatten)]
    pub(super) identity: Identity,
    pub(super) level: String,
    /// How many partitions the table has, if it is lazy.
    pub(super) lazy_count: Option<usize>,
    pub(super) partitions: BTreeMap<usize, Arc<Partition>>,
}

pub(super) fn dataset() -> DatasetId {
    DatasetId::named("table records")
}

pub(super) fn id(table: &Identity, partition: usize) -> BlockId {
    dataset().key(format!("{}.{partition}", table.number))
}

fn schema_bytes(schema: &Schema) -> Result<Vec<u8>, ArrowError> {
    StreamWriter::try_new(Vec::new(), schema)?.into_inner()
}

impl Record {
    pub(super) fn write(&self, manager: &BlockManager, schema: &Schema) -> PyResult<()> {
        let id = id(&self.identity, self.partitions.keys().next().copied().unwrap_or(0));
        // Arrow writes some schemas that it will not read, and one such record would stop the folder from opening.
        for field in schema.fields() {
            let written = schema_bytes(&Schema::new([Arc::clone(field)]));
            let read = written.and_then(|bytes| StreamReader::try_new(&bytes[..], None).map(drop));
            read.map_err(|_| in_column(field.name(), "it is nested too deeply for a persistent folder"))?;
        }
        let schema = schema_bytes(schema).map_err(in_schema)?;
        let json = serde_json::to_vec(self).expect("its keys are numbers or strings");
        let header = [VERSION, json.len() as u32].map(u32::to_le_bytes).concat();
        let bytes = [header, json, schema].concat();
        // In pieces, so that a store of any budget can read it.
        let put = manager.blocks(Bytes).put(id, StorageLevel::DISK_ONLY, Origin::Irreplaceable, bytes.chunks(4096));
        put.map(drop).map_err(raised)
    }

    /// `None` if the record is damaged.
    pub(super) fn read(manager: &BlockManager, id: &BlockId) -> PyResult<Option<(Self, SchemaRef)>> {
        let mut bytes = Vec::new();
        let reader = manager.blocks(Bytes).get(id);
        match reader.and_then(|reader| reader.map(|reader| reader.for_each(|piece| bytes.extend(piece))).transpose()) {
            Ok(None) | Err(Error::Damaged { .. }) => return Ok(None),
            read => read.map_err(raised)?,
        };
        let unreadable = |error| StorageError::new_err(format!("cannot read the folder's tables: {error}"));
        Self::parse(&bytes).map(Some).map_err(unreadable)
    }

    fn parse(bytes: &[u8]) -> Result<(Self, SchemaRef), BoxError> {
        let ([version, json_len, ..], _) = bytes.as_chunks() else { return Err("a record is cut short".into()) };
        if let version @ (0 | 2..) = u32::from_le_bytes(*version) {
            return Err(format!("they have format version {version}, and this package reads {VERSION}").into());
        }
        let (json, schema) =
            bytes[8..].split_at_checked(u32::from_le_bytes(*json_len) as usize).ok_or("a record is cut short")?;
        Ok((serde_json::from_slice(json)?, StreamReader::try_new(schema, None)?.schema()))
    }
}
