//! Where each field of a row lies. `docs/formats.md` has the diagrams.
//!
//! Everything here is `const`, so that derived records and run-time schemas share one definition
//! and a derived accessor compiles to a load at a constant offset.

/// The largest encoded row, a little under 2 GiB. Spark's sizes are signed 32-bit numbers.
pub const MAX_ROW_BYTES: usize = (1 << 31) - (1 << 16);

/// How rows are laid out in a chunk.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
#[non_exhaustive]
pub enum Layout {
    /// Rows of one width, with each field at its natural size and variable-length values apart.
    #[default]
    Compact,
    /// Spark's UnsafeRow, byte for byte.
    Spark,
}

/// How the values of a type are stored in a row: in the slot itself, or in a payload that the slot points to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Slot {
    /// This many little-endian bytes, in the slot itself.
    Fixed(u8),
    /// Big-endian two's complement: 16 bytes in a compact row, the shortest form in Spark's.
    WideDecimal,
    /// 16 bytes, in the slot of a compact row and in a payload of Spark's.
    Interval,
    /// A payload of any length.
    Variable,
}

/// The size of a wide decimal or calendar interval that is a field of a row.
pub(crate) const WIDE: usize = 16;

impl Slot {
    /// The bytes that a value takes among a compact row's fixed-width fields.
    #[inline(always)]
    pub(crate) const fn compact_width(self) -> usize {
        match self {
            Self::Fixed(width) => width as usize,
            Self::WideDecimal | Self::Interval => WIDE,
            Self::Variable => 0,
        }
    }

    /// The width of an element's slot in an array.
    #[inline(always)]
    pub(crate) const fn element_width(self) -> usize {
        match self {
            Self::Fixed(width @ 1..) => width as usize,
            _ => 8,
        }
    }
}

/// The sizes that all rows of one schema share.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Geometry {
    pub(crate) fields: usize,
    /// The width of a compact row.
    pub(crate) stride: usize,
    /// How many fields are variable-length. Their 4-byte slots end a compact row.
    pub(crate) variable: usize,
}

impl Geometry {
    /// Measures a row whose fields have these slots.
    pub const fn of(slots: &[Slot]) -> Self {
        let (mut index, mut stride, mut variable) = (0, slots.len().div_ceil(8), 0);
        while index < slots.len() {
            stride += slots[index].compact_width();
            variable += matches!(slots[index], Slot::Variable) as usize;
            index += 1;
        }
        stride += 4 * variable;
        // A row with no columns still takes a byte, so that a chunk's size bounds its row count.
        Self { fields: slots.len(), stride: if stride == 0 { 1 } else { stride }, variable }
    }

    #[inline(always)]
    pub(crate) const fn compact_bitmap(self) -> usize {
        self.fields.div_ceil(8)
    }

    #[inline(always)]
    pub(crate) const fn first_variable_slot(self) -> usize {
        self.stride - 4 * self.variable
    }
}

/// Where one field lies in each layout.
#[derive(Debug, Clone, Copy)]
pub struct Place {
    pub(crate) index: usize,
    pub(crate) slot: Slot,
    pub(crate) compact: usize,
    pub(crate) spark: usize,
    /// Set, to the stride, for the first variable-length field. In a compact row its value ends where the previous
    /// row's last value starts. The slot that says where is an offset from the previous row, so the stride is
    /// subtracted from it.
    pub(crate) end_in_previous_row: Option<usize>,
}

impl Place {
    /// Finds field `index` of a row whose fields have these slots.
    pub const fn of(slots: &[Slot], index: usize) -> Self {
        let mut placer = Placer::new(Geometry::of(slots));
        while placer.index < index {
            placer.next(slots[placer.index]);
        }
        placer.next(slots[index])
    }
}

/// Hands out the places of a row's fields in order.
pub(crate) struct Placer {
    geometry: Geometry,
    index: usize,
    next_fixed: usize,
    next_variable: usize,
}

impl Placer {
    #[inline(always)]
    pub(crate) const fn new(geometry: Geometry) -> Self {
        Self {
            geometry,
            index: 0,
            next_fixed: geometry.compact_bitmap(),
            next_variable: geometry.first_variable_slot(),
        }
    }

