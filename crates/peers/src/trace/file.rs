//! Traces in the format of the ARC paper (Megiddo and Modha, FAST 2003), as plain text or Zstandard.
//!
//! A line is `first count _ _`, and stands for `count` reads of consecutive pages from `first` on.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::os::fd::AsFd;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

const ZSTANDARD_MAGIC: [u8; 4] = [0x28, 0xb5, 0x2f, 0xfd];
/// A longer run is taken for a file of another kind, such as one that counts bytes. It would replay for hours.
const LONGEST_RUN: u64 = 1 << 24;

pub struct Trace {
    /// The file's name without `.zst` and its extension.
    pub name: String,
    /// Each line's first page and the page after its last, as little-endian `u64`s. They are kept as bytes
    /// because that is how a probe is given them.
    runs: Vec<u8>,
}

impl Trace {
    pub fn read(path: &Path) -> Result<Self> {
        let read = || decode(BufReader::new(File::open(path)?));
        let runs = read().with_context(|| format!("cannot read {} as a trace", path.display()))?;
        let file_name = path.file_name().unwrap_or_default().to_string_lossy();
        let stem = Path::new(file_name.trim_end_matches(".zst")).file_stem().unwrap_or_default();
        Ok(Self { name: stem.to_string_lossy().into_owned(), runs })
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.runs
    }

    /// Reads what [`Trace::as_bytes`] gave, in one allocation. Parsing the file again would leave freed buffers
    /// in the allocator, which a cache could then use without growing the process.
    pub fn from_stdin() -> Result<Self> {
        let mut file = File::from(io::stdin().as_fd().try_clone_to_owned()?);
        let mut runs = vec![0; file.metadata()?.len().try_into()?];
        file.read_exact(&mut runs)?;
        Ok(Self { name: String::new(), runs })
    }

    /// The page of each read, in order.
    pub fn pages(&self) -> impl Iterator<Item = u64> {
        let (runs, _) = self.runs.as_chunks::<8>().0.as_chunks::<2>();
        runs.iter().flat_map(|&[first, end]| u64::from_le_bytes(first)..u64::from_le_bytes(end))
    }
}

fn decode(mut input: impl BufRead) -> Result<Vec<u8>> {
    if input.fill_buf()?.starts_with(&ZSTANDARD_MAGIC) {
        parse(BufReader::new(zstd::Decoder::with_buffer(input)?))
    } else {
        parse(input)
    }
}

fn parse(text: impl BufRead) -> Result<Vec<u8>> {
    let mut runs = Vec::new();
    for (number, line) in (1_u64..).zip(text.lines()) {
        let run = line.map_err(Into::into).and_then(|line| parse_line(&line));
        let run = run.with_context(|| format!("line {number}"))?;
        runs.extend(run.into_iter().flatten().flat_map(u64::to_le_bytes));
    }
    ensure!(!runs.is_empty(), "it has no reads");
    Ok(runs)
}

/// The first page and the page after the last, unless the line reads nothing.
fn parse_line(line: &str) -> Result<Option<[u64; 2]>> {
    let (first, count) = match line.split_whitespace().collect::<Vec<_>>()[..] {
        [] => return Ok(None),
        [first, count, _, _] => (first, count),
        ref fields => bail!("expected the four fields `first count _ _`, and found {}", fields.len()),
    };
    let first: u64 = first.parse().with_context(|| format!("the first page is {first:?}"))?;
    let count: u64 = count.parse().with_context(|| format!("the count is {count:?}"))?;
    ensure!(count <= LONGEST_RUN, "the count is {count}, and may be at most {LONGEST_RUN}");
    let end = first.checked_add(count).context("the pages do not fit in 64 bits")?;
    Ok((count > 0).then_some([first, end]))
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEXT: &[u8] = b"7 3 0 0\r\n\n2 0 0 1\n8 1 0 2";

    fn pages(file: &[u8]) -> Result<Vec<u64>> {
        Ok(Trace { name: String::new(), runs: decode(file)? }.pages().collect())
    }

    #[test]
    fn plain_and_compressed_text_give_the_same_reads() {
        assert_eq!(pages(TEXT).unwrap(), [7, 8, 9, 8]);
        assert_eq!(pages(&zstd::encode_all(TEXT, 0).unwrap()).unwrap(), [7, 8, 9, 8]);
    }

    #[test]
    fn a_bad_file_is_refused_with_the_reason() {
        let compressed = zstd::encode_all(TEXT, 0).unwrap();
        let cases: [(&[u8], &str); 6] = [
            (b"", "no reads"),
            (b"1 1 0 0\n1,1,0,0", "line 2: expected the four fields"),
            (b"-1 1 0 0", "the first page is \"-1\""),
            (b"1 99999999999 0 0", "may be at most"),
            (b"18446744073709551615 1 0 0", "64 bits"),
            (&compressed[..compressed.len() - 1], "incomplete frame"),
        ];
        for (file, reason) in cases {
            let error = format!("{:#}", pages(file).unwrap_err());
            assert!(error.contains(reason), "{error}");
        }
    }
}
