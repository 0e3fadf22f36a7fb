//! The traits between the store and its codecs.
#![allow(unsafe_code)]

use std::any::TypeId;
use std::borrow::Cow;
use std::fmt;

use crate::row::sealed::Sealed;
use crate::row::table::{ChunkBuilder, Shape, SpaceNeeded};
use crate::row::{Layout, RowError, Schema};

use super::objects::Object;
use super::packed::{Table, TableSource};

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
    fn contents(&self) -> Contents;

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
#[derive(PartialEq)]
pub enum Contents {
    Rows(Schema),
    Bytes,
    Rkyv(String),
    Arrow(String),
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

/// What a block was written as. Unchecked reads are sound because it must equal the reader's codec.
#[derive(Clone)]
pub(crate) struct Kind<'a> {
    codec: TypeId,
    schema: Option<Cow<'a, Schema>>,
    table: TableSource<'a>,
    pub(crate) layout: Layout,
    name: fn() -> &'static str,
}

impl<'a> Kind<'a> {
    #[inline]
    pub(crate) fn of<C: Codec>(codec: &'a C, layout: Layout) -> Self {
        let schema = codec.schema().map(Cow::Borrowed);
        Self { codec: TypeId::of::<C>(), name: std::any::type_name::<C>, schema, table: codec.table_source(), layout }
    }

    #[inline]
    pub(crate) fn schema(&self) -> Option<&Schema> {
        self.schema.as_deref()
    }

    /// `None` if the items are not a table.
    pub(crate) fn table(&self) -> Option<Table> {
        self.table.table(self.layout)
    }

    /// A copy that owns `schema`, which equals its own.
    pub(crate) fn holding(&self, schema: Option<Schema>) -> Kind<'static> {
        assert!(schema.as_ref() == self.schema());
        let table = self.table.holding(schema.clone());
        Kind { codec: self.codec, table, schema: schema.map(Cow::Owned), layout: self.layout, name: self.name }
    }

    #[inline]
    pub(crate) fn is_read_by<C: Codec>(&self, codec: &C) -> bool {
        self.codec == TypeId::of::<C>() && self.schema() == codec.schema()
    }

    #[inline]
    pub(crate) fn equals(&self, other: &Kind<'_>) -> bool {
        self.codec == other.codec && self.layout == other.layout && self.schema() == other.schema()
    }
}

impl fmt::Display for Kind<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // From `offheap::codec::records::Records<app::Order>`, only the last name and its arguments.
        let name = (self.name)();
        let path_len = name.split('<').next().and_then(|path| path.rfind(':')).map_or(0, |colon| colon + 1);
        f.write_str(&name[path_len..])?;
        self.schema.iter().try_for_each(|schema| write!(f, "({schema})"))
    }
}
