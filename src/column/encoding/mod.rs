//! How one column is packed: the encodings, the choice among them, and the way back.
//!
//! A column of a group has a *table*, which names its encoding and holds its dictionary if it has one, and *pages*. A
//! page is a run of vectors, each after its length. A vector is its nulls, its values, and then the vectors of any
//! columns nested in it.

mod decimals;
mod decoder;
mod dictionary;
mod distinct;
mod encoder;
mod table;
mod text;
mod tokens;

pub(crate) use decoder::{Decoder, Vector};
pub(crate) use encoder::{Allowance, Encoder};
pub(crate) use table::Encoding;
pub(crate) use tokens::TRAINING_MEMORY;
