//! Text files that may be compressed.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::Path;

use flate2::bufread::MultiGzDecoder;

pub(super) fn is_gzip(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gz"))
}

pub(super) fn open_text(path: &Path) -> io::Result<Box<dyn BufRead + Send>> {
    let file = BufReader::with_capacity(64 << 10, File::open(path)?);
    Ok(if is_gzip(path) { Box::new(BufReader::new(MultiGzDecoder::new(file))) } else { Box::new(file) })
}
