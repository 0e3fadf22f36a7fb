//! Writes the view type and the `Record` implementation.

use proc_macro2::TokenStream;
use quote::{format_ident, quote};
use syn::ext::IdentExt;
use syn::{Generics, Ident, Member, Type, parse_quote};

use crate::input::Record;

pub(crate) fn record(record: &Record<'_>) -> TokenStream {
    let view = format_ident!("{}View", record.name.unraw());
    let generics = bounded(record);
    let view_type = view_type(record, &view, &generics);
    let implementation = implementation(record, &view, &generics);
    quote! { #view_type #implementation }
}

/// The struct's generics, with every type parameter and field required to be a record.
///
/// A struct with no parameters gets no bounds, so that a wrong field is reported at the field.
fn bounded(record: &Record<'_>) -> Generics {
    let mut generics = record.generics.clone();
    let parameters: Vec<Ident> = generics.type_params().map(|parameter| parameter.ident.clone()).collect();
    let predicates = &mut generics.make_where_clause().predicates;
    for parameter in &parameters {
        predicates.push(parse_quote!(#parameter: ::offheap::Record));
    }
    for field in record.fields.iter().filter(|_| !record.generics.params.is_empty()) {
        let rust_type = field.rust_type;
        predicates.push(parse_quote!(#rust_type: ::offheap::Record));
    }
    generics
}

fn with_lifetime(generics: &Generics) -> Generics {
    let mut generics = generics.clone();
    generics.params.insert(0, parse_quote!('row));
    generics
}

fn view_type(record: &Record<'_>, view: &Ident, generics: &Generics) -> TokenStream {
    let Record { visibility, name, .. } = record;
    let (_, record_arguments, _) = generics.split_for_impl();
    let view_generics = with_lifetime(generics);
    let (parameters, arguments, bounds) = view_generics.split_for_impl();
    let view_doc = format!("A borrowed `{name}`, whether it is held as an object or as an encoded row.");
    let accessors = record.fields.iter().enumerate().map(|(index, field)| {
        let crate::input::Field { visibility, member, accessor, rust_type } = field;
        let doc = format!("Reads `{}`.", accessor.unraw());
        quote! {
            #[doc = #doc]
            #[inline(always)]
            #visibility fn #accessor(self) -> <#rust_type as ::offheap::Record>::View<'row> {
                match self.0.object() {
                    ::core::option::Option::Some(object) => <#rust_type as ::offheap::Record>::view(&object.#member),
                    // The row is encoded, and the place is this field's.
                    ::core::option::Option::None => unsafe {
                        self.0.field::<#rust_type>(const {
                            ::offheap::__derive::Place::of(<#name #record_arguments as ::offheap::Record>::COLUMNS, #index)
                        })
                    },
                }
            }
        }
    });
    let view_name = view.to_string();
    let methods: Vec<&Ident> = record.fields.iter().map(|field| &field.accessor).collect();
    let labels = methods.iter().map(|method| method.unraw().to_string());
    quote! {
        #[doc = #view_doc]
        #visibility struct #view #parameters (::offheap::__derive::RawView<'row, #name #record_arguments>) #bounds;

        #[allow(dead_code, non_snake_case, clippy::all, clippy::pedantic, clippy::undocumented_unsafe_blocks)]
        impl #parameters #view #arguments #bounds {
            #(#accessors)*
        }

        #[automatically_derived]
        impl #parameters ::core::clone::Clone for #view #arguments #bounds {
            fn clone(&self) -> Self {
                *self
            }
        }

        #[automatically_derived]
        impl #parameters ::core::marker::Copy for #view #arguments #bounds {}

        #[automatically_derived]
        impl #parameters ::core::fmt::Debug for #view #arguments #bounds {
            fn fmt(&self, f: &mut ::core::fmt::Formatter<'_>) -> ::core::fmt::Result {
                f.debug_struct(#view_name) #(.field(#labels, &Self::#methods(*self)))* .finish()
            }
        }
    }
}

fn implementation(record: &Record<'_>, view: &Ident, generics: &Generics) -> TokenStream {
    let name = record.name;
    let (parameters, arguments, bounds) = generics.split_for_impl();
    let view_generics = with_lifetime(generics);
    let (_, view_arguments, _) = view_generics.split_for_impl();
    let types: Vec<&Type> = record.fields.iter().map(|field| field.rust_type).collect();
    let members: Vec<&Member> = record.fields.iter().map(|field| &field.member).collect();
    let methods: Vec<&Ident> = record.fields.iter().map(|field| &field.accessor).collect();
    let labels = methods.iter().map(|method| method.unraw().to_string());
    let private = quote!(::offheap::__derive);
    // Evaluating the depth makes two structs that contain each other a compile error.
    let depth_check =
        record.generics.params.is_empty().then(|| quote!(const _: usize = <#name as ::offheap::Record>::DEPTH;));
    let mut schema = quote!(#private::schema_of([#(<#types as ::offheap::Record>::field(#labels)),*]));
    // Each scan asks for the schema. A static would be shared by all the types that a generic struct stands for.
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

        // The schema, slots, writes and accessors all list the same fields in the same order.
        #[automatically_derived]
        #[allow(unused_variables, unused_mut, clippy::undocumented_unsafe_blocks)]
        unsafe impl #parameters ::offheap::Record for #name #arguments #bounds {
            type View<'row> = #view #view_arguments;
            const SLOT: #private::Slot = #private::Slot::Variable;
            const DEPTH: usize = #private::depth_around(&[#(<#types as ::offheap::Record>::DEPTH),*]);
            const COLUMNS: &'static [#private::Slot] = &[#(<#types as ::offheap::Record>::SLOT),*];

            #[inline(always)]
            fn view(&self) -> Self::View<'_> {
                #view(#private::RawView::of_object(self))
            }

            #[inline]
            fn from_view(view: Self::View<'_>) -> Self {
                Self { #(#members: <#types as ::offheap::Record>::from_view(view.#methods())),* }
            }

            fn schema() -> ::offheap::row::Schema {
                #schema
            }

            fn data_type() -> ::offheap::row::DataType {
                ::offheap::row::DataType::Struct(<Self as ::offheap::Record>::schema())
            }

            fn holds(cell: ::offheap::row::Cell<'_>) -> bool {
                #private::holds_struct::<Self>(cell)
            }

            fn holds_columns<'row>(mut cells: impl ::core::iter::Iterator<Item = ::offheap::row::Cell<'row>>) -> bool {
                true #(&& cells.next().is_none_or(<#types as ::offheap::Record>::holds))*
            }

            #[inline]
            fn heap_size(&self) -> usize {
                0 #(+ <#types as ::offheap::Record>::heap_size(&self.#members))*
            }

            #[inline]
            fn payload_len(view: Self::View<'_>) -> usize {
                #private::struct_len::<Self>(view)
            }

            #[inline]
            fn write(view: Self::View<'_>, out: &mut [u8]) {
                #private::write_struct::<Self>(view, out);
            }

            #[inline(always)]
            fn write_columns(view: Self::View<'_>, sink: &mut impl #private::Sink) {
                #(#private::Sink::put(sink, #private::RecordDatum::<#types>(view.#methods()));)*
            }

            #[inline(always)]
            unsafe fn read(bytes: ::core::option::Option<&[u8]>) -> Self::View<'_> {
                #view(unsafe { #private::RawView::of_struct(bytes) })
            }

            #[inline(always)]
            unsafe fn read_columns(row: #private::RawView<'_, Self>) -> Self::View<'_> {
                #view(row)
            }
        }
    }
}
