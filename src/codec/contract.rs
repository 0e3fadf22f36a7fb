//! The traits between the store and its codecs.
#![allow(unsafe_code)]

use std::fmt;

use crate::row::sealed::Sealed;
use crate::row::table::{ChunkBuilder, Shape, SpaceNeeded};
use crate::row::typed::{Migration, describe_changes};
use crate::row::{Layout, RowError, Schema};

use super::objects::Object;
use super::packed::TableSource;

/// A kind of item that blocks hold. The [module](super) lists them.
pub trait Codec: Sealed + Clone + Send + Sync + 'static {
    /// A borrowed item. It is the same at every storage level.
    type View<'a>: Copy;

    #[doc(hidden)]
    type Object: Object;

    #[doc(hidden)]
    fn schema(&self) -> Option<&Schema> {
        None
    }

    #[doc(hidden)]
    #[inline]
    fn table_source(&self) -> TableSource<'_> {
        TableSource::None
    }

    #[doc(hidden)]
    fn shape(&self, layout: Layout) -> Shape;

    #[doc(hidden)]
    fn contents(&self) -> Contents {
        Self::contents_with(self.schema())
    }

    /// The contents of a codec of this type whose [`schema`](Codec::schema) is this.
    #[doc(hidden)]
    fn contents_with(schema: Option<&Schema>) -> Contents;

    /// `None` if its contents do not say enough about its items for them to outlive the process.
    #[doc(hidden)]
    #[inline]
    fn version(&self) -> Option<u64> {
        Some(0)
    }

    /// How to read rows of another schema, if that is an earlier version of this codec's type.
    #[doc(hidden)]
    fn migration(&self, _stored: &Schema) -> Option<Migration> {
        None
    }

    /// Checks outside bytes, which are 16-byte aligned, so that they can be read as if this codec
    /// had written them in the layout returned.
    #[doc(hidden)]
    fn validate(&self, chunk: &mut [u8]) -> Result<Layout, String>;

    /// # Safety
    /// `chunk` is 16-byte aligned, was written by an equal codec in `layout`, and has more than
    /// `index` items.
    #[doc(hidden)]
    unsafe fn view<'a>(&'a self, chunk: &'a [u8], layout: Layout, index: usize) -> Self::View<'a>;

    #[doc(hidden)]
    fn view_object(object: &Self::Object) -> Self::View<'_>;

    /// Encodes an item that cannot be copied as it is. Called only if layouts or objects apply.
    #[doc(hidden)]
    fn encode_view(
        &self,
        _view: Self::View<'_>,
        _layout: Layout,
        _table: &mut ChunkBuilder<'_>,
    ) -> Result<Option<SpaceNeeded>, RowError> {
        unreachable!("this codec's items have one form")
    }

    /// Called only if the codec has objects.
    #[doc(hidden)]
    fn to_object(_view: Self::View<'_>) -> Self::Object {
        unreachable!("this codec has no objects")
    }
}

/// A codec whose items make a table, which can be packed by column and [scanned](crate::Reader::scan): [`Records`](super::Records),
/// [`Rows`](super::Rows) and `ArrowColumns`.
pub trait Columnar: Codec {}

/// Something that can be written to a block of codec `C`. The [module](super) lists them.
#[diagnostic::on_unimplemented(message = "`{Self}` cannot be written to a block of `{C}`")]
pub trait Input<C: Codec>: Encode<C> {}

impl<C: Codec, I: Encode<C>> Input<C> for I {}

/// The working side of [`Input`]. It cannot be named, and so cannot be implemented, outside.
pub trait Encode<C: Codec>: Sized {
    /// Appends the input, or says what its next item needs. It is then called again with more room.
    fn encode(
        &mut self,
        codec: &C,
        layout: Layout,
        table: &mut ChunkBuilder<'_>,
    ) -> Result<Option<SpaceNeeded>, ItemError>;

    /// The input's bytes, if it is one item that is stored as just those.
    fn as_payload(&self) -> Option<&[u8]> {
        None
    }

    /// Called only if the codec has objects.
    fn into_object(self) -> C::Object {
        unreachable!("this codec has no objects")
    }
}

/// Why an item could not be encoded.
#[derive(Debug)]
pub enum ItemError {
    Row(RowError),
    Archive(String),
}

/// What a codec's items are, in terms that another process can compare.
#[derive(Clone, PartialEq)]
pub enum Contents {
    Rows(Schema),
    Bytes,
    Rkyv(String),
    Arrow(String),
}

impl Contents {
    /// Its code and its text in stored formats.
    pub(crate) fn to_parts(&self) -> (u8, String) {
        match self {
            Self::Rows(schema) => (1, schema.to_string()),
            Self::Bytes => (2, String::new()),
            Self::Rkyv(fingerprint) => (3, fingerprint.clone()),
            Self::Arrow(schema) => (4, schema.clone()),
        }
    }

    /// Its name in an error, with the fields in which it differs from what is `stored`.
    pub(crate) fn name_beside(&self, stored: &Self) -> String {
        match (stored, self) {
            (Self::Rows(stored), Self::Rows(schema)) => format!("{self}: {}", describe_changes(stored, schema)),
            _ => self.to_string(),
        }
    }

    pub(crate) fn from_parts(code: u8, text: String) -> Result<Self, String> {
        match code {
            1 => text.parse().map(Self::Rows).map_err(|error| format!("its schema: {error}")),
            2 => Ok(Self::Bytes),
            3 => Ok(Self::Rkyv(text)),
            4 => Ok(Self::Arrow(text)),
            _ => Err("it holds an unknown kind of item".to_owned()),
        }
    }
}

impl fmt::Display for Contents {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Rows(schema) => write!(f, "rows of ({schema})"),
            Self::Bytes => f.write_str("bytes"),
            Self::Rkyv(fingerprint) => write!(f, "rkyv values of {fingerprint}"),
            Self::Arrow(schema) => write!(f, "Arrow columns of ({schema})"),
        }
    }
}
