//! Arrays that hold their own values and no others. A slice shares its parent's buffers, and writing
//! those would store the parent once for each slice.
#![allow(unsafe_code)]

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::types::ByteViewType;
use arrow_array::{Array, GenericByteViewArray, GenericListViewArray, OffsetSizeTrait, make_array};
use arrow_buffer::Buffer;
use arrow_data::transform::MutableArrayData;
use arrow_data::{ArrayData, ByteView, MAX_INLINE_VIEW_LEN};
use arrow_schema::{ArrowError, DataType};
use arrow_select::dictionary::garbage_collect_any_dictionary;

use super::spans::Spans;

/// The same values at offset 0, in buffers of exactly their length.
pub(super) fn compact(data: ArrayData) -> Result<ArrayData, ArrowError> {
    let is_exact = |width: usize| data.offset() == 0 && data.buffers()[0].len() == width * data.len();
    let has_own_strings = |data: &ArrayData| {
        let offsets = data.buffers()[0].typed_data::<i32>();
        let is_exact = data.offset() == 0 && offsets.len() == data.len() + 1;
        is_exact && offsets[0] == 0 && offsets[data.len()] as usize == data.buffers()[1].len()
    };
    let data = match data.data_type() {
        DataType::Utf8 | DataType::Binary if has_own_strings(&data) => return Ok(data),
        fixed if fixed.primitive_width().is_some_and(is_exact) => return Ok(data),
        DataType::Utf8View => return compact_views(make_array(data).as_string_view()),
        DataType::BinaryView => return compact_views(make_array(data).as_binary_view()),
        DataType::ListView(_) => return compact_list_views(make_array(data).as_list_view::<i32>()),
        DataType::LargeListView(_) => return compact_list_views(make_array(data).as_list_view::<i64>()),
        // Copying these would copy the elements of a list view in them once for each row that has them.
        DataType::Struct(_) | DataType::FixedSizeList(..) if has_list_view(&data) => {
            return compact_parent(&data, None);
        }
        DataType::List(_) | DataType::Map(..) if has_list_view(&data) => return compact_lists::<i32>(&data),
        DataType::LargeList(_) if has_list_view(&data) => return compact_lists::<i64>(&data),
        DataType::Dictionary(..) => garbage_collect_any_dictionary(make_array(data).as_any_dictionary())?.to_data(),
        _ => data,
    };
    let mut copy = MutableArrayData::try_new(vec![&data], false, data.len())?;
    copy.try_extend(0, 0, data.len())?;
    let copy = copy.freeze();
    if copy.child_data().is_empty() {
        return Ok(copy);
    }
    // The copy still shares its children's dictionaries and the buffers of their views.
    let children = copy.child_data().iter().cloned().map(compact).collect::<Result<_, _>>()?;
    copy.into_builder().child_data(children).build()
}

/// Arrow's own way copies the bytes of each view, however many others have the same ones.
fn compact_views<T: ByteViewType>(array: &GenericByteViewArray<T>) -> Result<ArrayData, ArrowError> {
    // A position is a buffer's number and then an offset, with a gap so that no two buffers' bytes are adjacent.
    const OFFSET_BITS: u32 = 33;
    let range_of = |row: usize| {
        let ByteView { length, buffer_index, offset, .. } = array.views()[row].into();
        (length > MAX_INLINE_VIEW_LEN && array.is_valid(row)).then(|| {
            let start = u64::from(buffer_index) << OFFSET_BITS | u64::from(offset);
            start..start + u64::from(length)
        })
    };
    let ranges = || (0..array.len()).filter_map(range_of);
    if array.data_buffers().is_empty() || ranges().is_sorted_by(|first, second| first.end <= second.start) {
        return Ok(array.gc().into_data());
    }
    let spans = Spans::covering(ranges());
    if i32::try_from(spans.len()).is_err() {
        return Ok(array.gc().into_data());
    }
    let mut bytes = Vec::with_capacity(spans.len());
    for span in spans.iter() {
        let (buffer, offset) = ((span.start >> OFFSET_BITS) as usize, span.start as u32 as usize);
        bytes.extend_from_slice(&array.data_buffers()[buffer][offset..][..(span.end - span.start) as usize]);
    }
    let views = array.views().iter().enumerate().map(|(row, &view)| match range_of(row) {
        Some(range) => ByteView { buffer_index: 0, offset: spans.moved(range.start) as u32, ..view.into() }.as_u128(),
        None if array.is_null(row) => 0,
        None => view,
    });
    // Checking text again would take as long as copying each view's bytes. Each view has the bytes that it had.
    let data = ArrayData::builder(T::DATA_TYPE).len(array.len()).nulls(array.nulls().cloned());
    let data = data.buffers(vec![views.collect::<Vec<u128>>().into(), Buffer::from_vec(bytes)]);
    // SAFETY: the views are those of a valid array, with their offsets moved to where their bytes now are.
    Ok(unsafe { data.build_unchecked() })
}

fn compact_list_views<O: OffsetSizeTrait>(array: &GenericListViewArray<O>) -> Result<ArrayData, ArrowError> {
    let size_of = |row| if array.is_valid(row) { array.sizes()[row] } else { O::zero() };
    let start_of = |row: usize| array.offsets()[row].as_usize() as u64;
    let spans =
        Spans::covering((0..array.len()).map(|row| start_of(row)..start_of(row) + size_of(row).as_usize() as u64));
    let elements = array.values().to_data();
    let mut kept = MutableArrayData::try_new(vec![&elements], false, spans.len())?;
    spans.iter().try_for_each(|span| kept.try_extend(0, span.start as usize, span.end as usize))?;
    let moved = |row| O::usize_as(if size_of(row) == O::zero() { 0 } else { spans.moved(start_of(row)) });
    let (offsets, sizes): (Vec<O>, Vec<O>) = (0..array.len()).map(|row| (moved(row), size_of(row))).unzip();
    let data = ArrayData::builder(array.data_type().clone()).len(array.len()).nulls(array.nulls().cloned());
    data.buffers(vec![offsets.into(), sizes.into()]).add_child_data(compact(kept.freeze())?).build()
}

fn has_list_view(data: &ArrayData) -> bool {
    matches!(data.data_type(), DataType::ListView(_) | DataType::LargeListView(_))
        || data.child_data().iter().any(has_list_view)
}

fn compact_lists<O: OffsetSizeTrait>(data: &ArrayData) -> Result<ArrayData, ArrowError> {
    let offsets = &data.buffer::<O>(0)[..=data.len()];
    let elements = offsets[0].as_usize()..offsets[data.len()].as_usize();
    compact_parent(data, Some((offsets.iter().map(|&offset| offset - offsets[0]).collect(), elements)))
}

/// `lists` are a list's offsets from 0, and which elements they cover. The children of other arrays are sliced with them.
fn compact_parent(data: &ArrayData, lists: Option<(Buffer, Range<usize>)>) -> Result<ArrayData, ArrowError> {
    let (data, (offsets, elements)) = (make_array(data.clone()).into_data(), lists.unzip());
    let child = |child: &ArrayData| match &elements {
        Some(elements) => compact(make_array(child.clone()).slice(elements.start, elements.len()).into_data()),
        None => compact(child.clone()),
    };
    let children = data.child_data().iter().map(child).collect::<Result<_, _>>()?;
    let parent = ArrayData::builder(data.data_type().clone()).len(data.len()).nulls(data.nulls().cloned());
    parent.buffers(offsets.into_iter().collect()).child_data(children).build()
}
