//! rkyv values. Each is validated once, as it is written, because a `Serialize` written in safe
//! code can still produce an invalid archive. Reads then check nothing.
#![allow(unsafe_code)]

use std::alloc::Layout as AllocLayout;
use std::marker::PhantomData;
use std::num::NonZeroUsize;
use std::ops::Range;
use std::{fmt, io};

use rkyv::api::high::HighSerializer;
use rkyv::bytecheck::CheckBytes;
use rkyv::rancor::{BoxedError, Source, Strategy};
use rkyv::ser::allocator::ArenaHandle;
use rkyv::ser::{Positional, Writer};
use rkyv::validation::archive::ArchiveValidator;
use rkyv::validation::shared::SharedValidator;
use rkyv::validation::{ArchiveContext, Validator};
use rkyv::{Archive, Serialize};

use crate::row::layout::read_u32;
use crate::row::sealed::Sealed;
use crate::row::table::{self, ChunkBuilder, Format, HEADER, Shape, SpaceNeeded};
use crate::row::{Layout, MAX_ROW_BYTES, Schema, validate};

use super::objects::NoObject;
use super::{Codec, Contents, Encode, ItemError};

/// Archives keep this alignment wherever they move.
const ALIGN: usize = 16;
/// An entry is the archive's length and its slot.
const STRIDE: usize = 8;
/// Validation recurses, so pointers may nest only this deep.
const MAX_POINTER_DEPTH: Option<NonZeroUsize> = NonZeroUsize::new(512);

/// Blocks of [rkyv] values, read in place.
///
/// A value is refused if it needs an alignment above 16 bytes or nests over 512 pointers deep.
///
/// ```
/// use offheap::codec::Rkyv;
/// use offheap::{BlockId, BlockManager, Origin, StorageLevel};
///
/// #[derive(rkyv::Archive, rkyv::Serialize)]
/// struct Page { links: Vec<String> }
///
/// let store = BlockManager::builder().memory(8 << 20).build()?;
/// let (blocks, id) = (store.blocks(Rkyv::<Page>::new()), BlockId::key("pages"));
/// let _ = blocks.put(id.clone(), StorageLevel::OFF_HEAP_ONLY, Origin::Irreplaceable, [Page { links: vec!["/home".into()] }])?;
///
/// let chunk = blocks.get(&id)?.expect("it is irreplaceable").next_chunk()?.expect("it has items");
/// assert_eq!(chunk.get(0).expect("it has a page").links[0], "/home");
/// # Ok::<(), offheap::BoxError>(())
/// ```
pub struct Rkyv<T> {
    version: Option<u64>,
    _item: PhantomData<fn(T) -> T>,
}

/// Any type that derives rkyv's `Archive` and `Serialize`.
pub trait Archivable:
    'static
    + Sized
    + Archive<Archived: for<'a> CheckBytes<Strategy<Validator<Movable<'a>, SharedValidator>, BoxedError>>>
    + for<'a, 'b> Serialize<HighSerializer<Gap<'a>, ArenaHandle<'b>, BoxedError>>
{
}

impl<T> Archivable for T where
    T: 'static
        + Archive<Archived: for<'a> CheckBytes<Strategy<Validator<Movable<'a>, SharedValidator>, BoxedError>>>
        + for<'a, 'b> Serialize<HighSerializer<Gap<'a>, ArenaHandle<'b>, BoxedError>>
{
}

impl<T: Archivable> Rkyv<T> {
    /// Creates a codec whose blocks do not outlive the process.
    pub fn new() -> Self {
        Self { version: None, _item: PhantomData }
    }

    /// Creates a codec whose blocks outlive the process in a [persistent folder](crate::Builder::persistent_disk).
    /// The store sees only the name and size of `T`, so raise `version` whenever its fields change. Blocks that an
    /// earlier process wrote under another version are [`Error::WrongType`](crate::Error::WrongType).
    pub fn versioned(version: u64) -> Self {
        Self { version: Some(version), _item: PhantomData }
    }
}

impl<T: Archivable> Default for Rkyv<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> Clone for Rkyv<T> {
    fn clone(&self) -> Self {
        Self { version: self.version, _item: PhantomData }
    }
}

impl<T> fmt::Debug for Rkyv<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Rkyv<{}>", std::any::type_name::<T>())
    }
}

impl<T> Sealed for Rkyv<T> {}

// `Sync`, because any number of threads may read one block.
impl<T: Archivable<Archived: Sync>> Codec for Rkyv<T> {
    type View<'a> = &'a T::Archived;
    type Object = NoObject;

    fn shape(&self, _: Layout) -> Shape {
        Shape { format: Format::Rkyv, stride: STRIDE, slots: 1 }
    }

    /// Any crate in a build can change rkyv's format through features. So the description includes a sample
    /// archive, which differs between formats.
    fn contents_with(_: Option<&Schema>) -> Contents {
        let sample = rkyv::to_bytes::<BoxedError>(&(1_u8, 2_u32, 3_usize)).expect("numbers can be archived");
        let sample: String = sample.iter().map(|byte| format!("{byte:02x}")).collect();
        let (name, size, align) = (std::any::type_name::<T>(), size_of::<T::Archived>(), align_of::<T::Archived>());
        Contents::Rkyv(format!("{name} (size {size}, alignment {align}, format {sample})"))
    }

