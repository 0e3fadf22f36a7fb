//! `#[derive(Record)]` for the `offheap` crate, which re-exports it.

mod expand;
mod input;

use proc_macro::TokenStream;

/// Stores a struct as a row, with one column for each field.
///
/// For a struct `Order` it also defines `OrderView<'a>`, a `Copy` view with a method for each
/// field. The methods of a tuple struct's view are `_1`, `_2` and so on.
#[proc_macro_derive(Record)]
pub fn derive_record(tokens: TokenStream) -> TokenStream {
    let parsed = syn::parse_macro_input!(tokens as syn::DeriveInput);
    match input::Record::new(&parsed) {
        Ok(record) => expand::record(&record).into(),
        Err(error) => error.to_compile_error().into(),
    }
}
