//! Filters as users write them.

use std::fmt;
use std::ops::{Bound, Not};

use super::Literal;

/// Deeper filters are refused, so that no walk over one can overflow the stack.
pub(super) const MAX_DEPTH: usize = 128;

/// A column, by its name or its position.
#[derive(Debug, Clone, PartialEq)]
pub struct ColumnRef(Reference);

#[derive(Debug, Clone, PartialEq)]
enum Reference {
    Name(String),
    Index(usize),
}

/// Starts a [`Filter`] on the column with this name or position.
pub fn col(column: impl Into<ColumnRef>) -> ColumnRef {
    column.into()
}

/// Which rows a scan gives. It means what the same `WHERE` clause means in Spark SQL.
///
/// - A comparison with a null is unknown, `NOT` of unknown is unknown, and a row passes only if the filter is true.
/// - Every NaN equals every other, and is greater than infinity. `-0.0` equals `0.0`.
/// - Strings compare by their bytes.
///
/// `AND` and `OR` may alternate up to 128 levels deep. A chain of either has no limit.
///
/// ```
/// use offheap::column::col;
///
/// let filter = col("discount").between(0.05, 0.07).and(!col("mode").is_in(["AIR", "RAIL"]));
/// ```
#[derive(Debug, Clone, PartialEq)]
pub struct Filter {
    pub(super) node: Node,
    depth: usize,
}

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Node {
    /// The flag says that the condition is negated.
    Leaf(ColumnRef, Condition, bool),
    Join(Junction, Vec<Node>),
    TooDeep,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Junction {
    And,
    Or,
}

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Condition {
    Above(Bound<Literal>),
    Below(Bound<Literal>),
    In(Vec<Literal>),
    StartsWith(Vec<u8>),
    IsNull,
}

impl ColumnRef {
    /// `column = value`.
    pub fn eq(self, value: impl Into<Literal>) -> Filter {
        self.is_in([value])
    }

    /// `column <> value`.
    pub fn ne(self, value: impl Into<Literal>) -> Filter {
        !self.eq(value)
    }

    /// `column < value`.
    pub fn lt(self, value: impl Into<Literal>) -> Filter {
        self.meets(Condition::Below(Bound::Excluded(value.into())))
    }

    /// `column <= value`.
    pub fn le(self, value: impl Into<Literal>) -> Filter {
        self.meets(Condition::Below(Bound::Included(value.into())))
    }

    /// `column > value`.
    pub fn gt(self, value: impl Into<Literal>) -> Filter {
        self.meets(Condition::Above(Bound::Excluded(value.into())))
    }

    /// `column >= value`.
    pub fn ge(self, value: impl Into<Literal>) -> Filter {
        self.meets(Condition::Above(Bound::Included(value.into())))
    }

    /// `column BETWEEN least AND greatest`, which includes both.
    pub fn between(self, least: impl Into<Literal>, greatest: impl Into<Literal>) -> Filter {
        self.clone().ge(least).and(self.le(greatest))
    }

    /// `column IN (values)`.
    pub fn is_in(self, values: impl IntoIterator<Item: Into<Literal>>) -> Filter {
        self.meets(Condition::In(values.into_iter().map(Into::into).collect()))
    }

    /// `column IS NULL`.
    pub fn is_null(self) -> Filter {
        self.meets(Condition::IsNull)
    }

    /// `column IS NOT NULL`.
    pub fn is_not_null(self) -> Filter {
        !self.is_null()
    }

    /// `column LIKE 'prefix%'`, where no character of `prefix` is special.
    pub fn starts_with(self, prefix: impl AsRef<[u8]>) -> Filter {
        self.meets(Condition::StartsWith(prefix.as_ref().to_vec()))
    }

    fn meets(self, condition: Condition) -> Filter {
        Filter { node: Node::Leaf(self, condition, false), depth: 0 }
    }

    /// Its position among `count` columns. `index_of` finds a name.
    pub(crate) fn position(&self, count: usize, index_of: impl FnOnce(&str) -> Option<usize>) -> Option<usize> {
        match &self.0 {
            Reference::Name(name) => index_of(name),
            Reference::Index(index) => (*index < count).then_some(*index),
        }
    }
}

impl Filter {
    /// Passes every row.
    pub fn all() -> Self {
        Self { node: Node::Join(Junction::And, Vec::new()), depth: 1 }
    }

    /// `self AND other`.
    #[must_use]
    pub fn and(self, other: Self) -> Self {
        self.join(Junction::And, other)
    }

    /// `self OR other`.
    #[must_use]
    pub fn or(self, other: Self) -> Self {
        self.join(Junction::Or, other)
    }

    fn join(self, junction: Junction, other: Self) -> Self {
        let operands = |filter: Self| match filter.node {
            Node::Join(inner, nodes) if inner == junction => (nodes, filter.depth),
            node => (vec![node], filter.depth + 1),
        };
        let ((mut nodes, left_depth), (more, right_depth)) = (operands(self), operands(other));
        nodes.extend(more);
        let depth = left_depth.max(right_depth);
        Self { node: if depth > MAX_DEPTH { Node::TooDeep } else { Node::Join(junction, nodes) }, depth }
    }
}

impl Not for Filter {
    type Output = Self;

    fn not(mut self) -> Self {
        self.node.negate();
        self
    }
}

impl Node {
    /// De Morgan's laws hold with SQL's unknown too. With `NOT` only at the leaves, nothing above them needs to tell
    /// unknown from false.
    fn negate(&mut self) {
        match self {
            Self::Leaf(_, _, negated) => *negated = !*negated,
            Self::Join(junction, nodes) => {
                *junction = if *junction == Junction::And { Junction::Or } else { Junction::And };
                nodes.iter_mut().for_each(Self::negate);
            }
            Self::TooDeep => {}
        }
    }
}

impl From<usize> for ColumnRef {
    fn from(index: usize) -> Self {
        Self(Reference::Index(index))
    }
}

impl From<&str> for ColumnRef {
    fn from(name: &str) -> Self {
        name.to_owned().into()
    }
}

impl From<String> for ColumnRef {
    fn from(name: String) -> Self {
        Self(Reference::Name(name))
    }
}

impl fmt::Display for ColumnRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Reference::Name(name) => name.fmt(f),
            Reference::Index(index) => index.fmt(f),
        }
    }
}
