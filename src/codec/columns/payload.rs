//! The bytes of one Arrow array. `docs/formats.md` has the layout.
#![allow(unsafe_code)]

use arrow_buffer::{BooleanBuffer, Buffer, NullBuffer};
use arrow_data::{ArrayData, BufferSpec};
use arrow_schema::{ArrowError, DataType, Schema};

use crate::row::layout::{read_u64, write_u64};

/// Every part is a multiple of this, which is the most that any Arrow value needs.
const UNIT: usize = 16;

/// Two numbers, or the bytes of a buffer.
enum Part<'a> {
    Numbers(usize, usize),
    Bytes(&'a [u8]),
}

fn each_part(data: &ArrayData, visit: &mut dyn FnMut(Part<'_>)) {
    let nulls = data.nulls().filter(|nulls| nulls.null_count() > 0).map(|nulls| nulls.inner().sliced());
    visit(Part::Numbers(data.len(), data.null_count()));
    visit(Part::Numbers(data.buffers().len(), 0));
    let nulls = nulls.as_ref().map(|nulls| &nulls[..data.len().div_ceil(8)]);
    for bytes in nulls.into_iter().chain(data.buffers().iter().map(Buffer::as_slice)) {
        visit(Part::Numbers(bytes.len(), 0));
        visit(Part::Bytes(bytes));
    }
    data.child_data().iter().for_each(|child| each_part(child, visit));
}

pub(crate) fn len(data: &ArrayData) -> usize {
    let mut len = UNIT;
    each_part(data, &mut |part| {
        len += if let Part::Bytes(bytes) = part { bytes.len().next_multiple_of(UNIT) } else { UNIT }
    });
    len
}

/// `data` must be compact, and `out` must have its [`len`].
pub(crate) fn write(column: usize, data: &ArrayData, out: &mut [u8]) {
    let mut end = 0;
    let mut put = |part: Part<'_>| match part {
        Part::Numbers(first, second) => {
            write_u64(out, end, first);
            write_u64(out, end + 8, second);
            end += UNIT;
        }
        Part::Bytes(bytes) => {
            let (values, padding) = out[end..end + bytes.len().next_multiple_of(UNIT)].split_at_mut(bytes.len());
            values.copy_from_slice(bytes);
            padding.fill(0);
            end += values.len() + padding.len();
        }
    };
    put(Part::Numbers(column, 0));
    each_part(data, &mut put);
}

pub(crate) fn column(payload: &[u8]) -> usize {
    read_u64(payload, 0)
}

/// The length of the array.
pub(crate) fn rows(payload: &[u8]) -> usize {
    read_u64(payload, UNIT)
}

pub(crate) fn validate(payload: &[u8], schema: &Schema) -> Result<(), ArrowError> {
    require(payload.as_ptr().addr().is_multiple_of(UNIT), "it is misaligned")?;
    read_checked(payload, schema).map(|_| ())
}

/// A copy of the array, from bytes that may be anything.
pub(crate) fn read_checked(payload: &[u8], schema: &Schema) -> Result<ArrayData, ArrowError> {
    Parser { rest: payload, buffer: &Buffer::from_slice_ref, is_trusted: false }.column(schema)
}

/// # Safety
/// `payload` was written or validated for `schema`. `buffer` gives its argument's bytes, as aligned as they were.
pub(crate) unsafe fn read_trusted<'a>(
    payload: &'a [u8],
    schema: &Schema,
    buffer: &dyn Fn(&'a [u8]) -> Buffer,
) -> ArrayData {
    Parser { rest: payload, buffer, is_trusted: true }.column(schema).expect("it was written or validated")
}

struct Parser<'a, 'b> {
    rest: &'a [u8],
    buffer: &'b dyn Fn(&'a [u8]) -> Buffer,
    is_trusted: bool,
}

