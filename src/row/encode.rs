//! The one encoder of each layout. Records, run-time values, copied rows and Arrow columns all
//! describe themselves through [`Fields`] and [`Datum`].
//!
//! Encoding takes two passes, measuring and then writing, so a row that does not fit leaves no trace.

use super::layout::{self, Geometry, Layout, Placer, Slot, WIDE, padded, set_null, write_u32, write_u64};
use super::table::{ChunkBuilder, Room, SpaceNeeded};

/// A user's `with` function may give another value in each pass. The gap that this left would hold stale bytes, and in
/// a compact row they would be read as text.
const CHANGED: &str = "a field's stored value changed while it was being written";

/// One value to be encoded into a row or array.
pub trait Datum {
    /// How values of this type are stored.
    fn slot(&self) -> Slot;
    /// Whether there is no value. If so, the methods below are not called.
    fn is_null(&self) -> bool;
    /// The length of the payload. Not called for [`Slot::Fixed`].
    fn payload_len(&self) -> usize;
    /// Writes every byte of `out`, which has the slot's width or the payload's length.
    fn write(&self, out: &mut [u8]);
}

/// Takes the values of a row in order.
pub trait Sink {
    /// Takes the next value.
    fn put(&mut self, datum: impl Datum);
}

/// A row to be encoded. `each` is called once to measure and once to write, and must give the same values both
/// times.
pub(crate) trait Fields {
    fn geometry(&self) -> Geometry;
    fn each(&self, sink: &mut impl Sink);
}

#[inline(always)]
pub(crate) fn append_row(table: &mut ChunkBuilder<'_>, layout: Layout, row: &impl Fields) -> Result<(), SpaceNeeded> {
    match layout {
        Layout::Compact => {
            let geometry = row.geometry();
            let mut size = CompactSize(0);
            row.each(&mut size);
            table.append(
                geometry.stride,
                size.0,
                #[inline(always)]
                |room| {
                    room.entry[..geometry.compact_bitmap().max(1)].fill(0);
                    let mut writer = CompactWriter { unwritten: size.0, room, placer: Placer::new(geometry) };
                    row.each(&mut writer);
                    assert!(writer.unwritten == 0, "{CHANGED}");
                },
            )
        }
        Layout::Spark => table.append_payload(
            struct_len(row),
            #[inline(always)]
            |out| write_struct(row, out),
        ),
    }
}

/// The size of a chunk that holds this row alone.
#[cfg(feature = "store")]
#[inline]
pub(crate) fn chunk_len_for(layout: Layout, row: &impl Fields) -> SpaceNeeded {
    let mut fill = super::table::ChunkCursor::default();
    match append_row(&mut ChunkBuilder { bytes: &mut [], fill: &mut fill }, layout, row) {
        Err(needs) => needs,
        Ok(()) => unreachable!("every row takes at least a byte"),
    }
}

struct CompactSize(usize);

impl Sink for CompactSize {
    #[inline(always)]
    fn put(&mut self, datum: impl Datum) {
        if datum.slot() == Slot::Variable && !datum.is_null() {
            self.0 += datum.payload_len();
        }
    }
}

struct CompactWriter<'a> {
    room: Room<'a>,
    placer: Placer,
    /// Payloads are written from the end of their room towards its start.
    unwritten: usize,
}

impl Sink for CompactWriter<'_> {
    #[inline(always)]
    fn put(&mut self, datum: impl Datum) {
        let place = self.placer.next(datum.slot());
        let null = datum.is_null();
        if null {
            set_null(self.room.entry, place.index, true);
        }
        if place.slot == Slot::Variable {
            if !null {
                let end = self.unwritten;
                self.unwritten -= datum.payload_len();
                datum.write(&mut self.room.payload[self.unwritten..end]);
            }
            write_u32(self.room.entry, place.compact, self.room.distance + self.unwritten);
        } else {
            let out = &mut self.room.entry[place.compact..place.compact + place.slot.compact_width()];
            if null { out.fill(0) } else { datum.write(out) }
        }
    }
}

/// The length of `row` as an UnsafeRow, which is also the payload of a nested struct.
#[inline(always)]
pub(crate) fn struct_len(row: &impl Fields) -> usize {
    let mut size = StructSize(layout::spark_header(row.geometry().fields));
    row.each(&mut size);
    size.0
}

#[inline(always)]
pub(crate) fn write_struct(row: &impl Fields, out: &mut [u8]) {
    let fields = row.geometry().fields;
    let end = layout::spark_header(fields);
    out[..end].fill(0);
    let mut writer = StructWriter { out, index: 0, slots: layout::spark_bitmap(fields), end };
    row.each(&mut writer);
    assert!(writer.end == writer.out.len(), "{CHANGED}");
}

