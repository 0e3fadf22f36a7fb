//! Checkpoints in an object store, where a finished put is both atomic and durable.
//!
//! Requests run on a runtime of our own while the caller blocks, so the caller may be on any thread.

use std::error::Error;
use std::io::{self, Read, Write};
use std::sync::{Arc, LazyLock, mpsc};
use std::time::SystemTime;

use bytes::{Buf, Bytes};
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use object_store::buffered::BufWriter;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{ObjectStore, ObjectStoreExt};
use tokio::io::AsyncWriteExt;
use tokio::runtime::Runtime;
use url::{Position, Url};

use super::Checkpoints;
use super::target::{Target, Upload};

/// S3 takes 10,000 parts of an upload at most, so a partition may be 80 GiB.
const PART_BYTES: usize = 8 << 20;

static RUNTIME: LazyLock<io::Result<Runtime>> = LazyLock::new(|| {
    tokio::runtime::Builder::new_multi_thread().worker_threads(2).thread_name("offheap-remote").enable_all().build()
});

fn run<T: Send + 'static>(request: impl Future<Output = io::Result<T>> + Send + 'static) -> io::Result<T> {
    let (runtime, (sender, receiver)) = (RUNTIME.as_ref().map_err(io::Error::other)?, mpsc::channel());
    runtime.spawn(async move { sender.send(request.await) });
    receiver.recv().map_err(|_| io::Error::other("the request panicked"))?
}

pub(super) fn open(
    url: &str,
    options: impl IntoIterator<Item = (impl AsRef<str>, impl Into<String>)>,
) -> Result<Checkpoints, Box<dyn Error>> {
    let url = Url::parse(url)?;
    // The local file store of `object_store` does not sync, so use our own.
    if url.scheme() == "file" {
        return Ok(Checkpoints::directory(url.to_file_path().map_err(|()| "a file URL must have no host")?));
    }
    let options = options.into_iter().map(|(key, value)| (key.as_ref().to_ascii_lowercase(), value));
    let (store, prefix) = object_store::parse_url_opts(&url, options)?;
    // A password or query may hold a secret, which errors must not show.
    let shown = format!("{}://{}", url.scheme(), url[Position::BeforeHost..Position::AfterPath].trim_end_matches('/'));
    Ok(Checkpoints { target: Arc::new(Remote { store: Arc::new(PrefixStore::new(store, prefix)), shown }) })
}

struct Remote {
    store: Arc<dyn ObjectStore>,
    shown: String,
}

impl Remote {
    fn list(&self, prefix: Option<Path>) -> io::Result<object_store::ListResult> {
        let store = Arc::clone(&self.store);
        run(async move { Ok(store.list_with_delimiter(prefix.as_ref()).await?) })
    }
}

impl Target for Remote {
    fn locate(&self, key: &str) -> String {
        format!("{}/{key}", self.shown)
    }

    fn create(&self, key: &str) -> io::Result<Box<dyn Upload>> {
        let writer = BufWriter::with_capacity(Arc::clone(&self.store), key.into(), PART_BYTES).with_max_concurrency(1);
        Ok(Box::new(Uploading(Some(writer))))
    }

    fn commit(&self, key: &str, temporary: &str, bytes: &[u8]) -> io::Result<()> {
        let (store, key, bytes) = (Arc::clone(&self.store), Path::from(key), bytes.to_vec());
        run(async move { Ok(store.put(&key, bytes.into()).await?) })?;
        // The checkpoint is committed even if deleting its marker fails.
        let _ = self.delete(&[temporary.to_owned()]);
        Ok(())
    }

    fn open(&self, key: &str) -> io::Result<Box<dyn Read + Send>> {
        let (store, key) = (Arc::clone(&self.store), Path::from(key));
        let rest = run(async move { Ok(store.get(&key).await?.into_stream()) })?;
        Ok(Box::new(Downloading { ready: Bytes::new(), rest: Some(rest) }))
    }

    fn names(&self) -> io::Result<Vec<String>> {
        Ok(self.list(None)?.common_prefixes.iter().filter_map(|prefix| Some(prefix.filename()?.to_owned())).collect())
    }

    fn files(&self, name: &str) -> io::Result<Vec<(String, SystemTime)>> {
        let objects = self.list(Some(name.into()))?.objects.into_iter();
        Ok(objects
            .filter_map(|object| Some((object.location.filename()?.to_owned(), object.last_modified.into())))
            .collect())
    }

    fn delete(&self, keys: &[String]) -> io::Result<()> {
        let keys: Vec<_> = keys.iter().map(|key| Ok(Path::from(key.as_str()))).collect();
        let deletions = self.store.delete_stream(stream::iter(keys).boxed());
        run(deletions
            .map(|outcome| match outcome {
                Ok(_) | Err(object_store::Error::NotFound { .. }) => Ok(()),
                Err(error) => Err(error.into()),
            })
            .try_collect())
    }
}

/// `None` after a failure.
struct Uploading(Option<BufWriter>);

impl Uploading {
    fn take(&mut self) -> io::Result<BufWriter> {
        self.0.take().ok_or_else(|| io::Error::other("the upload has failed"))
    }
}

impl Write for Uploading {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let (mut writer, owned) = (self.take()?, Bytes::copy_from_slice(bytes));
        self.0 = Some(run(async move { writer.put(owned).await.map(|()| writer).map_err(io::Error::from) })?);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Upload for Uploading {
    fn finish(mut self: Box<Self>) -> io::Result<()> {
        let mut writer = self.take()?;
        run(async move { writer.shutdown().await })
    }
}

impl Drop for Uploading {
    fn drop(&mut self) {
        // The parts of an unfinished upload are billed, and no listing shows them.
        if let Some(mut writer) = self.0.take() {
            let _ = run(async move { Ok(writer.abort().await?) });
        }
    }
}

struct Downloading {
    ready: Bytes,
    rest: Option<BoxStream<'static, object_store::Result<Bytes>>>,
}

impl Read for Downloading {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        while let Some(mut rest) = self.rest.take_if(|_| self.ready.is_empty()) {
            if let Some((ready, rest)) = run(async move { Ok(rest.try_next().await?.map(|ready| (ready, rest))) })? {
                (self.ready, self.rest) = (ready, Some(rest));
            }
        }
        (&mut self.ready).reader().read(out)
    }
}
