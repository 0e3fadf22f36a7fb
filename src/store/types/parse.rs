//! Making levels and block ids from what Spark and its users write, which may be wrong.

use std::str::FromStr;

use super::error::Error;
use super::id::{BlockId, DatasetId};
use super::level::{MAX_REPLICATION, NAMED, StorageLevel};

impl StorageLevel {
    /// A level from Spark's flags, in Spark's order. With `off_heap`, memory holds chunks even if
    /// `deserialized` is set: they are read in place, so there is nothing to deserialize.
    ///
    /// # Errors
    /// `replication` is not from 1 to 39.
    pub fn new(disk: bool, memory: bool, off_heap: bool, deserialized: bool, replication: u8) -> Result<Self, Error> {
        let flags =
            [disk, memory, off_heap, deserialized].into_iter().fold(0, |flags, flag| flags << 1 | u8::from(flag));
        match replication {
            1..=MAX_REPLICATION => Ok(Self { flags, replication }),
            _ => Err(Error::Setting {
                reason: format!("a level keeps 1 to {MAX_REPLICATION} copies, not {replication}"),
            }),
        }
    }
}

impl FromStr for StorageLevel {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let numbered = text.rsplit_once('_').and_then(|(name, copies)| Some((name, copies.parse().ok()?)));
        let (name, replication) =
            numbered.filter(|(_, copies)| (2..=MAX_REPLICATION).contains(copies)).unwrap_or((text, 1));
        match NAMED.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)) {
            Some(&(_, level)) => Ok(Self { replication, ..level }),
            None => {
                let known = NAMED.iter().map(|&(name, _)| name).collect::<Vec<_>>().join(", ");
                Err(Error::Setting { reason: format!("`{text}` is not a storage level; the levels are {known}") })
            }
        }
    }
}

impl FromStr for BlockId {
    type Err = Error;

    /// Reads Spark's rdd, shuffle, broadcast and taskresult names.
    fn from_str(name: &str) -> Result<Self, Error> {
        parse_block_name(name).ok_or_else(|| Error::UnknownBlockName { name: name.to_owned() })
    }
}

fn parse_block_name(name: &str) -> Option<BlockId> {
    // Spark's numbers are signed, and written without a sign.
    let long =
        |digits: &str| digits.parse::<i64>().ok().filter(|_| !digits.starts_with(['+', '-'])).map(i64::cast_unsigned);
    let int = |digits: &str| i32::try_from(long(digits)?).ok().map(i32::cast_unsigned);
    let is_field = |field: &str| field.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    let (kind, rest) = name.split_once('_')?;
    Some(match (kind, rest.split_once('_')) {
        ("rdd", Some((rdd, partition))) => BlockId::rdd(int(rdd)?, int(partition)?),
        ("shuffle", Some((shuffle, rest))) => {
            let (map, reduce) = rest.split_once('_')?;
            BlockId::shuffle(int(shuffle)?, long(map)?, int(reduce)?)
        }
        ("broadcast", None) => BlockId::broadcast(long(rest)?),
        ("broadcast", Some((broadcast, ""))) => BlockId::broadcast(long(broadcast)?),
        ("broadcast", Some((broadcast, field))) if is_field(field) => DatasetId::broadcast(long(broadcast)?).key(field),
        ("taskresult", None) => BlockId::task_result(long(rest)?),
        _ => return None,
    })
}
