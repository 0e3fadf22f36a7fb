//! The native half of `offheap.spark.Native`. Java holds numbers and copies of bytes, never addresses,
//! so no mistake on that side can reach freed memory.
#![deny(clippy::unwrap_used)]

mod blocks;
mod columns;
mod cursor;
mod error;
mod exports;
mod filter;
mod handles;
mod input;
mod runs;
