//! Writes a struct's view type and its `Record` implementation.

use proc_macro2::TokenStream;
use quote::quote;
use syn::Generics;
use syn::ext::IdentExt;

use crate::fields::{Field, Fields};
use crate::input::Record;
use crate::shared::{self, with_lifetime};

pub(crate) fn expand(record: &Record<'_>, fields: &Fields<'_>) -> TokenStream {
    let generics = shared::bounded(record, [fields].into_iter());
    let view_type = view_type(record, fields, &generics);
    let implementation = shared::implementation(record, &generics, fields.schema(), &items(record, fields));
    quote! { #view_type #implementation }
}

/// An expression that applies `then` to the stored view of field `index` of the struct that `raw` views.
fn with_view(
    record: &Record<'_>,
    raw: &TokenStream,
    (index, field): (usize, &Field<'_>),
    then: impl Fn(TokenStream) -> TokenStream,
) -> TokenStream {
    let (name, (_, arguments, _)) = (record.name, record.generics.split_for_impl());
    let (member, stored) = (&field.member, field.stored_type());
    let of_object = then(field.view_of(&quote!(&object.#member)));
    // The row is encoded, and the place is this field's.
    let encoded = then(quote! {
        unsafe {
            #raw.field::<#stored>(const {
                ::offheap::__derive::Place::of(<#name #arguments as ::offheap::Record>::COLUMNS, #index)
            })
        }
    });
    quote! {
        match #raw.object() {
            ::core::option::Option::Some(object) => #of_object,
            ::core::option::Option::None => #encoded,
        }
    }
}

fn view_type(record: &Record<'_>, fields: &Fields<'_>, generics: &Generics) -> TokenStream {
    let (Record { visibility, name, .. }, view) = (record, record.view());
    let (_, record_arguments, _) = generics.split_for_impl();
    let view_generics = with_lifetime(generics);
    let (parameters, arguments, bounds) = view_generics.split_for_impl();
    let view_doc = format!("A borrowed `{name}`, whether it is held as an object or as an encoded row.");
    let accessors = fields.stored.iter().enumerate().map(|numbered @ (_, field)| {
        let (Field { visibility, accessor, rust_type, .. }, stored) = (field, field.stored_type());
        let doc = format!("Reads `{}`.", accessor.unraw());
        let (output, body) = match field.attributes.with {
            Some(_) => (quote!(#rust_type), with_view(record, &quote!(self.0), numbered, |view| field.value_of(&view))),
            None => {
                let output = quote!(<#stored as ::offheap::Record>::View<'row>);
                (output, with_view(record, &quote!(self.0), numbered, |view| view))
            }
        };
        quote! {
            #[doc = #doc]
            #[inline(always)]
            #visibility fn #accessor(self) -> #output {
                #body
            }
        }
    });
    let (view_name, debugged) = (
        view.to_string(),
        fields.stored.iter().enumerate().map(|numbered @ (_, field)| {
            let label = field.accessor.unraw().to_string();
            with_view(record, &quote!(self.0), numbered, |view| quote!(_ = f.field(#label, &#view)))
        }),
    );
    let debug = quote!(let f = &mut f.debug_struct(#view_name); #(#debugged;)* f.finish());
    let traits = shared::view_traits(record, generics, &debug);
    quote! {
        #[doc = #view_doc]
        #visibility struct #view #parameters (::offheap::__derive::RawView<'row, #name #record_arguments>) #bounds;

        #[allow(dead_code, non_snake_case, clippy::all, clippy::pedantic, clippy::undocumented_unsafe_blocks)]
        impl #parameters #view #arguments #bounds {
            #(#accessors)*
        }

        #traits
    }
}

fn items(record: &Record<'_>, fields: &Fields<'_>) -> TokenStream {
    let (view, private) = (record.view(), quote!(::offheap::__derive));
    let (depth, slots, skips) = (fields.depth(), fields.slots(), fields.skips());
    let (holds, migration) = (fields.holds(), fields.migration());
    let values = fields.stored.iter().map(|field @ Field { member, accessor, .. }| match field.attributes.with {
        Some(_) => quote!(#member: view.#accessor()),
        None => {
            let value = field.value_of(&quote!(view.#accessor()));
            quote!(#member: #value)
        }
    });
    let defaults = fields.skipped.iter().map(|field @ Field { member, .. }| {
        let value = field.default_value();
        quote!(#member: #value)
    });
    // What a converted value owns is not known, so it is taken to be as much as its stored form does.
    let heap_sizes = fields.stored.iter().map(|field @ Field { member, rust_type, .. }| match &field.attributes.with {
        Some(module) => quote!(<#module::Stored as ::offheap::Record>::heap_size(&#module::to_stored(&self.#member))),
        None => quote!(<#rust_type as ::offheap::Record>::heap_size(&self.#member)),
    });
    let writes = fields.stored.iter().enumerate().map(|numbered @ (_, field)| {
        let (stored, accessor) = (field.stored_type(), &field.accessor);
        let put = |view| quote!(#private::Sink::put(sink, #private::RecordDatum::<#stored>(#view)));
        match field.attributes.with {
            Some(_) => with_view(record, &quote!(view.0), numbered, put),
            None => put(quote!(view.#accessor())),
        }
    });
    quote! {
        const DEPTH: usize = #depth;
        const COLUMNS: &'static [#private::Slot] = #slots;
        const SKIPS: bool = #skips;

        #[inline(always)]
        fn view(&self) -> Self::View<'_> {
            #view(#private::RawView::of_object(self))
        }

        #[inline]
        fn from_view(view: Self::View<'_>) -> Self {
            Self { #(#values,)* #(#defaults,)* }
        }

        fn migration_of_columns(__stored: &::offheap::row::Schema) -> ::core::option::Option<#private::Migration> {
            #migration
        }

        fn holds_columns<'row>(mut cells: impl ::core::iter::Iterator<Item = ::offheap::row::Cell<'row>>) -> bool {
            #holds
        }

        #[inline]
        fn heap_size(&self) -> usize {
            0 #(+ #heap_sizes)*
        }

        #[inline(always)]
        fn write_columns(view: Self::View<'_>, sink: &mut impl #private::Sink) {
            #(#writes;)*
        }

        #[inline(always)]
        unsafe fn read_columns(row: #private::RawView<'_, Self>) -> Self::View<'_> {
            #view(row)
        }
    }
}
