//! `#[derive(Record)]` for the `offheap` crate, which re-exports it.

mod attributes;
mod data_enums;
mod fields;
mod input;
mod plain_enums;
mod shared;
mod structs;

use proc_macro::TokenStream;

use input::{Body, Record};

/// Stores a struct as a row, with one column for each field, or an enum as one value.
///
/// - For a struct `Order` it also defines `OrderView<'a>`, a `Copy` view with a method for each field. The methods of a
///   tuple struct's view are `_1`, `_2` and so on.
/// - An enum with no data takes one byte and is its own view, so it must be `Copy` and `Debug`. It may have 256 variants.
/// - For an enum `Shape` with data it defines the enum `ShapeView<'a>`, whose variants hold views.
///
/// | `#[record(...)]` | |
/// | --- | --- |
/// | `rename = "name"` | stores a field or variant under another name |
/// | `default`, `default = "function"` | gives a field its value in rows that were stored without it |
/// | `skip` | leaves a field out; it comes back as its default |
/// | `with = "module"` | stores a field as `module::Stored`, by `module::to_stored(&T)` and `module::from_stored(Stored)` |
/// | `bigint` | stores a field's `u64`s in 8 bytes each, and not 16 |
/// | `removed = "name"` | on a struct or variant: a field that it once had is gone, and was not renamed |
///
/// Rows that were stored before a type gained, lost or reordered fields can still be read. The manual's
/// `docs/records.md` has the rules.
#[proc_macro_derive(Record, attributes(record))]
pub fn derive_record(tokens: TokenStream) -> TokenStream {
    let parsed = syn::parse_macro_input!(tokens as syn::DeriveInput);
    match &Record::new(&parsed) {
        Ok(record @ Record { body: Body::Struct(fields), .. }) => structs::expand(record, fields),
        Ok(record @ Record { body: Body::PlainEnum(variants), .. }) => plain_enums::expand(record, variants),
        Ok(record @ Record { body: Body::DataEnum(variants), .. }) => data_enums::expand(record, variants),
        Err(error) => error.to_compile_error(),
    }
    .into()
}
