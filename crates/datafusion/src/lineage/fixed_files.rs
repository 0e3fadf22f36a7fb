//! Object stores that refuse to read a file which has changed since a cached plan listed it.
//! Every read returns the file's version, so the check costs no request and leaves no gap.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use datafusion::datasource::physical_plan::FileScanConfig;
use datafusion::error::Result;
use datafusion::execution::object_store::ObjectStoreRegistry;
use datafusion::object_store::path::Path;
use datafusion::object_store::{
    self, CopyOptions, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore, ObjectStoreExt,
    PutMultipartOptions, PutOptions, PutPayload, PutResult,
};
use datafusion::physical_plan::ExecutionPlan;
use futures::stream::BoxStream;
use url::Url;

use super::repeatability::source_of;
use crate::runtime::lock;

type Versions = Arc<Mutex<HashMap<Path, ObjectMeta>>>;

#[derive(Debug)]
pub(crate) struct FixedFiles {
    stores: Arc<dyn ObjectStoreRegistry>,
    by_store: Mutex<HashMap<String, Versions>>,
}

impl FixedFiles {
    pub(crate) fn new(stores: Arc<dyn ObjectStoreRegistry>) -> Self {
        Self { stores, by_store: Mutex::default() }
    }

    pub(crate) fn remember(&self, plan: &dyn ExecutionPlan) {
        if let Some(scan) = source_of(plan).and_then(|source| source.downcast_ref::<FileScanConfig>()) {
            let versions = self.versions(scan.object_store_url.as_ref());
            for file in scan.file_groups.iter().flat_map(|group| group.iter()) {
                lock(&versions).entry(file.object_meta.location.clone()).or_insert_with(|| file.object_meta.clone());
            }
        }
        plan.children().into_iter().for_each(|child| self.remember(child.as_ref()));
    }

    fn versions(&self, url: &Url) -> Versions {
        Arc::clone(lock(&self.by_store).entry(url[..url::Position::BeforePath].to_owned()).or_default())
    }
}

impl ObjectStoreRegistry for FixedFiles {
    fn register_store(&self, url: &Url, store: Arc<dyn ObjectStore>) -> Option<Arc<dyn ObjectStore>> {
        self.stores.register_store(url, store)
    }

    fn get_store(&self, url: &Url) -> Result<Arc<dyn ObjectStore>> {
        Ok(Arc::new(Checked { store: self.stores.get_store(url)?, versions: self.versions(url) }))
    }
}

#[derive(Debug)]
struct Checked {
    store: Arc<dyn ObjectStore>,
    versions: Versions,
}

impl Checked {
    fn check(&self, location: &Path, now: &ObjectMeta) -> object_store::Result<()> {
        // Listings and reads differ in how they quote tags, and in the precision of times.
        let is_same = |listed: &ObjectMeta| match (&listed.e_tag, &now.e_tag) {
            (Some(listed), Some(now)) => listed.trim_matches('"') == now.trim_matches('"'),
            _ => listed.size == now.size && listed.last_modified.timestamp() == now.last_modified.timestamp(),
        };
        if lock(&self.versions).get(location).is_none_or(is_same) {
            return Ok(());
        }
        let advice = "the file has changed since it was cached, and rows of the old one are needed; cache it anew";
        Err(object_store::Error::Precondition { path: location.to_string(), source: advice.into() })
    }
}

impl fmt::Display for Checked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.store, f)
    }
}

#[async_trait]
impl ObjectStore for Checked {
    async fn get_opts(&self, location: &Path, options: GetOptions) -> object_store::Result<GetResult> {
        let read = self.store.get_opts(location, options).await;
        match &read {
            Ok(read) => self.check(location, &read.meta)?,
            // A range past the end of a shorter file fails, with a message that would hide the cause.
            Err(_) if let Ok(now) = self.store.head(location).await => self.check(location, &now)?,
            Err(_) => {}
        }
        read
    }

    async fn put_opts(
        &self,
        location: &Path,
        payload: PutPayload,
        options: PutOptions,
    ) -> object_store::Result<PutResult> {
        self.store.put_opts(location, payload, options).await
    }

    async fn put_multipart_opts(
        &self,
        location: &Path,
        options: PutMultipartOptions,
    ) -> object_store::Result<Box<dyn MultipartUpload>> {
        self.store.put_multipart_opts(location, options).await
    }

    fn delete_stream(
        &self,
        locations: BoxStream<'static, object_store::Result<Path>>,
    ) -> BoxStream<'static, object_store::Result<Path>> {
        self.store.delete_stream(locations)
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, object_store::Result<ObjectMeta>> {
        self.store.list(prefix)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> object_store::Result<ListResult> {
        self.store.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> object_store::Result<()> {
        self.store.copy_opts(from, to, options).await
    }
}
