//! The error type of schemas, encoding, validation and reads.

use crate::row::MAX_ROW_BYTES;

use super::Schema;

/// Why a schema, value or run of bytes was refused.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message shows what its fields hold")]
pub enum RowError {
    /// The text is not a Spark DDL column list.
    #[error("invalid DDL at byte {position}: expected {expected}")]
    Ddl { position: usize, expected: &'static str },
    /// A column's type cannot be used for what was asked.
    #[error("column `{column}`: {reason}")]
    Unsupported { column: String, reason: String },
    /// A value does not fit its column.
    #[error("column `{column}`: {reason}")]
    Value { column: String, reason: String },
    /// No column has this name or number.
    #[error("there is no column `{column}`")]
    NoSuchColumn { column: String },
    /// A row was given too few or too many values.
    #[error("the schema has {expected} columns, but {found} values were given")]
    ColumnCount { expected: usize, found: usize },
    /// A field was read as a Rust type that does not match it.
    #[error("a value of type {stored} cannot be read as {requested}")]
    WrongType { stored: String, requested: &'static str },
    /// Rows of one schema were used where another is required.
    #[error("expected rows of ({expected}), found rows of ({found})")]
    WrongSchema { expected: Schema, found: Schema },
    /// An Arrow batch or schema is not what a block of Arrow columns takes.
    #[error("{reason}")]
    Batch { reason: String },
    /// A filter cannot be used.
    #[error("invalid filter: {reason}")]
    Filter { reason: String },
    /// A string holds bytes that are not UTF-8, which Spark allows.
    #[error("a string is not UTF-8; read it as bytes")]
    NotUtf8,
    /// Outside bytes are not a row or chunk of the given schema.
    #[error("malformed {place}: {reason}")]
    Malformed { place: String, reason: &'static str },
    /// The buffer has no room for the row. Nothing was written.
    #[error("the buffer is full; an empty one needs {needed} bytes for this row")]
    BufferFull { needed: usize },
    /// The row is past [`MAX_ROW_BYTES`].
    #[error("a row of {bytes} bytes is past the limit of {MAX_ROW_BYTES}")]
    TooLarge { bytes: usize },
}

impl RowError {
    pub(crate) fn value(column: &str, reason: impl ToString) -> Self {
        Self::Value { column: column.to_owned(), reason: reason.to_string() }
    }

    pub(crate) fn unsupported(column: &str, reason: impl ToString) -> Self {
        Self::Unsupported { column: column.to_owned(), reason: reason.to_string() }
    }
}
