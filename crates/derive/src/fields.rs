//! The fields of a struct or variant, and the code that is the same for both.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Ident, Member, Type, Visibility};

use crate::attributes::Attributes;

pub(crate) struct Fields<'a> {
    pub(crate) stored: Vec<Field<'a>>,
    pub(crate) skipped: Vec<Field<'a>>,
    /// The fields that it is declared to have lost.
    pub(crate) removed: Vec<String>,
}

pub(crate) struct Field<'a> {
    pub(crate) visibility: &'a Visibility,
    pub(crate) member: Member,
    pub(crate) accessor: Ident,
    /// The name that it is stored under.
    pub(crate) label: String,
    pub(crate) rust_type: &'a Type,
    pub(crate) attributes: Attributes,
}

impl Field<'_> {
    pub(crate) fn stored_type(&self) -> TokenStream {
        let rust_type = self.rust_type;
        match &self.attributes {
            Attributes { with: Some(module), .. } => quote!(#module::Stored),
            Attributes { bigint: true, .. } => {
                quote_spanned!(rust_type.span() => <#rust_type as ::offheap::__derive::Bigint>::Stored)
            }
            _ => rust_type.to_token_stream(),
        }
    }

    /// The stored type's view of the field's value, which `value` borrows. It may borrow a temporary.
    pub(crate) fn view_of(&self, value: &TokenStream) -> TokenStream {
        let (rust_type, stored) = (self.rust_type, self.stored_type());
        match &self.attributes {
            Attributes { with: Some(module), .. } => {
                quote!(<#stored as ::offheap::Record>::view(&#module::to_stored(#value)))
            }
            Attributes { bigint: true, .. } => quote!(<#rust_type as ::offheap::__derive::Bigint>::view_stored(#value)),
            _ => quote!(<#stored as ::offheap::Record>::view(#value)),
        }
    }

    /// The field's value, from a view of the stored type.
    pub(crate) fn value_of(&self, view: &TokenStream) -> TokenStream {
        let (rust_type, stored) = (self.rust_type, self.stored_type());
        match &self.attributes {
            Attributes { with: Some(module), .. } => {
                quote!(#module::from_stored(<#stored as ::offheap::Record>::from_view(#view)))
            }
            Attributes { bigint: true, .. } => quote!(<#rust_type as ::offheap::__derive::Bigint>::from_stored(#view)),
            _ => quote!(<#stored as ::offheap::Record>::from_view(#view)),
        }
    }

    pub(crate) fn default_value(&self) -> TokenStream {
        let rust_type = self.rust_type;
        let function = self.attributes.default.iter().flatten().next().map(ToTokens::to_token_stream);
        let function = function.unwrap_or_else(|| quote!(<#rust_type as ::core::default::Default>::default));
        quote_spanned!(rust_type.span() => ::core::convert::identity::<#rust_type>(#function()))
    }
}

impl Fields<'_> {
    pub(crate) fn types(&self) -> Vec<TokenStream> {
        self.stored.iter().map(Field::stored_type).collect()
    }

    pub(crate) fn schema(&self) -> TokenStream {
        let (types, labels) = (self.types(), self.stored.iter().map(|field| &field.label));
        quote!(::offheap::__derive::schema_of([#(<#types as ::offheap::Record>::field(#labels)),*]))
    }

    pub(crate) fn slots(&self) -> TokenStream {
        let types = self.types();
        quote!(&[#(<#types as ::offheap::Record>::SLOT),*])
    }

    pub(crate) fn depth(&self) -> TokenStream {
        let types = self.types();
        quote!(::offheap::__derive::depth_around(&[#(<#types as ::offheap::Record>::DEPTH),*]))
    }

    /// Whether a field's own type need not be a record.
    pub(crate) fn holds_other_types(&self) -> bool {
        !self.skipped.is_empty() || self.stored.iter().any(|field| field.attributes.with.is_some())
    }

    pub(crate) fn skips(&self) -> TokenStream {
        let (types, own) = (self.types(), self.holds_other_types());
        quote!(#own #(|| <#types as ::offheap::Record>::SKIPS)*)
    }

    /// Whether the iterator `cells` has values of their types.
    pub(crate) fn holds(&self) -> TokenStream {
        let types = self.types();
        quote!(true #(&& cells.next().is_none_or(<#types as ::offheap::Record>::holds))*)
    }

    /// Statements that give the migration from the schema `__stored`.
    pub(crate) fn migration(&self) -> TokenStream {
        let plan = |field: &Field<'_>| {
            let (stored, label, value) = (field.stored_type(), &field.label, field.default_value());
            let default = match field.attributes.default {
                Some(_) => {
                    let view = field.view_of(&quote!(&#value));
                    quote!(::core::option::Option::Some(&|| ::offheap::__derive::encoded::<#stored>(#view)))
                }
                None => quote!(::core::option::Option::None),
            };
            quote!(let __planner = ::offheap::__derive::plan_field::<#stored>(__planner, #label, #default)?;)
        };
        let plans = self.stored.iter().map(plan);
        let removed = self.removed.iter().chain(self.skipped.iter().map(|field| &field.label));
        // Fields with no names cannot be followed, so any that came or went would shift the others.
        let is_unnamed =
            |field: &Field<'_>| matches!(field.member, Member::Unnamed(_)) && field.attributes.rename.is_none();
        let count = self.stored.len();
        let same_count = self
            .stored
            .iter()
            .any(is_unnamed)
            .then(|| quote!(if __stored.fields().len() != #count { return ::core::option::Option::None; }));
        quote! {
            #same_count
            let __planner = ::offheap::__derive::Planner::new(__stored);
            #(#plans)*
            __planner.finish_struct(&[#(#removed),*])
        }
    }
}
