//! Turning items into a stored block.
//!
//! A block starts in a *stage*, a buffer that its thread keeps. If it ends there, it is copied into a cell under one
//! lock. Otherwise it becomes a [`Draft`], which takes memory a chunk at a time and goes on to disk when there is no more.

mod chunker;
mod commit;
mod computation;
mod copier;
mod draft;
mod file;
mod fill;
mod import;
mod migrate;
mod overflow;
mod place;
mod scatter;
mod small;
mod source;
mod staged;
mod staging;
mod target;
mod wire;
mod writer;

pub(crate) use chunker::{Chunker, UnplacedData, UnplacedPart};
pub(crate) use computation::Computation;
pub(crate) use copier::Copier;
pub(crate) use draft::{Draft, Role};
pub(crate) use fill::Filled;
pub(crate) use import::Importer;
pub(crate) use migrate::Migrator;
pub(crate) use source::{BoxedSource, Fault, Feed, Producer, Source, infallible};
pub(crate) use target::Target;
pub(crate) use wire::Wire;
pub use writer::Writer;