    #[inline(always)]
    pub(crate) const fn next(&mut self, slot: Slot) -> Place {
        let index = self.index;
        let spark = spark_bitmap(self.geometry.fields) + 8 * index;
        let mut place = Place { index, slot, compact: self.next_fixed, spark, end_in_previous_row: None };
        if matches!(slot, Slot::Variable) {
            place.compact = self.next_variable;
            if self.next_variable == self.geometry.first_variable_slot() {
                place.end_in_previous_row = Some(self.geometry.stride);
            }
            self.next_variable += 4;
        }
        self.next_fixed += slot.compact_width();
        self.index += 1;
        place
    }
}

#[inline(always)]
pub(crate) const fn padded(bytes: usize) -> usize {
    bytes.next_multiple_of(8)
}

#[inline(always)]
pub(crate) const fn spark_bitmap(fields: usize) -> usize {
    fields.div_ceil(64) * 8
}

/// The bytes of an UnsafeRow before its payloads.
#[inline(always)]
pub(crate) const fn spark_header(fields: usize) -> usize {
    spark_bitmap(fields) + 8 * fields
}

/// The bytes of an array before its payloads: count, bitmap and slots.
#[inline(always)]
pub(crate) const fn array_header(count: usize, slot: Slot) -> usize {
    8 + spark_bitmap(count) + padded(count * slot.element_width())
}

#[inline(always)]
pub(crate) fn is_null(bitmap: &[u8], index: usize) -> bool {
    bitmap[index / 8] & (1 << (index % 8)) != 0
}

#[inline(always)]
pub(crate) fn set_null(bitmap: &mut [u8], index: usize, null: bool) {
    bitmap[index / 8] = bitmap[index / 8] & !(1 << (index % 8)) | u8::from(null) << (index % 8);
}

/// The `N` bytes at `offset`.
#[inline(always)]
pub(crate) fn bytes_at<const N: usize>(bytes: &[u8], offset: usize) -> [u8; N] {
    bytemuck::pod_read_unaligned(&bytes[offset..offset + N])
}

#[inline(always)]
pub(crate) fn read_u32(bytes: &[u8], offset: usize) -> usize {
    u32::from_le_bytes(bytes_at(bytes, offset)) as usize
}

#[inline(always)]
pub(crate) fn read_u64(bytes: &[u8], offset: usize) -> usize {
    u64::from_le_bytes(bytes_at(bytes, offset)) as usize
}

#[inline(always)]
pub(crate) fn write_u32(bytes: &mut [u8], offset: usize, value: usize) {
    bytes[offset..offset + 4].copy_from_slice(&(value as u32).to_le_bytes());
}

#[inline(always)]
pub(crate) fn write_u64(bytes: &mut [u8], offset: usize, value: usize) {
    bytes[offset..offset + 8].copy_from_slice(&(value as u64).to_le_bytes());
}

/// The range of the value that the slot at `offset` of an UnsafeRow or array holds or points to.
#[inline(always)]
pub(crate) fn spark_range(bytes: &[u8], offset: usize, slot: Slot) -> std::ops::Range<usize> {
    let (start, len) = match slot {
        Slot::Fixed(width) => (offset, width as usize),
        _ => (read_u32(bytes, offset + 4), read_u32(bytes, offset)),
    };
    start..start + len
}

/// The range of a field's value in a compact row. `first_end` is where the row's first variable-length value ends.
#[inline(always)]
pub(crate) fn compact_range(row: &[u8], place: &Place, first_end: u32) -> std::ops::Range<usize> {
    match place.slot {
        Slot::Variable => {
            let end = match place.end_in_previous_row {
                Some(_) => first_end as usize,
                None => read_u32(row, place.compact - 4),
            };
            read_u32(row, place.compact)..end
        }
        slot => place.compact..place.compact + slot.compact_width(),
    }
}

/// The bytes of element `index` of an array, or `None` if it is null.
#[inline]
pub(crate) fn array_element(array: &[u8], slot: Slot, index: usize) -> Option<&[u8]> {
    let offset = 8 + spark_bitmap(read_u64(array, 0)) + index * slot.element_width();
    (!is_null(&array[8..], index)).then(|| &array[spark_range(array, offset, slot)])
}

/// The key array and the value array of a map.
#[inline]
pub(crate) fn map_arrays(map: &[u8]) -> (&[u8], &[u8]) {
    map[8..].split_at(read_u64(map, 0))
}
