//! Reading an object a range at a time. Each range is received at once, so no request is left open, and times out, while
//! a slow consumer works.

use std::io::{self, Read};
use std::sync::Arc;

use bytes::{Buf, Bytes};
use futures_util::TryStreamExt;
use futures_util::stream::BoxStream;
use object_store::path::Path;
use object_store::{GetOptions, ObjectStore, ObjectStoreExt};

use super::runtime::run;

const RANGE_BYTES: u64 = 8 << 20;
/// A read fails when this many responses in a row break off before their first byte.
const ATTEMPTS: u32 = 3;

type Body = BoxStream<'static, object_store::Result<Bytes>>;

pub(super) fn in_ranges(store: &Arc<dyn ObjectStore>, key: Path) -> io::Result<Box<dyn Read + Send>> {
    let mut ranges = Ranges { store: Arc::clone(store), key, ready: Bytes::new(), received: 0, len: u64::MAX };
    match ranges.fetch() {
        Ok(()) => Ok(Box::new(ranges)),
        // A plain web server may serve whole files only.
        Err(error) if error.kind() == io::ErrorKind::Unsupported => whole(store, ranges.key),
        Err(error) => Err(error),
    }
}

/// One request, which gives one version of an object even if it is replaced meanwhile.
pub(super) fn whole(store: &Arc<dyn ObjectStore>, key: Path) -> io::Result<Box<dyn Read + Send>> {
    let store = Arc::clone(store);
    let rest = run(async move { Ok(store.get(&key).await?.into_stream()) })?;
    Ok(Box::new(Whole { ready: Bytes::new(), rest: Some(rest) }))
}

struct Ranges {
    store: Arc<dyn ObjectStore>,
    key: Path,
    ready: Bytes,
    received: u64,
    len: u64,
}

impl Ranges {
    /// Gets the next range, or as much of it as arrives before its response breaks off.
    fn fetch(&mut self) -> io::Result<()> {
        let (store, key, range) =
            (Arc::clone(&self.store), self.key.clone(), self.received..self.received + RANGE_BYTES);
        self.ready = Bytes::new();
        (self.ready, self.len) = run(async move {
            let mut failure = io::Error::from(io::ErrorKind::UnexpectedEof);
            for _ in 0..ATTEMPTS {
                let response = store.get_opts(&key, GetOptions::new().with_range(Some(range.clone()))).await;
                let response = response.map_err(|error| match error {
                    object_store::Error::NotSupported { .. } => io::Error::new(io::ErrorKind::Unsupported, error),
                    other => other.into(),
                })?;
                let (len, mut bytes) = (response.meta.size, Vec::with_capacity(response.range.clone().count()));
                let append = |piece: Bytes| {
                    bytes.extend_from_slice(&piece);
                    std::future::ready(Ok(()))
                };
                failure = response.into_stream().try_for_each(append).await.err().map_or(failure, Into::into);
                if !bytes.is_empty() {
                    return Ok((bytes.into(), len));
                }
            }
            Err(failure)
        })?;
        self.received += self.ready.len() as u64;
        Ok(())
    }
}

impl Read for Ranges {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if self.ready.is_empty() && self.received < self.len {
            self.fetch()?;
        }
        (&mut self.ready).reader().read(out)
    }
}

struct Whole {
    ready: Bytes,
    rest: Option<Body>,
}

impl Read for Whole {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        while let Some(mut rest) = self.rest.take_if(|_| self.ready.is_empty()) {
            if let Some((ready, rest)) = run(async move { Ok(rest.try_next().await?.map(|ready| (ready, rest))) })? {
                (self.ready, self.rest) = (ready, Some(rest));
            }
        }
        (&mut self.ready).reader().read(out)
    }
}
