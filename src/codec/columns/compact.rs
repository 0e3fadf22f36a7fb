//! Arrays that hold their own values and no others. A slice shares its parent's buffers, and writing
//! those would store the parent once for each slice.

use arrow_array::cast::AsArray;
use arrow_array::{Array, make_array};
use arrow_data::ArrayData;
use arrow_data::transform::MutableArrayData;
use arrow_schema::{ArrowError, DataType};
use arrow_select::dictionary::garbage_collect_any_dictionary;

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
        DataType::Utf8View => return Ok(make_array(data).as_string_view().gc().into_data()),
        DataType::BinaryView => return Ok(make_array(data).as_binary_view().gc().into_data()),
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
