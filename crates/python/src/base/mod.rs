//! What every other part stands on: errors, Python's C interfaces, signals, forks, and the open store with its threads.

pub(crate) mod engine;
pub(crate) mod errors;
pub(crate) mod ffi;
pub(crate) mod interrupts;
pub(crate) mod jobs;
pub(crate) mod process;
pub(crate) mod stream;