struct StructSize(usize);

impl Sink for StructSize {
    #[inline(always)]
    fn put(&mut self, datum: impl Datum) {
        self.0 += member_len(&datum);
    }
}

/// The bytes that a value takes in a Spark row, besides its slot.
#[inline(always)]
pub(crate) fn member_len(datum: &impl Datum) -> usize {
    match datum.slot() {
        Slot::WideDecimal | Slot::Interval => WIDE,
        _ => element_payload(datum),
    }
}

struct StructWriter<'a> {
    out: &'a mut [u8],
    index: usize,
    slots: usize,
    end: usize,
}

impl Sink for StructWriter<'_> {
    #[inline(always)]
    fn put(&mut self, datum: impl Datum) {
        let offset = self.slots + 8 * self.index;
        let null = datum.is_null();
        if null {
            set_null(self.out, self.index, true);
        }
        self.index += 1;
        match datum.slot() {
            // Spark keeps room for these even when null, so that they can be set in place.
            slot @ (Slot::WideDecimal | Slot::Interval) => {
                write_reserved(self.out, offset, self.end, slot, (!null).then_some(&datum));
                self.end += WIDE;
            }
            _ if null => {}
            _ => self.end = write_value(self.out, offset, self.end, &datum),
        }
    }
}

/// Writes a wide decimal or interval into the 16 bytes kept for it at `start`, and its slot.
#[inline(always)]
pub(crate) fn write_reserved(out: &mut [u8], offset: usize, start: usize, slot: Slot, datum: Option<&impl Datum>) {
    out[start..start + WIDE].fill(0);
    let null_len = if slot == Slot::Interval { WIDE } else { 0 };
    let len = datum.map_or(null_len, Datum::payload_len);
    if let Some(datum) = datum {
        datum.write(&mut out[start..start + len]);
    }
    write_u64(out, offset, start << 32 | len);
}

#[inline(always)]
fn element_payload(datum: &impl Datum) -> usize {
    if matches!(datum.slot(), Slot::Fixed(_)) || datum.is_null() { 0 } else { padded(datum.payload_len()) }
}

/// Writes a value into the slot at `offset`, with any payload at `end`. Returns the new end.
#[inline(always)]
pub(crate) fn write_value(out: &mut [u8], offset: usize, end: usize, datum: &impl Datum) -> usize {
    if let Slot::Fixed(width) = datum.slot() {
        datum.write(&mut out[offset..offset + width as usize]);
        return end;
    }
    let len = datum.payload_len();
    let padded_end = end + padded(len);
    if len > 0 {
        write_u64(out, padded_end - 8, 0);
    }
    datum.write(&mut out[end..end + len]);
    write_u64(out, offset, end << 32 | len);
    padded_end
}

/// The elements of an array, and the slot that they share even if there are none.
pub(crate) type Elements<I> = (Slot, I);

#[inline]
pub(crate) fn array_len((slot, elements): Elements<impl ExactSizeIterator<Item = impl Datum>>) -> usize {
    let header = layout::array_header(elements.len(), slot);
    match slot {
        Slot::Fixed(_) => header,
        _ => header + elements.map(|element| element_payload(&element)).sum::<usize>(),
    }
}

/// Writes an array at the start of `out` and returns its length.
#[inline]
pub(crate) fn write_array(
    (slot, elements): Elements<impl ExactSizeIterator<Item = impl Datum>>,
    out: &mut [u8],
) -> usize {
    let count = elements.len();
    let slots = 8 + layout::spark_bitmap(count);
    let mut end = layout::array_header(count, slot);
    out[..end].fill(0);
    write_u64(out, 0, count);
    for (index, element) in elements.enumerate() {
        if element.is_null() {
            set_null(&mut out[8..], index, true);
        } else {
            end = write_value(out, slots + index * slot.element_width(), end, &element);
        }
    }
    end
}

#[inline]
pub(crate) fn map_len(
    keys: Elements<impl ExactSizeIterator<Item = impl Datum>>,
    values: Elements<impl ExactSizeIterator<Item = impl Datum>>,
) -> usize {
    8 + array_len(keys) + array_len(values)
}

#[inline]
pub(crate) fn write_map(
    keys: Elements<impl ExactSizeIterator<Item = impl Datum>>,
    values: Elements<impl ExactSizeIterator<Item = impl Datum>>,
    out: &mut [u8],
) {
    let keys_len = write_array(keys, &mut out[8..]);
    write_u64(out, 0, keys_len);
    write_array(values, &mut out[8 + keys_len..]);
}
