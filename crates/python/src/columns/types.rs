//! Walking and rewriting Arrow types.

use std::sync::Arc;

use arrow_schema::{DataType, Field, FieldRef, Schema};

/// The type with `field` applied to its fields, in the order of an array's children.
fn map_fields(data_type: &DataType, mut field: impl FnMut(&FieldRef) -> FieldRef) -> DataType {
    use DataType::*;
    match data_type {
        List(element) => List(field(element)),
        LargeList(element) => LargeList(field(element)),
        ListView(element) => ListView(field(element)),
        LargeListView(element) => LargeListView(field(element)),
        FixedSizeList(element, size) => FixedSizeList(field(element), *size),
        Map(entries, is_sorted) => Map(field(entries), *is_sorted),
        Struct(fields) => Struct(fields.iter().map(field).collect()),
        Union(fields, mode) => Union(fields.iter().map(|(id, variant)| (id, field(variant))).collect(), *mode),
        RunEndEncoded(run_ends, values) => RunEndEncoded(field(run_ends), field(values)),
        _ => data_type.clone(),
    }
}

pub(super) fn map_children(data_type: &DataType, map: &mut dyn FnMut(&DataType) -> DataType) -> DataType {
    map_fields(data_type, |field| Arc::new(field.as_ref().clone().with_data_type(map(field.data_type()))))
}

pub(super) fn fields(data_type: &DataType) -> Vec<FieldRef> {
    let mut fields = Vec::new();
    map_fields(data_type, |field| {
        fields.push(Arc::clone(field));
        Arc::clone(field)
    });
    fields
}

pub(crate) fn map_columns(schema: &Schema, mut map: impl FnMut(&DataType) -> DataType) -> Schema {
    let column = |field: &FieldRef| field.as_ref().clone().with_data_type(map(field.data_type()));
    Schema::new_with_metadata(schema.fields().iter().map(column).collect::<Vec<Field>>(), schema.metadata().clone())
}

/// The type with offsets in place of string views.
pub(crate) fn without_views(data_type: &DataType) -> DataType {
    use DataType::*;
    match data_type {
        Utf8View => LargeUtf8,
        BinaryView => LargeBinary,
        Dictionary(keys, values) => Dictionary(keys.clone(), Box::new(without_views(values))),
        // Arrow cannot cast what these hold.
        Union(..) | RunEndEncoded(..) | ListView(_) | LargeListView(_) => data_type.clone(),
        _ => map_children(data_type, &mut without_views),
    }
}

/// What a dictionary's keys stand for. Any other type is its own.
fn value_type(data_type: &DataType) -> &DataType {
    if let DataType::Dictionary(_, values) = data_type { values } else { data_type }
}

/// Which constants a column can be compared with, by the names that `_filters.py` uses.
pub(crate) fn kind(field: &Field) -> &'static str {
    use DataType::*;
    match value_type(field.data_type()) {
        // An extension type may compare otherwise than what it is stored as.
        _ if field.extension_type_name().is_some() => "other",
        Boolean => "boolean",
        Float32 | Float64 => "float",
        Decimal32(..) | Decimal64(..) | Decimal128(..) => "exact number",
        integer if integer.is_integer() => "exact number",
        Utf8 | LargeUtf8 | Utf8View => "string",
        Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => "bytes",
        Date32 | Date64 | Timestamp(_, None) => "date or naive datetime",
        Timestamp(..) => "datetime with a time zone",
        Time32(_) | Time64(_) => "time",
        Duration(_) => "duration",
        _ => "other",
    }
}
