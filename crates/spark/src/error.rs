pub(crate) type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error(transparent)]
    Java(#[from] jni::errors::Error),
    #[error(transparent)]
    Store(#[from] offheap::Error),
    #[error(transparent)]
    Row(#[from] offheap::row::RowError),
    #[error("`{0}` is not a compression; choose columns, none, lz4 or zstd")]
    Compression(String),
    #[error("handle {0} is closed, or is of another kind")]
    Handle(i64),
    #[error("the block was evicted")]
    Evicted,
    #[error("its spill file is damaged")]
    Damaged,
    #[error("Java could not give the next rows")]
    NoRows,
    #[error("the rows are not those that were given before")]
    Diverged,
    #[error("{0} is out of range")]
    Range(&'static str),
}
