//! Writes the `Record` implementation of an enum with no data, which is stored as the number of its variant.

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};

use crate::input::{Record, Variant};

pub(crate) fn expand(record: &Record<'_>, variants: &[Variant<'_>]) -> TokenStream {
    let (name, (parameters, arguments, bounds)) = (record.name, record.generics.split_for_impl());
    let (private, count) = (quote!(::offheap::__derive), variants.len());
    let labels: Vec<_> = variants.iter().map(|variant| &variant.label).collect();
    let idents: Vec<_> = variants.iter().map(|variant| &variant.syntax.ident).collect();
    let numbers: Vec<u8> = (0..count).map(|number| number as u8).collect();
    // An enum that is not `Copy` or `Debug` is then reported at its name.
    let view = quote_spanned!(name.span() => type View<'row> = #name #arguments;);
    quote! {
        #[automatically_derived]
        impl #parameters #private::NotNull for #name #arguments #bounds {}
        #[automatically_derived]
        impl #parameters #private::Element for #name #arguments #bounds {}

        #[automatically_derived]
        impl #parameters #private::Constant for #name #arguments #bounds {
            type Stored = i8;

            #[inline(always)]
            fn stored(self) -> i8 {
                (match self { #(Self::#idents { .. } => #numbers,)* }) as i8
            }
        }

        // The slot is the one byte that `write` fills and `read` checks.
        #[automatically_derived]
        #[allow(unreachable_patterns, clippy::undocumented_unsafe_blocks)]
        unsafe impl #parameters ::offheap::Record for #name #arguments #bounds {
            #view
            const SLOT: #private::Slot = #private::Slot::Fixed(1);

            #[inline(always)]
            fn view(&self) -> Self {
                match self { #(Self::#idents { .. } => Self::#idents {},)* }
            }

            #[inline(always)]
            fn from_view(view: Self) -> Self {
                view
            }

            fn data_type() -> ::offheap::row::DataType {
                ::offheap::row::DataType::Enum(::core::convert::From::from([#(::std::string::String::from(#labels)),*]))
            }

            fn migration(stored: &::offheap::row::DataType) -> ::core::option::Option<#private::Migration> {
                #private::Migration::of_variants(stored, &[#(#labels),*])
            }

            fn holds(cell: ::offheap::row::Cell<'_>) -> bool {
                cell.get::<i8>().is_ok_and(|number| number.is_none_or(|number| (number as u8 as usize) < #count))
            }

            #[inline(always)]
            fn write(view: Self, out: &mut [u8]) {
                out[0] = #private::Constant::stored(view) as u8;
            }

            #[inline(always)]
            unsafe fn read(bytes: ::core::option::Option<&[u8]>) -> Self {
                match bytes.unwrap_or_default()[0] {
                    #(#numbers => Self::#idents {},)*
                    _ => ::core::unreachable!("it was written or validated"),
                }
            }
        }
    }
}
