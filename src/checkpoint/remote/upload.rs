//! Writing an object of any length in bounded memory.
#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, Write};
use std::sync::Arc;

use bytes::Bytes;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt, WriteMultipart};

use crate::checkpoint::target::Upload;
use crate::disk::check_file_size;

use super::runtime::run;

/// S3 takes 10,000 parts of an upload at most, so a partition may be 80 GiB.
const PART_BYTES: usize = 8 << 20;

pub(super) struct Uploading {
    store: Arc<dyn ObjectStore>,
    key: Path,
    state: State,
}

enum State {
    /// It is short enough for one request so far.
    Buffered(Vec<u8>),
    Multipart(WriteMultipart),
    /// WebDAV has no uploads in parts, so the object waits in a temporary file for its one request.
    Spooled(File, u64),
    Ended,
}

impl Uploading {
    pub(super) fn new(store: &Arc<dyn ObjectStore>, key: Path) -> Self {
        Self { store: Arc::clone(store), key, state: State::Buffered(Vec::new()) }
    }

    fn start_long_upload(&self) -> io::Result<State> {
        let (store, key) = (Arc::clone(&self.store), self.key.clone());
        match run(async move { Ok(store.put_multipart(&key).await) })? {
            Ok(upload) => Ok(State::Multipart(WriteMultipart::new_with_chunk_size(upload, PART_BYTES))),
            Err(object_store::Error::NotImplemented { .. }) => Ok(State::Spooled(tempfile::tempfile()?, 0)),
            Err(error) => Err(error.into()),
        }
    }

    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.state = match std::mem::replace(&mut self.state, State::Ended) {
            State::Buffered(mut buffer) if buffer.len() + bytes.len() < PART_BYTES => {
                buffer.extend_from_slice(bytes);
                State::Buffered(buffer)
            }
            State::Buffered(buffer) => {
                self.state = self.start_long_upload()?;
                return self.append(&buffer).and_then(|()| self.append(bytes));
            }
            State::Multipart(mut upload) => {
                let bytes = Bytes::copy_from_slice(bytes);
                State::Multipart(run(async move {
                    if let Err(error) = upload.wait_for_capacity(1).await {
                        let _ = upload.abort().await;
                        return Err(error.into());
                    }
                    upload.put(bytes);
                    Ok(upload)
                })?)
            }
            State::Spooled(mut file, len) => {
                let len = len + bytes.len() as u64;
                check_file_size(len).and_then(|()| file.write_all(bytes))?;
                State::Spooled(file, len)
            }
            State::Ended => return Err(has_failed()),
        };
        Ok(())
    }
}

fn has_failed() -> io::Error {
    io::Error::other("the upload has failed")
}

impl Write for Uploading {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.append(bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Upload for Uploading {
    fn finish(mut self: Box<Self>) -> io::Result<()> {
        let bytes = match std::mem::replace(&mut self.state, State::Ended) {
            State::Buffered(buffer) => buffer.into(),
            // It aborts the upload itself if it fails.
            State::Multipart(upload) => return run(async move { Ok(upload.finish().await.map(drop)?) }),
            // SAFETY: the file has no name and is closed here, so nothing can change or shorten it.
            State::Spooled(file, _) => Bytes::from_owner(unsafe { memmap2::Mmap::map(&file)? }),
            State::Ended => return Err(has_failed()),
        };
        let (store, key) = (Arc::clone(&self.store), self.key.clone());
        run(async move { Ok(store.put(&key, bytes.into()).await.map(drop)?) })
    }
}

impl Drop for Uploading {
    fn drop(&mut self) {
        // The parts of an unfinished upload are billed, and no listing shows them.
        if let State::Multipart(upload) = std::mem::replace(&mut self.state, State::Ended) {
            let _ = run(async move { Ok(upload.abort().await?) });
        }
    }
}
