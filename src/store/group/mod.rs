//! Reading groups of packed columns, from memory or from a file, in memory that is charged.

mod bytes;
mod open;
mod reader;

pub(crate) use bytes::{Fault, GroupAt, GroupBytes};
pub(crate) use open::OpenGroup;
pub(crate) use reader::{GroupReader, Progress};
