//! Blocks as bytes that outlive the process. `docs/formats.md` has the layout.

mod export;
mod import;
mod wire;

pub(crate) use export::Exporter;
pub(crate) use import::Importer;