    fn version(&self) -> Option<u64> {
        self.version
    }

    fn validate(&self, chunk: &mut [u8]) -> Result<Layout, String> {
        validate::frame(chunk, self.shape(Layout::Compact))?;
        for index in 0..table::item_count(chunk) {
            let (len, payload) =
                (read_u32(chunk, table::entry_start(STRIDE, index)), table::payload(chunk, STRIDE, index));
            if !payload.as_ptr().addr().is_multiple_of(ALIGN) || payload.len() != len.next_multiple_of(ALIGN) {
                return Err(format!("archive {index} is misaligned, or has another length than it states"));
            }
            check::<T>(&payload[..len]).map_err(|error| format!("archive {index} is not valid: {error}"))?;
        }
        Ok(Layout::Compact)
    }

    #[inline(always)]
    unsafe fn view<'a>(&'a self, chunk: &'a [u8], _: Layout, index: usize) -> &'a T::Archived {
        let len = read_u32(chunk, table::entry_start(STRIDE, index));
        // SAFETY: these bytes were validated as a `T` when written, and are aligned as they were then.
        unsafe { rkyv::access_unchecked(&table::payload(chunk, STRIDE, index)[..len]) }
    }

    fn view_object(object: &NoObject) -> &T::Archived {
        match *object {}
    }
}

impl<T: Archivable<Archived: Sync>> Encode<Rkyv<T>> for T {
    fn encode(
        &mut self,
        _: &Rkyv<T>,
        _: Layout,
        table: &mut ChunkBuilder<'_>,
    ) -> Result<Option<SpaceNeeded>, ItemError> {
        archive::<T>(self, table).map_err(|error| ItemError::Archive(error.to_string()))
    }
}

impl<T: Archivable<Archived: Sync>> Encode<Rkyv<T>> for &T {
    fn encode(
        &mut self,
        _: &Rkyv<T>,
        _: Layout,
        table: &mut ChunkBuilder<'_>,
    ) -> Result<Option<SpaceNeeded>, ItemError> {
        archive::<T>(self, table).map_err(|error| ItemError::Archive(error.to_string()))
    }
}

fn archive<T: Archivable>(value: &T, table: &mut ChunkBuilder<'_>) -> Result<Option<SpaceNeeded>, BoxedError> {
    let gap = table.gap();
    let start = (gap.as_ptr().addr().wrapping_neg() % ALIGN).min(gap.len());
    let len = rkyv::api::high::to_bytes_in(value, Gap { bytes: &mut gap[start..], len: 0 })?.len;
    let Some(bytes) = gap.get(start..start + len).filter(|_| gap.len() >= STRIDE + ALIGN) else {
        return Ok(Some(SpaceNeeded(HEADER + STRIDE + ALIGN + len.next_multiple_of(ALIGN))));
    };
    check::<T>(bytes)?;
    Ok(table.append_from_gap(start..start + len, ALIGN).err())
}

fn check<T: Archivable>(bytes: &[u8]) -> Result<(), BoxedError> {
    let mut validator =
        Validator::new(Movable(ArchiveValidator::with_max_depth(bytes, MAX_POINTER_DEPTH)), SharedValidator::new());
    rkyv::api::access_with_context::<T::Archived, _, BoxedError>(bytes, &mut validator).map(|_| ())
}

/// An rkyv writer into a chunk's unused bytes. Once they are full it only counts, so one pass gives either the
/// archive or its size.
pub struct Gap<'a> {
    bytes: &'a mut [u8],
    len: usize,
}

impl Positional for Gap<'_> {
    #[inline]
    fn pos(&self) -> usize {
        self.len
    }
}

impl Writer<BoxedError> for Gap<'_> {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> Result<(), BoxedError> {
        let end = self.len + bytes.len();
        // Past 2 GiB rkyv would panic.
        if end > MAX_ROW_BYTES {
            return Err(BoxedError::new(crate::row::RowError::TooLarge { bytes: end }));
        }
        if let Some(out) = self.bytes.get_mut(self.len..end) {
            out.copy_from_slice(bytes);
        }
        self.len = end;
        Ok(())
    }
}

/// rkyv's validator, with one more rule: it refuses alignments above 16 bytes, because archives are moved by
/// multiples of 16.
pub struct Movable<'a>(ArchiveValidator<'a>);

// SAFETY: it accepts only what rkyv's own validator does.
unsafe impl ArchiveContext<BoxedError> for Movable<'_> {
    #[inline]
    fn check_subtree_ptr(&mut self, ptr: *const u8, layout: &AllocLayout) -> Result<(), BoxedError> {
        if layout.align() > ALIGN {
            return Err(BoxedError::new(io::Error::other(format!(
                "it needs an alignment of {}, above {ALIGN}",
                layout.align()
            ))));
        }
        self.0.check_subtree_ptr(ptr, layout)
    }

    #[inline]
    unsafe fn push_subtree_range(&mut self, root: *const u8, end: *const u8) -> Result<Range<usize>, BoxedError> {
        // SAFETY: the caller's promise is the same.
        unsafe { self.0.push_subtree_range(root, end) }
    }

    #[inline]
    unsafe fn pop_subtree_range(&mut self, range: Range<usize>) -> Result<(), BoxedError> {
        // SAFETY: the caller's promise is the same.
        unsafe { self.0.pop_subtree_range(range) }
    }
}
