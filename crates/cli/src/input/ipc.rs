//! Arrow IPC, as a file or a stream. Partitions are whole batches.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek};
use std::ops::Range;
use std::path::Path;

use anyhow::{Result, anyhow, ensure};
use arrow_ipc::Endianness;
use arrow_ipc::reader::{FileReader, StreamReader};
use arrow_schema::Schema;
use serde::{Deserialize, Serialize};

use super::Batches;
use super::outline::{Mark, Outline, Piece, open_range};

const FILE_MAGIC: &[u8] = b"ARROW1";
const CONTINUATION: u32 = u32::MAX;

#[derive(Serialize, Deserialize)]
pub(super) enum Framing {
    /// A mark is the number of a batch, which the footer leads to.
    File,
    /// A mark is a byte offset. Reading from one takes the schema and dictionary messages before it.
    Stream { preamble: Vec<Range<u64>> },
}

pub(super) fn outline(path: &Path, limit: u64) -> Result<(Framing, Outline)> {
    let mut file = BufReader::new(File::open(path)?);
    let (bytes, mut magic) = (path.metadata()?.len(), [0; FILE_MAGIC.len()]);
    file.read_exact(&mut magic)?;
    file.rewind()?;
    let mut marks = vec![Mark { row: 0, position: 0 }];
    // Records a batch, and returns whether more rows are wanted.
    let mut add_batch = |rows: u64, position: u64| {
        let row = (marks[marks.len() - 1].row + rows).min(limit);
        marks.push(Mark { row, position });
        row < limit
    };
    let (framing, schema) = if magic == FILE_MAGIC {
        // With no columns chosen, batches are counted without being decoded.
        for (batch, number) in FileReader::try_new(&mut file, Some(Vec::new()))?.zip(1..) {
            if !add_batch(batch?.num_rows() as u64, number) {
                break;
            }
        }
        (Framing::File, FileReader::try_new(file, None)?.schema())
    } else {
        let preamble = walk_stream(&mut file, bytes, add_batch)?;
        file.rewind()?;
        (Framing::Stream { preamble }, StreamReader::try_new(file, None)?.schema())
    };
    Ok((framing, Outline { schema: Schema::clone(&schema), marks, bytes }))
}

/// Reports each batch's rows and end, and returns the byte ranges of the other messages.
fn walk_stream(
    file: &mut BufReader<File>,
    file_len: u64,
    mut add_batch: impl FnMut(u64, u64) -> bool,
) -> Result<Vec<Range<u64>>> {
    let read_word = |file: &mut BufReader<File>| {
        let mut word = [0; 4];
        file.read_exact(&mut word).map(|()| u32::from_le_bytes(word))
    };
    let (mut others, mut start) = (Vec::new(), 0);
    while start < file_len {
        let header_len = match read_word(file)? {
            CONTINUATION => read_word(file)?,
            len => len,
        };
        if header_len == 0 {
            break;
        }
        ensure!(u64::from(header_len) < file_len - start, "it is cut short, or is not Arrow");
        let mut header = vec![0; header_len as usize];
        file.read_exact(&mut header)?;
        let message =
            arrow_ipc::root_as_message(&header).map_err(|_| anyhow!("the message at byte {start} is damaged"))?;
        let end = file.stream_position()? + u64::try_from(message.bodyLength())?;
        ensure!(end <= file_len, "it is cut short");
        let is_native = message.header_as_schema().is_none_or(|schema| schema.endianness() == Endianness::Little);
        ensure!(is_native, "its byte order is big-endian; write it again on a little-endian machine");
        file.seek_relative(message.bodyLength())?;
        match message.header_as_record_batch() {
            Some(batch) if !add_batch(u64::try_from(batch.length())?, end) => break,
            Some(_) => {}
            None => others.push(start..end),
        }
        start = end;
    }
    Ok(others)
}

pub(super) fn open(piece: &Piece, columns: &[usize], framing: &Framing) -> Result<Batches> {
    let (start, columns) = (piece.span.start.position, Some(columns.to_vec()));
    match framing {
        Framing::File => {
            let mut reader = FileReader::try_new_buffered(File::open(&piece.path)?, columns)?;
            reader.set_index(start as usize)?;
            Ok(Box::new(reader))
        }
        Framing::Stream { preamble } => {
            let mut before = Vec::new();
            for range in preamble.iter().take_while(|range| range.end <= start) {
                open_range(&piece.path, range.clone())?.read_to_end(&mut before)?;
            }
            Ok(Box::new(StreamReader::try_new(io::Cursor::new(before).chain(piece.bytes()?), columns)?))
        }
    }
}
