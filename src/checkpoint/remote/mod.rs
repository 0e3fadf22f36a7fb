//! Checkpoints in an object store, where a finished put is both atomic and durable.

mod download;
mod runtime;
mod settings;
mod store;
mod upload;

pub(super) use settings::Settings;
pub(super) use store::open;
