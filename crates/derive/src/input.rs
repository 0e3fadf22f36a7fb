//! Reads the struct or enum, and refuses what cannot be a row.

use std::collections::HashSet;

use proc_macro2::{TokenStream, TokenTree};
use quote::{ToTokens, format_ident};
use syn::ext::IdentExt;
use syn::{Data, DataEnum, DeriveInput, Error, Generics, Ident, Visibility};

use crate::attributes::Attributes;
use crate::fields::{Field, Fields};

/// An enum with no data is stored in one byte.
const MOST_PLAIN_VARIANTS: usize = 256;

pub(crate) struct Record<'a> {
    pub(crate) visibility: &'a Visibility,
    pub(crate) name: &'a Ident,
    pub(crate) generics: &'a Generics,
    pub(crate) body: Body<'a>,
}

pub(crate) enum Body<'a> {
    Struct(Fields<'a>),
    PlainEnum(Vec<Variant<'a>>),
    DataEnum(Vec<Variant<'a>>),
}

pub(crate) struct Variant<'a> {
    pub(crate) syntax: &'a syn::Variant,
    /// The name that it is stored under.
    pub(crate) label: String,
    pub(crate) fields: Fields<'a>,
}

impl<'a> Record<'a> {
    pub(crate) fn new(input: &'a DeriveInput) -> Result<Self, Error> {
        if let Some(lifetime) = input.generics.lifetimes().next() {
            let message = "a Record owns its data: use String or Vec in place of a reference";
            return Err(Error::new_spanned(lifetime, message));
        }
        let body = match &input.data {
            Data::Struct(data) => {
                let removed = Attributes::parse(&input.attrs, "a struct", &["removed"])?.removed;
                let allowed = ["rename", "default", "skip", "with", "bigint"];
                Body::Struct(read_fields(&input.ident, &data.fields, ("a field", &allowed), removed)?)
            }
            Data::Enum(data) => read_enum(input, data)?,
            Data::Union(_) => return Err(Error::new_spanned(&input.ident, "a union cannot be a Record; use an enum")),
        };
        Ok(Self { visibility: &input.vis, name: &input.ident, generics: &input.generics, body })
    }

    pub(crate) fn view(&self) -> Ident {
        format_ident!("{}View", self.name.unraw())
    }
}

fn read_enum<'a>(input: &'a DeriveInput, data: &'a DataEnum) -> Result<Body<'a>, Error> {
    Attributes::parse(&input.attrs, "an enum", &[])?;
    let (mut variants, mut labels) = (Vec::new(), HashSet::new());
    for syntax in &data.variants {
        let Attributes { rename, removed, .. } = Attributes::parse(&syntax.attrs, "a variant", &["rename", "removed"])?;
        let label = rename.unwrap_or_else(|| syntax.ident.unraw().to_string());
        if !labels.insert(label.clone()) {
            return Err(Error::new_spanned(&syntax.ident, format!("two variants are stored as `{label}`")));
        }
        // A variant's view holds views of its fields, and those of a converted value would have nothing to borrow.
        let place = "a variant's field (for the others, put it in a struct)";
        let fields = read_fields(&input.ident, &syntax.fields, (place, &["rename", "default"]), removed)?;
        variants.push(Variant { syntax, label, fields });
    }
    match variants.len() {
        _ if data.variants.iter().any(|variant| !variant.fields.is_empty()) => Ok(Body::DataEnum(variants)),
        1..=MOST_PLAIN_VARIANTS => Ok(Body::PlainEnum(variants)),
        _ => Err(Error::new_spanned(&input.ident, "an enum with no data is one byte, so it needs 1 to 256 variants")),
    }
}

fn read_fields<'a>(
    record: &Ident,
    syntax: &'a syn::Fields,
    (place, allowed): (&str, &[&str]),
    removed: Vec<String>,
) -> Result<Fields<'a>, Error> {
    let (mut fields, mut labels) = (Fields { stored: Vec::new(), skipped: Vec::new(), removed }, HashSet::new());
    for (index, (field, member)) in syntax.iter().zip(syntax.members()).enumerate() {
        let attributes = Attributes::parse(&field.attrs, place, allowed)?;
        if !attributes.skip && attributes.with.is_none() && mentions(field.ty.to_token_stream(), record) {
            return Err(Error::new_spanned(&field.ty, "a Record cannot contain itself: its schema would never end"));
        }
        let accessor = field.ident.clone().unwrap_or_else(|| format_ident!("_{}", index + 1));
        let label = attributes.rename.clone().unwrap_or_else(|| accessor.unraw().to_string());
        if !labels.insert(label.clone()) {
            return Err(Error::new_spanned(field, format!("two fields are stored as `{label}`")));
        }
        let list = if attributes.skip { &mut fields.skipped } else { &mut fields.stored };
        list.push(Field { visibility: &field.vis, member, accessor, label, rust_type: &field.ty, attributes });
    }
    Ok(fields)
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
