//! An object store as a [`Target`].

use std::error::Error;
use std::io::{self, Read};
use std::sync::Arc;
use std::time::SystemTime;

use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{ObjectStore, ObjectStoreExt};

use crate::checkpoint::directory::Directory;
use crate::checkpoint::target::{Target, Upload};

use super::download;
use super::runtime::run;
use super::settings::Settings;
use super::upload::Uploading;

pub(in crate::checkpoint) fn open(settings: Settings) -> Result<Arc<dyn Target>, Box<dyn Error>> {
    let (url, shown, identity) = (&settings.url, settings.shown(), settings.identity());
    // The local file store of `object_store` does not sync, so use our own.
    if url.scheme() == "file" {
        return Ok(Arc::new(Directory::at(&url.to_file_path().map_err(|()| "a file URL must have no host")?)));
    }
    let (store, prefix) = object_store::parse_url_opts(url, settings.options)?;
    Ok(Arc::new(Remote { store: Arc::new(PrefixStore::new(store, prefix)), shown, identity }))
}

struct Remote {
    store: Arc<dyn ObjectStore>,
    shown: String,
    identity: String,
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

    fn identify(&self, name: &str) -> String {
        format!("{}/{name}", self.identity)
    }

    fn create(&self, key: &str) -> io::Result<Box<dyn Upload>> {
        Ok(Box::new(Uploading::new(&self.store, key.into())))
    }

    fn commits_by_renaming(&self) -> bool {
        false
    }

    fn commit(&self, key: &str, markers: &[String], bytes: &[u8]) -> io::Result<()> {
        let (store, key, bytes) = (Arc::clone(&self.store), Path::from(key), bytes::Bytes::copy_from_slice(bytes));
        let last_marker = Path::from(markers[markers.len() - 1].as_str());
        run(async move {
            store.put(&key, bytes.clone().into()).await?;
            // A clean-up deletes this marker before it reads the manifest, so one that has yet to will spare the parts.
            match store.head(&last_marker).await {
                // A later write deletes it too, with the rest of the checkpoint that it has replaced.
                Err(object_store::Error::NotFound { .. }) if store.get(&key).await?.bytes().await? != bytes => Ok(()),
                Err(object_store::Error::NotFound { .. }) => Err(io::Error::other(
                    "this write paused for a day while committing, and a clean-up deleted its files",
                )),
                found => Ok(found.map(drop)?),
            }
        })?;
        // The checkpoint is committed even if deleting its markers fails.
        let _ = self.delete(markers);
        Ok(())
    }

    fn open(&self, key: &str) -> io::Result<Box<dyn Read + Send>> {
        download::whole(&self.store, key.into())
    }

    fn open_immutable(&self, key: &str) -> io::Result<Box<dyn Read + Send>> {
        download::in_ranges(&self.store, key.into())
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
