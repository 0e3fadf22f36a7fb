//! A checkpoint's manifest, which lists its partitions and schema. Writing it commits the checkpoint.
//! `docs/formats.md` has the layout.

use twox_hash::XxHash3_64;

use crate::row::Schema;

const FIRST_WORDS: &str = "offheap checkpoint ";
const VERSION: &str = "1";
pub(super) const MAX_MANIFEST_BYTES: u64 = 256 << 20;

/// How large one partition of a checkpoint is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct PartitionSize {
    /// Its rows.
    pub rows: u64,
    /// The length of its file.
    pub bytes: u64,
}

#[derive(Debug, Clone)]
pub(super) struct Manifest {
    pub(super) generation: u64,
    pub(super) partitions: Vec<PartitionSize>,
    pub(super) schema: Schema,
}

impl Manifest {
    pub(super) fn to_text(&self) -> String {
        let Self { generation, partitions, schema } = self;
        let partitions: String =
            partitions.iter().map(|size| format!("partition {} {}\n", size.rows, size.bytes)).collect();
        let body = format!("{FIRST_WORDS}{VERSION}\ngeneration {generation:016x}\n{partitions}schema {schema}");
        format!("{body}\nchecksum {}", checksum(&body))
    }

    pub(super) fn parse(bytes: &[u8]) -> Result<Self, String> {
        let text = str::from_utf8(bytes).ok().and_then(|text| text.strip_prefix(FIRST_WORDS).map(|rest| (text, rest)));
        let (text, rest) = text.ok_or("it is not a checkpoint manifest")?;
        let version = rest.split('\n').next().unwrap_or_default();
        if version != VERSION {
            return Err(format!("it has format version {version:.10}, and this release reads {VERSION}"));
        }
        let checked = text.rsplit_once("\nchecksum ").filter(|(body, stated)| checksum(body) == *stated);
        let (body, _) = checked.ok_or("its checksum does not match")?;
        // The schema is last, because a column's name may have line breaks in it.
        let (lines, schema) = body.split_once("\nschema ").ok_or("it has no schema")?;
        let schema = schema.parse().map_err(|error| format!("its schema: {error}"))?;
        let mut lines = lines.split('\n').skip(1);
        let generation = lines.next().and_then(|line| u64::from_str_radix(line.strip_prefix("generation ")?, 16).ok());
        let partitions = lines.map(|line| {
            let (rows, bytes) = line.strip_prefix("partition ")?.split_once(' ')?;
            Some(PartitionSize { rows: rows.parse().ok()?, bytes: bytes.parse().ok()? })
        });
        let (generation, partitions) = generation.zip(partitions.collect()).ok_or("a line is malformed")?;
        Ok(Self { generation, partitions, schema })
    }
}

fn checksum(body: &str) -> String {
    format!("{:016x}\n", XxHash3_64::oneshot(body.as_bytes()))
}
