//! Work on a value that is done on another thread, and that a future may stop waiting for without losing the value.

use std::sync::{Arc, Mutex, PoisonError};

use blocking::Task;

pub(super) struct Errand<T> {
    value: Arc<Mutex<Option<T>>>,
    task: Option<Task<()>>,
}

impl<T> Errand<T> {
    /// It holds the place of a value that is about to be sent.
    pub(super) fn none() -> Self {
        Self { value: Arc::default(), task: None }
    }

    pub(super) fn start(value: T, work: impl FnOnce(&mut T) + Send + 'static) -> Self
    where
        T: Send + 'static,
    {
        let value = Arc::new(Mutex::new(Some(value)));
        let shared = Arc::clone(&value);
        let run = move || shared.lock().unwrap_or_else(PoisonError::into_inner).as_mut().map_or((), work);
        Self { value, task: Some(blocking::unblock(run)) }
    }

    pub(super) async fn finish(&mut self) {
        if let Some(task) = &mut self.task {
            task.await;
        }
        self.task = None;
    }

    /// It blocks while the work is running. Work that has not begun is never done.
    pub(super) fn take_back(&mut self) -> T {
        self.task = None;
        self.value.lock().unwrap_or_else(PoisonError::into_inner).take().expect("it is taken back once")
    }
}
