//! Writes the view type and the `Record` implementation of an enum with data, which is stored as a struct with an
//! optional struct for each variant.

use proc_macro2::{Ident, TokenStream};
use quote::{format_ident, quote};
use syn::Generics;

use crate::fields::Field;
use crate::input::{Record, Variant};
use crate::shared::{self, with_lifetime};

pub(crate) fn expand(record: &Record<'_>, variants: &[Variant<'_>]) -> TokenStream {
    let generics = shared::bounded(record, variants.iter().map(|variant| &variant.fields));
    let columns: Vec<_> = variants.iter().map(column).collect();
    let schema = quote!(::offheap::__derive::schema_of([#(#columns),*]));
    let implementation = shared::implementation(record, &generics, schema, &items(record, variants));
    let view_type = view_type(record, variants, &generics);
    let writers = variants.iter().enumerate().map(|numbered| writer(record, numbered, &generics));
    quote! { #view_type #implementation #(#writers)* }
}

fn column(Variant { label, fields, .. }: &Variant<'_>) -> TokenStream {
    let schema = fields.schema();
    quote!(::offheap::row::Field::new(#label, ::offheap::row::DataType::Struct(#schema), true))
}

fn binding(index: usize) -> Ident {
    format_ident!("field_{index}")
}

/// The variant of the enum `of`, as a pattern or a value, with `each` in place of its fields.
fn shaped(of: &Ident, variant: &Variant<'_>, each: impl Fn(usize, &Field<'_>) -> TokenStream) -> TokenStream {
    let (ident, fields) = (&variant.syntax.ident, &variant.fields.stored);
    let members = fields.iter().map(|field| &field.member);
    let values = fields.iter().enumerate().map(|(index, field)| each(index, field));
    quote!(#of::#ident { #(#members: #values),* })
}

fn pattern(of: &Ident, variant: &Variant<'_>) -> TokenStream {
    shaped(of, variant, |index, _| {
        let binding = binding(index);
        quote!(#binding)
    })
}

fn view_type(record: &Record<'_>, variants: &[Variant<'_>], generics: &Generics) -> TokenStream {
    let (Record { visibility, name, .. }, view) = (record, record.view());
    let view_generics = with_lifetime(generics);
    let (parameters, _, bounds) = view_generics.split_for_impl();
    let doc = format!("A borrowed `{name}`, whose variants hold views of their fields.");
    let declarations = variants.iter().map(|Variant { syntax, fields, .. }| {
        let (ident, types) = (&syntax.ident, fields.types());
        let names = fields.stored.iter().map(|field| &field.accessor);
        match syntax.fields {
            syn::Fields::Named(_) => quote!(#ident { #(#names: <#types as ::offheap::Record>::View<'row>),* }),
            syn::Fields::Unnamed(_) => quote!(#ident(#(<#types as ::offheap::Record>::View<'row>),*)),
            syn::Fields::Unit => quote!(#ident),
        }
    });
    let debugged = variants.iter().map(|variant| {
        let (pattern, name) = (pattern(&view, variant), variant.syntax.ident.to_string());
        let labels = variant.fields.stored.iter().map(|field| field.accessor.to_string());
        let bindings = (0..variant.fields.stored.len()).map(binding);
        match variant.syntax.fields {
            syn::Fields::Named(_) => quote!(#pattern => f.debug_struct(#name) #(.field(#labels, #bindings))* .finish()),
            _ => quote!(#pattern => f.debug_tuple(#name) #(.field(#bindings))* .finish()),
        }
    });
    let traits = shared::view_traits(record, generics, &quote!(match self { #(#debugged,)* }));
    quote! {
        #[doc = #doc]
        #[allow(dead_code, missing_docs, non_camel_case_types, non_snake_case, clippy::all, clippy::pedantic)]
        #visibility enum #view #parameters #bounds { #(#declarations),* }

        #traits
    }
}

fn writer(record: &Record<'_>, (index, variant): (usize, &Variant<'_>), generics: &Generics) -> TokenStream {
    let (name, (parameters, arguments, bounds)) = (record.name, generics.split_for_impl());
    let (private, pattern) = (quote!(::offheap::__derive), pattern(&record.view(), variant));
    let (slots, types) = (variant.fields.slots(), variant.fields.types());
    let bindings = (0..types.len()).map(binding);
    quote! {
        // The slots and the writes list the same fields in the same order.
        #[automatically_derived]
        #[allow(unused_variables, unreachable_patterns, clippy::all, clippy::undocumented_unsafe_blocks)]
        unsafe impl #parameters #private::Variant<#index> for #name #arguments #bounds {
            const FIELDS: &'static [#private::Slot] = #slots;

            #[inline(always)]
            fn is(view: <Self as ::offheap::Record>::View<'_>) -> bool {
                match view { #pattern => true, _ => false }
            }

            #[inline(always)]
            fn write_fields(view: <Self as ::offheap::Record>::View<'_>, sink: &mut impl #private::Sink) {
                match view {
                    #pattern => { #(#private::Sink::put(sink, #private::RecordDatum::<#types>(#bindings));)* }
                    _ => ::core::unreachable!("the value is of this variant"),
                }
            }
        }
    }
}

fn items(record: &Record<'_>, variants: &[Variant<'_>]) -> TokenStream {
    let (name, view, private) = (record.name, &record.view(), quote!(::offheap::__derive));
    let (count, numbers) = (variants.len(), (0..variants.len()).collect::<Vec<_>>());
    let each = |make: &dyn Fn(&Variant<'_>) -> TokenStream| variants.iter().map(make).collect::<Vec<_>>();
    let (objects, views) = (each(&|variant| pattern(name, variant)), each(&|variant| pattern(view, variant)));
    let bound = |index| quote::ToTokens::into_token_stream(binding(index));
    let viewed = each(&|variant| shaped(view, variant, |index, field| field.view_of(&bound(index))));
    let owned = each(&|variant| shaped(name, variant, |index, field| field.value_of(&bound(index))));
    let (depths, skips) = (each(&|variant| variant.fields.depth()), each(&|variant| variant.fields.skips()));
    let (holds, migrations) = (each(&|variant| variant.fields.holds()), each(&|variant| variant.fields.migration()));
    let heap_sizes = each(&|variant| {
        let (types, bindings) = (variant.fields.types(), (0..variant.fields.stored.len()).map(binding));
        quote!(0 #(+ <#types as ::offheap::Record>::heap_size(#bindings))*)
    });
    let read = variants.iter().enumerate().map(|(number, variant)| {
        shaped(view, variant, |index, field| {
            let stored = field.stored_type();
            let place = quote!(#private::Place::of(<Self as #private::Variant<#number>>::FIELDS, #index));
            quote!(fields.field::<#stored>(const { #place }))
        })
    });
    quote! {
        const DEPTH: usize = #private::depth_around(&[#(#depths),*]);
        const COLUMNS: &'static [#private::Slot] = &[#private::Slot::Variable; #count];
        const SKIPS: bool = #(#skips)||*;

        #[inline]
        fn view(&self) -> <Self as ::offheap::Record>::View<'_> {
            match self { #(#objects => #viewed,)* }
        }

        #[inline]
        fn from_view(view: <Self as ::offheap::Record>::View<'_>) -> Self {
            match view { #(#views => #owned,)* }
        }

        fn migration_of_columns(__stored: &::offheap::row::Schema) -> ::core::option::Option<#private::Migration> {
            let (__columns, __planner) = (<Self as ::offheap::Record>::schema(), #private::Planner::new(__stored));
            #(let __planner = __planner.add(
                &__columns.fields()[#numbers],
                |__stored| {
                    let ::offheap::row::DataType::Struct(__stored) = __stored else { return ::core::option::Option::None };
                    #migrations
                },
                || ::core::option::Option::Some(::core::option::Option::None),
            )?;)*
            __planner.finish_enum()
        }

        fn holds_columns<'row>(cells: impl ::core::iter::Iterator<Item = ::offheap::row::Cell<'row>>) -> bool {
            #private::holds_variant(cells, |number, cells| match number { #(#numbers => #holds,)* _ => false })
        }

        #[inline]
        fn heap_size(&self) -> usize {
            match self { #(#objects => #heap_sizes,)* }
        }

        #[inline]
        fn write_columns(view: <Self as ::offheap::Record>::View<'_>, sink: &mut impl #private::Sink) {
            #(#private::Sink::put(sink, #private::VariantDatum::<Self, #numbers>(view));)*
        }

        #[inline]
        unsafe fn read_columns(row: #private::RawView<'_, Self>) -> <Self as ::offheap::Record>::View<'_> {
            // Reading a variant's column as optional binary gives the bytes of its struct.
            unsafe {
                #(if let bytes @ ::core::option::Option::Some(_) =
                    row.field::<::core::option::Option<::std::vec::Vec<u8>>>(const { #private::Place::of(<Self as ::offheap::Record>::COLUMNS, #numbers) })
                {
                    let fields = #private::RawView::<Self>::of_struct(bytes);
                    return #read;
                })*
            }
            ::core::unreachable!("one variant is set")
        }
    }
}