impl<'a> Parser<'a, '_> {
    fn column(mut self, schema: &Schema) -> Result<ArrayData, ArrowError> {
        let field = schema.fields().get(self.numbers()?.0).ok_or_else(|| invalid("the schema has no such column"))?;
        let data = self.array(field.data_type())?;
        require(self.rest.is_empty(), "bytes follow it")?;
        Ok(data)
    }

    fn array(&mut self, data_type: &DataType) -> Result<ArrayData, ArrowError> {
        let ((len, null_count), (buffer_count, _)) = (self.numbers()?, self.numbers()?);
        let nulls = (null_count > 0).then(|| self.nulls(len, null_count)).transpose()?;
        let buffers = (0..buffer_count).map(|_| self.next_buffer()).collect::<Result<Vec<_>, _>>()?;
        let children = child_types(data_type).into_iter().map(|child| self.array(child)).collect::<Result<_, _>>()?;
        if !self.is_trusted {
            require_exact(data_type, len, &buffers)?;
        }
        let builder = ArrayData::builder(data_type.clone()).len(len).nulls(nulls).buffers(buffers).child_data(children);
        // SAFETY: only `read_trusted` sets the flag.
        if self.is_trusted { Ok(unsafe { builder.build_unchecked() }) } else { builder.build() }
    }

    fn nulls(&mut self, len: usize, null_count: usize) -> Result<NullBuffer, ArrowError> {
        let bitmap = self.next_buffer()?;
        require(bitmap.len() == len.div_ceil(8), "its null bitmap has another length than it has")?;
        let nulls = NullBuffer::new(BooleanBuffer::new(bitmap, 0, len));
        require(nulls.null_count() == null_count, "its null count is wrong")?;
        Ok(nulls)
    }

    fn next_buffer(&mut self) -> Result<Buffer, ArrowError> {
        let (len, _) = self.numbers()?;
        self.take(len).map(self.buffer)
    }

    fn numbers(&mut self) -> Result<(usize, usize), ArrowError> {
        self.take(UNIT).map(|bytes| (read_u64(bytes, 0), read_u64(bytes, 8)))
    }

    fn take(&mut self, len: usize) -> Result<&'a [u8], ArrowError> {
        let padded = len.checked_next_multiple_of(UNIT).and_then(|padded| self.rest.split_off(..padded));
        padded.map(|padded| &padded[..len]).ok_or_else(|| invalid("it is cut short"))
    }
}

/// Refuses a fixed-width buffer of any but the exact length. Arrow validates only the values within an array's
/// length, yet some arrays read their whole buffer.
fn require_exact(data_type: &DataType, len: usize, buffers: &[Buffer]) -> Result<(), ArrowError> {
    use DataType::{Binary, LargeBinary, LargeList, LargeUtf8, List, Map, Utf8};
    require(i32::try_from(len).is_ok(), "it has 2^31 values or more")?;
    let has_offsets = matches!(data_type, Binary | LargeBinary | Utf8 | LargeUtf8 | List(_) | LargeList(_) | Map(..));
    let is_exact = |(spec, buffer): (&BufferSpec, &Buffer)| match spec {
        BufferSpec::FixedWidth { byte_width, .. } => buffer.len() == byte_width * (len + usize::from(has_offsets)),
        _ => true,
    };
    require(arrow_data::layout(data_type).buffers.iter().zip(buffers).all(is_exact), "a buffer has the wrong length")
}

fn child_types(data_type: &DataType) -> Vec<&DataType> {
    match data_type {
        DataType::List(child)
        | DataType::LargeList(child)
        | DataType::ListView(child)
        | DataType::LargeListView(child)
        | DataType::FixedSizeList(child, _)
        | DataType::Map(child, _) => vec![child.data_type()],
        DataType::Struct(fields) => fields.iter().map(|field| field.data_type()).collect(),
        DataType::Union(fields, _) => fields.iter().map(|(_, field)| field.data_type()).collect(),
        DataType::Dictionary(_, values) => vec![values],
        DataType::RunEndEncoded(run_ends, values) => vec![run_ends.data_type(), values.data_type()],
        _ => Vec::new(),
    }
}

fn require(holds: bool, otherwise: &str) -> Result<(), ArrowError> {
    if holds { Ok(()) } else { Err(invalid(otherwise)) }
}

fn invalid(reason: &str) -> ArrowError {
    ArrowError::ParseError(reason.to_owned())
}
