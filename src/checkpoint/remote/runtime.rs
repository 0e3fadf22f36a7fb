//! Requests run on a runtime of our own while the caller blocks, so the caller may be on any thread.

use std::io;
use std::sync::{LazyLock, mpsc};

use tokio::runtime::Runtime;

static RUNTIME: LazyLock<io::Result<Runtime>> = LazyLock::new(|| {
    tokio::runtime::Builder::new_multi_thread().worker_threads(2).thread_name("offheap-remote").enable_all().build()
});

pub(super) fn run<T: Send + 'static>(request: impl Future<Output = io::Result<T>> + Send + 'static) -> io::Result<T> {
    let (runtime, (sender, receiver)) = (RUNTIME.as_ref().map_err(io::Error::other)?, mpsc::channel());
    runtime.spawn(async move { sender.send(request.await) });
    receiver.recv().map_err(|_| io::Error::other("the request panicked"))?
}
