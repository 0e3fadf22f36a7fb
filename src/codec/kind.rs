//! What a block was written as, which decides the codecs that may read it.

use std::any::TypeId;
use std::borrow::Cow;
use std::fmt;
use std::sync::{Arc, OnceLock};

use crate::row::{Layout, Schema};

use super::contract::{Codec, Contents};
use super::packed::{Table, TableSource};

/// Unchecked reads are sound because it must equal the reader's codec.
#[derive(Clone)]
pub(crate) struct Kind<'a> {
    codec: TypeId,
    schema: Option<Cow<'a, Schema>>,
    table: TableSource<'a>,
    pub(crate) layout: Layout,
    /// `None` if its blocks cannot outlive the process.
    version: Option<u64>,
    names: &'static Names,
    restored: Option<Arc<Restored>>,
}

struct Names {
    of_type: fn() -> &'static str,
    contents: fn(Option<&Schema>) -> Contents,
}

/// The kind of blocks that an earlier process wrote. No type is known for them until one has read them.
struct Restored {
    contents: Contents,
    /// The codec that first validated one of the blocks. Only it may read them without checks, from memory.
    reader: OnceLock<Kind<'static>>,
}

/// What tells the kinds of one process apart.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct KindId(TypeId, Option<Schema>, Layout, Option<u64>);

impl<'a> Kind<'a> {
    #[inline]
    pub(crate) fn of<C: Codec>(codec: &'a C, layout: Layout) -> Self {
        Self {
            codec: TypeId::of::<C>(),
            schema: codec.schema().map(Cow::Borrowed),
            table: codec.table_source(),
            layout,
            version: codec.version(),
            names: const { &Names { of_type: std::any::type_name::<C>, contents: C::contents_with } },
            restored: None,
        }
    }

    /// Undoes [`Kind::describe`].
    pub(crate) fn restored(description: &[u8]) -> Option<Kind<'static>> {
        let (&[layout, code], text) = description.split_first_chunk()?;
        let contents = Contents::from_parts(code, String::from_utf8(text.to_vec()).ok()?).ok()?;
        Some(Kind {
            codec: TypeId::of::<Restored>(),
            schema: None,
            table: TableSource::None,
            layout: *[Layout::Compact, Layout::Spark].get(usize::from(layout))?,
            version: Some(0),
            names: &Names { of_type: || "", contents: |_| unreachable!("a restored kind has its contents") },
            restored: Some(Arc::new(Restored { contents, reader: OnceLock::new() })),
        })
    }

    /// Its bytes in a persistent folder, or `None` if its blocks cannot outlive the process.
    pub(crate) fn describe(&self) -> Option<Vec<u8>> {
        let (code, text) = self.lasting_contents()?.to_parts();
        Some([&[u8::from(self.layout == Layout::Spark), code], text.as_bytes()].concat())
    }

    pub(crate) fn persists(&self) -> bool {
        self.version.is_some()
    }

    pub(crate) fn id(&self) -> KindId {
        KindId(self.codec, self.schema().cloned(), self.layout, self.version)
    }

    #[inline]
    pub(crate) fn schema(&self) -> Option<&Schema> {
        self.schema.as_deref()
    }

    /// `None` if the items are not a table.
    pub(crate) fn table(&self) -> Option<Table> {
        self.reader().unwrap_or(self).table.table(self.layout)
    }

    /// A copy that owns `schema`, which equals its own.
    pub(crate) fn holding(&self, schema: Option<Schema>) -> Kind<'static> {
        assert!(schema.as_ref() == self.schema());
        let (table, restored) = (self.table.holding(schema.clone()), self.restored.clone());
        let Self { codec, layout, version, names, .. } = *self;
        Kind { codec, table, schema: schema.map(Cow::Owned), layout, version, names, restored }
    }

    /// Whether `codec` may read its blocks without checking them.
    #[inline]
    pub(crate) fn is_read_by<C: Codec>(&self, codec: &C) -> bool {
        self.is_of(codec) || self.restored.is_some() && self.has_reader(codec)
    }

    pub(crate) fn is_restored(&self) -> bool {
        self.restored.is_some()
    }

    pub(crate) fn restored_contents(&self) -> Option<&Contents> {
        self.restored.as_ref().map(|restored| &restored.contents)
    }

    /// Whether an earlier process wrote it, with items that `codec` can read once it has validated them.
    pub(crate) fn has_contents_of(&self, codec: &impl Codec) -> bool {
        let contents = || Kind::of(codec, self.layout).lasting_contents();
        self.restored.as_ref().is_some_and(|restored| contents().as_ref() == Some(&restored.contents))
    }

    /// Lets `codec` read the validated blocks of a restored kind without checks, unless another codec already does.
    pub(crate) fn adopt_reader(&self, codec: &impl Codec) {
        let reader = || Kind::of(codec, self.layout).holding(codec.schema().cloned());
        self.restored.iter().for_each(|restored| _ = restored.reader.get_or_init(reader));
    }

    #[inline]
    pub(crate) fn equals(&self, other: &Kind<'_>) -> bool {
        (self.codec, self.layout, self.version) == (other.codec, other.layout, other.version)
            && self.schema() == other.schema()
            && self.restored.as_ref().map(Arc::as_ptr) == other.restored.as_ref().map(Arc::as_ptr)
    }

    /// How to name it in an error, beside a kind that it does not match.
    pub(crate) fn name_beside(&self, other: &Kind<'_>) -> String {
        match self.lasting_contents().zip(other.restored_contents()) {
            Some((contents, stored)) => format!("{self}, which is {}", contents.name_beside(stored)),
            None => self.to_string(),
        }
    }

    #[inline]
    fn is_of<C: Codec>(&self, codec: &C) -> bool {
        self.codec == TypeId::of::<C>() && self.schema() == codec.schema()
    }

    #[inline(never)]
    fn has_reader<C: Codec>(&self, codec: &C) -> bool {
        self.reader().is_some_and(|reader| reader.is_of(codec) && reader.version == codec.version())
    }

    fn reader(&self) -> Option<&Kind<'static>> {
        self.restored.as_ref()?.reader.get()
    }

    fn lasting_contents(&self) -> Option<Contents> {
        if let Some(restored) = &self.restored {
            return Some(restored.contents.clone());
        }
        let version = self.version?;
        Some(match (self.names.contents)(self.schema()) {
            Contents::Rkyv(fingerprint) => Contents::Rkyv(format!("{fingerprint} in version {version}")),
            contents => contents,
        })
    }
}

impl fmt::Display for Kind<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(restored) = &self.restored {
            return restored.contents.fmt(f);
        }
        // From `offheap::codec::records::Records<app::Order>`, only the last name and its arguments.
        let name = (self.names.of_type)();
        let path_len = name.split('<').next().and_then(|path| path.rfind(':')).map_or(0, |colon| colon + 1);
        f.write_str(&name[path_len..])?;
        self.schema.iter().try_for_each(|schema| write!(f, "({schema})"))
    }
}
