//! The code that is the same for a struct and for an enum with data: both are rows of several columns.

use proc_macro2::TokenStream;
use quote::quote;
use syn::{Generics, Ident, parse_quote};

use crate::fields::Fields;
use crate::input::Record;

/// The type's generics, with every type parameter and stored field required to be a record.
///
/// A type with no parameters gets no bounds, so that a wrong field is reported at the field.
pub(crate) fn bounded<'a>(record: &Record<'_>, all_fields: impl Iterator<Item = &'a Fields<'a>>) -> Generics {
    let mut generics = record.generics.clone();
    let parameters: Vec<Ident> = generics.type_params().map(|parameter| parameter.ident.clone()).collect();
    let predicates = &mut generics.make_where_clause().predicates;
    let all_fields: Vec<_> = all_fields.filter(|_| !record.generics.params.is_empty()).collect();
    for parameter in &parameters {
        // A parameter may be only that of a skipped marker, or of a converted field.
        predicates.push(match all_fields.iter().any(|fields| fields.holds_other_types()) {
            true => parse_quote!(#parameter: ::core::marker::Send + ::core::marker::Sync + 'static),
            false => parse_quote!(#parameter: ::offheap::Record),
        });
    }
    for fields in all_fields {
        fields.types().iter().for_each(|stored| predicates.push(parse_quote!(#stored: ::offheap::Record)));
        for field in fields.stored.iter().chain(&fields.skipped) {
            if field.attributes.default.as_ref().map_or(field.attributes.skip, Option::is_none) {
                let rust_type = field.rust_type;
                predicates.push(parse_quote!(#rust_type: ::core::default::Default));
            }
        }
    }
    generics
}

pub(crate) fn with_lifetime(generics: &Generics) -> Generics {
    let mut generics = generics.clone();
    generics.params.insert(0, parse_quote!('row));
    generics
}

/// `Clone`, `Copy` and `Debug` for the view. Deriving them would ask the same of the type's parameters.
pub(crate) fn view_traits(record: &Record<'_>, generics: &Generics, debug: &TokenStream) -> TokenStream {
    let (view, generics) = (record.view(), with_lifetime(generics));
    let (parameters, arguments, bounds) = generics.split_for_impl();
    quote! {
        #[automatically_derived]
        impl #parameters ::core::clone::Clone for #view #arguments #bounds {
            fn clone(&self) -> Self {
                *self
            }
        }

        #[automatically_derived]
        impl #parameters ::core::marker::Copy for #view #arguments #bounds {}

        #[automatically_derived]
        #[allow(clippy::undocumented_unsafe_blocks)]
        impl #parameters ::core::fmt::Debug for #view #arguments #bounds {
            fn fmt(&self, f: &mut ::core::fmt::Formatter<'_>) -> ::core::fmt::Result {
                #debug
            }
        }
    }
}

/// The `Record` implementation, with the `items` that are particular to structs or to enums.
pub(crate) fn implementation(
    record: &Record<'_>,
    generics: &Generics,
    mut schema: TokenStream,
    items: &TokenStream,
) -> TokenStream {
    let (name, view, view_generics) = (record.name, record.view(), with_lifetime(generics));
    let ((parameters, arguments, bounds), (_, view_arguments, _)) =
        (generics.split_for_impl(), view_generics.split_for_impl());
    let private = quote!(::offheap::__derive);
    // Evaluating the depth makes two types that contain each other a compile error.
    let depth_check =
        record.generics.params.is_empty().then(|| quote!(const _: usize = <#name as ::offheap::Record>::DEPTH;));
    // Each scan asks for the schema. A static would be shared by all the types that a generic one stands for.
    if record.generics.params.is_empty() {
        schema = quote! {
            static __OFFHEAP_SCHEMA: ::std::sync::OnceLock<::offheap::row::Schema> = ::std::sync::OnceLock::new();
            ::core::clone::Clone::clone(__OFFHEAP_SCHEMA.get_or_init(|| #schema))
        };
    }
    quote! {
        #depth_check

        #[automatically_derived]
        impl #parameters #private::NotNull for #name #arguments #bounds {}
        #[automatically_derived]
        impl #parameters #private::Element for #name #arguments #bounds {}

        // The schema, slots, writes and reads all list the same fields in the same order.
        #[automatically_derived]
        #[allow(unused_variables, unused_mut, clippy::undocumented_unsafe_blocks)]
        unsafe impl #parameters ::offheap::Record for #name #arguments #bounds {
            type View<'row> = #view #view_arguments;
            const SLOT: #private::Slot = #private::Slot::Variable;

            #items

            fn schema() -> ::offheap::row::Schema {
                #schema
            }

            fn data_type() -> ::offheap::row::DataType {
                ::offheap::row::DataType::Struct(<Self as ::offheap::Record>::schema())
            }

            fn migration(__stored: &::offheap::row::DataType) -> ::core::option::Option<#private::Migration> {
                #private::migration_of_struct::<Self>(__stored)
            }

            fn holds(cell: ::offheap::row::Cell<'_>) -> bool {
                #private::holds_struct::<Self>(cell)
            }

            #[inline]
            fn payload_len(view: <Self as ::offheap::Record>::View<'_>) -> usize {
                #private::struct_len::<Self>(view)
            }

            #[inline]
            fn write(view: <Self as ::offheap::Record>::View<'_>, out: &mut [u8]) {
                #private::write_struct::<Self>(view, out);
            }

            #[inline(always)]
            unsafe fn read(bytes: ::core::option::Option<&[u8]>) -> <Self as ::offheap::Record>::View<'_> {
                unsafe { <Self as ::offheap::Record>::read_columns(#private::RawView::of_struct(bytes)) }
            }
        }
    }
}
