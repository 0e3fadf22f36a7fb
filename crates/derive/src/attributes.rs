//! Reads `#[record(...)]`.

use syn::{Attribute, Error, ExprPath, LitStr, Path, Token};

#[derive(Default)]
pub(crate) struct Attributes {
    pub(crate) rename: Option<String>,
    /// If it has a default: the function that gives it, unless that is `Default`'s.
    pub(crate) default: Option<Option<ExprPath>>,
    pub(crate) with: Option<Path>,
    pub(crate) skip: bool,
    pub(crate) bigint: bool,
    pub(crate) removed: Vec<String>,
}

impl Attributes {
    /// `allowed` are the attributes that `place`, such as "a field", may have.
    pub(crate) fn parse(attributes: &[Attribute], place: &str, allowed: &[&str]) -> Result<Self, Error> {
        let mut found = Self::default();
        for attribute in attributes.iter().filter(|attribute| attribute.path().is_ident("record")) {
            attribute.parse_nested_meta(|meta| {
                let text = || meta.value()?.parse::<LitStr>();
                match allowed.iter().copied().find(|name| meta.path.is_ident(name)) {
                    Some("rename") => found.rename = Some(text()?.value()),
                    Some("default") if meta.input.peek(Token![=]) => found.default = Some(Some(text()?.parse()?)),
                    Some("default") => found.default = Some(None),
                    Some("with") => found.with = Some(text()?.parse()?),
                    Some("skip") => found.skip = true,
                    Some("bigint") => found.bigint = true,
                    Some("removed") => found.removed.push(text()?.value()),
                    _ if allowed.is_empty() => return Err(meta.error(format!("{place} takes no #[record] attribute"))),
                    _ => return Err(meta.error(format!("#[record] on {place} takes only {}", allowed.join(", ")))),
                }
                match u8::from(found.skip) + u8::from(found.bigint) + u8::from(found.with.is_some()) {
                    2.. => Err(meta.error("a field can have only one of skip, with and bigint")),
                    _ => Ok(()),
                }
            })?;
        }
        Ok(found)
    }
}
