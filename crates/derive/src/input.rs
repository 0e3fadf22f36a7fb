//! Reads the struct, and refuses what cannot be a row.

use proc_macro2::{TokenStream, TokenTree};
use quote::{ToTokens, format_ident};
use syn::{Data, DeriveInput, Error, Generics, Ident, Member, Type, Visibility};

pub(crate) struct Record<'a> {
    pub(crate) visibility: &'a Visibility,
    pub(crate) name: &'a Ident,
    pub(crate) generics: &'a Generics,
    pub(crate) fields: Vec<Field<'a>>,
}

pub(crate) struct Field<'a> {
    pub(crate) visibility: &'a Visibility,
    pub(crate) member: Member,
    pub(crate) accessor: Ident,
    pub(crate) rust_type: &'a Type,
}

impl<'a> Record<'a> {
    pub(crate) fn new(input: &'a DeriveInput) -> Result<Self, Error> {
        let Data::Struct(data) = &input.data else {
            let message = "Record can be derived for structs only: a row has the same columns in every value";
            return Err(Error::new_spanned(&input.ident, message));
        };
        if let Some(lifetime) = input.generics.lifetimes().next() {
            return Err(Error::new_spanned(
                lifetime,
                "a Record owns its data: use String or Vec in place of a reference",
            ));
        }
        let mut fields = Vec::new();
        for (index, (field, member)) in data.fields.iter().zip(data.fields.members()).enumerate() {
            if mentions(field.ty.to_token_stream(), &input.ident) {
                return Err(Error::new_spanned(
                    &field.ty,
                    "a Record cannot contain itself: its schema would never end",
                ));
            }
            let accessor = field.ident.clone().unwrap_or_else(|| format_ident!("_{}", index + 1));
            fields.push(Field { visibility: &field.vis, member, accessor, rust_type: &field.ty });
        }
        Ok(Self { visibility: &input.vis, name: &input.ident, generics: &input.generics, fields })
    }
}

/// Whether the tokens name the struct itself. After `::` the name belongs to another module.
fn mentions(tokens: TokenStream, name: &Ident) -> bool {
    let mut after_path = false;
    tokens.into_iter().any(|token| {
        let found = match &token {
            TokenTree::Ident(ident) => !after_path && (ident == name || ident == "Self"),
            TokenTree::Group(group) => mentions(group.stream(), name),
            _ => false,
        };
        after_path = matches!(&token, TokenTree::Punct(punct) if punct.as_char() == ':');
        found
    })
}
