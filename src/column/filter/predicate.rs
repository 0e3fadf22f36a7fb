//! A filter whose columns have been found, and whose constants have become sets of stored values.

use std::collections::BTreeMap;
use std::ops::{Bound, Range};

use crate::column::simd::vectorized;
use crate::column::values::{Column, Mask, Numbers, Stored, Values, with_numbers};
use crate::row::RowError;

use super::expression::{Condition, Junction, MAX_DEPTH, Node};
use super::literal::Constant;
use super::{Bounds, ColumnRef, Cuts, Domain, Extremes, Filter, Literal};

/// Tests of single columns, joined by `AND` and `OR`.
#[derive(Debug, Clone)]
pub(crate) struct Predicate {
    pub(crate) tests: Vec<Test>,
    root: Tree<usize>,
}

#[derive(Debug, Clone)]
enum Tree<T> {
    Leaf(T),
    Join(Junction, Vec<Tree<T>>),
}

/// Which values of one column pass.
#[derive(Debug, Clone)]
pub(crate) struct Test {
    pub(crate) column: usize,
    pub(crate) passing: Passing,
    pub(crate) passes_null: bool,
}

#[derive(Debug, Clone)]
pub(crate) enum Passing {
    Keys(Cuts<i128>),
    Bytes(Cuts<Vec<u8>>),
}

/// Gives a column's position and how its values compare.
type FindColumn<'a> = &'a dyn Fn(&ColumnRef) -> Result<(usize, Domain), RowError>;

impl Predicate {
    pub(crate) fn bind(filter: &Filter, find: FindColumn<'_>) -> Result<Self, RowError> {
        fn number(tree: Tree<Test>, tests: &mut Vec<Test>) -> Tree<usize> {
            match tree {
                Tree::Leaf(test) => {
                    tests.push(test);
                    Tree::Leaf(tests.len() - 1)
                }
                Tree::Join(junction, trees) => {
                    Tree::Join(junction, trees.into_iter().map(|tree| number(tree, tests)).collect())
                }
            }
        }
        let mut tests = Vec::new();
        let root = number(bind(&filter.node, find)?, &mut tests);
        Ok(Self { tests, root })
    }

    /// Unchooses the rows that fail. `apply` does that for the test of one number.
    pub(crate) fn narrow<E>(
        &self,
        rows: &mut Mask,
        apply: &mut impl FnMut(usize, &mut Mask) -> Result<(), E>,
    ) -> Result<(), E> {
        self.root.narrow(rows, apply)
    }

    /// Whether any row could pass, if `may_pass` says that of each test.
    pub(crate) fn may_pass(&self, may_pass: &impl Fn(&Test) -> bool) -> bool {
        self.root.holds(&|test| may_pass(&self.tests[test]))
    }
}

impl Tree<usize> {
    fn narrow<E>(&self, rows: &mut Mask, apply: &mut impl FnMut(usize, &mut Mask) -> Result<(), E>) -> Result<(), E> {
        match self {
            _ if rows.is_empty() => Ok(()),
            Self::Leaf(test) => apply(*test, rows),
            Self::Join(Junction::And, trees) => trees.iter().try_for_each(|tree| tree.narrow(rows, apply)),
            Self::Join(Junction::Or, trees) => {
                let mut failed = rows.clone();
                for tree in trees {
                    let mut passed = failed.clone();
                    tree.narrow(&mut passed, apply)?;
                    failed.merge(&passed, |failed, passed| failed & !passed);
                }
                rows.merge(&failed, |rows, failed| rows & !failed);
                Ok(())
            }
        }
    }

    fn holds(&self, leaf: &impl Fn(usize) -> bool) -> bool {
        match self {
            Self::Leaf(test) => leaf(*test),
            Self::Join(Junction::And, trees) => trees.iter().all(|tree| tree.holds(leaf)),
            Self::Join(Junction::Or, trees) => trees.iter().any(|tree| tree.holds(leaf)),
        }
    }
}

fn bind(node: &Node, find: FindColumn<'_>) -> Result<Tree<Test>, RowError> {
    match node {
        Node::TooDeep => {
            Err(RowError::Filter { reason: format!("AND and OR alternate more than {MAX_DEPTH} levels deep") })
        }
        Node::Leaf(reference, condition, negated) => {
            let (column, domain) = find(reference)?;
            let passing = passing(condition, *negated, domain).map_err(|with| {
                RowError::unsupported(
                    &reference.to_string(),
                    format!("it holds {}, and cannot be compared with {with}", domain.kind()),
                )
            })?;
            let passes_null = *condition == Condition::IsNull && !negated;
            Ok(Tree::Leaf(Test { column, passing, passes_null }))
        }
        Node::Join(junction, nodes) => {
            // Tests of one column merge, so that a range or a chain of equalities reads the column once.
            let (mut by_column, mut nested) = (BTreeMap::<usize, (usize, Vec<Test>)>::new(), Vec::new());
            for (position, node) in nodes.iter().enumerate() {
                match bind(node, find)? {
                    Tree::Leaf(test) => by_column.entry(test.column).or_insert((position, Vec::new())).1.push(test),
                    tree => nested.push((position, tree)),
                }
            }
            nested.extend(
                by_column.into_values().map(|(position, tests)| (position, Tree::Leaf(merge(*junction, tests)))),
            );
            nested.sort_by_key(|(position, _)| *position);
            let mut trees: Vec<_> = nested.into_iter().map(|(_, tree)| tree).collect();
            Ok(if trees.len() == 1 { trees.remove(0) } else { Tree::Join(*junction, trees) })
        }
    }
}

fn merge(junction: Junction, tests: Vec<Test>) -> Test {
    let (column, needed) = (tests[0].column, if junction == Junction::And { tests.len() } else { 1 });
    let passes_null = tests.iter().filter(|test| test.passes_null).count() >= needed;
    let (mut keys, mut bytes) = (Vec::new(), Vec::new());
    for test in tests {
        match test.passing {
            Passing::Keys(cuts) => keys.push(cuts),
            Passing::Bytes(cuts) => bytes.push(cuts),
        }
    }
    let passing = match bytes.is_empty() {
        true => Passing::Keys(Cuts::in_at_least(needed, keys)),
        false => Passing::Bytes(Cuts::in_at_least(needed, bytes)),
    };
    Test { column, passing, passes_null }
}

/// The error names the kind of constant that does not suit the column.
fn passing(condition: &Condition, negated: bool, domain: Domain) -> Result<Passing, &'static str> {
    if domain != Domain::Bytes {
        let keys = values_meeting(condition, negated, |constant| domain.keys_of(constant))?;
        return Ok(Passing::Keys(domain.with_all_nans_alike(keys)));
    }
    if let Condition::StartsWith(prefix) = condition {
        let mut cuts = Cuts::range(Some(prefix.clone()), Extremes::after_prefix(prefix));
        cuts.starts_inside ^= negated;
        return Ok(Passing::Bytes(cuts));
    }
    let equal = |constant: &Constant| match constant {
        Constant::Bytes(bytes) => Some(bytes.clone()..[bytes.as_slice(), &[0]].concat()),
        _ => None,
    };
    values_meeting(condition, negated, equal).map(Passing::Bytes)
}

/// `equal` gives the range of the values that equal a constant.
fn values_meeting<T: Ord>(
    condition: &Condition,
    negated: bool,
    equal: impl Fn(&Constant) -> Option<Range<T>>,
) -> Result<Cuts<T>, &'static str> {
    let literals = match condition {
        Condition::Above(Bound::Included(literal) | Bound::Excluded(literal))
        | Condition::Below(Bound::Included(literal) | Bound::Excluded(literal)) => std::slice::from_ref(literal),
        Condition::In(literals) => literals,
        Condition::StartsWith(_) => return Err("a string"),
        _ => &[],
    };
    let is_null = |literal: &Literal| literal.0 == Constant::Null;
    let sets = literals.iter().filter(|literal| !is_null(literal)).map(|Literal(constant)| {
        let Range { start, end } = equal(constant).ok_or(constant.kind())?;
        Ok(match condition {
            Condition::Above(Bound::Included(_)) => Cuts::range(Some(start), None),
            Condition::Above(_) => Cuts::range(Some(end), None),
            Condition::Below(Bound::Included(_)) => Cuts::range(None, Some(end)),
            Condition::Below(_) => Cuts::range(None, Some(start)),
            _ => Cuts::range(Some(start), Some(end)),
        })
    });
    let mut cuts = Cuts::in_at_least(1, sets.collect::<Result<Vec<_>, &'static str>>()?);
    cuts.starts_inside ^= negated;
    // A comparison with a null constant is never false, so its negation is never true.
    Ok(if negated && literals.iter().any(is_null) { Cuts::constant(false) } else { cuts })
}

impl Test {
    /// Whether every value that is not null passes, or none does. `None` if that depends on the value.
    pub(crate) fn verdict(&self) -> Option<bool> {
        match &self.passing {
            Passing::Keys(cuts) => cuts.points.is_empty().then_some(cuts.starts_inside),
            Passing::Bytes(cuts) => cuts.points.is_empty().then_some(cuts.starts_inside),
        }
    }

    pub(crate) fn may_pass(&self, bounds: &Bounds) -> bool {
        fn reaches<T: Ord>(cuts: &Cuts<T>, least: &T, greatest: &T) -> bool {
            let (starts_inside, points) = cuts.within(least, greatest);
            starts_inside || !points.is_empty()
        }
        let some_value_may = match (&bounds.extremes, &self.passing) {
            (Extremes::AllNull, _) => false,
            (&Extremes::Keys(least, greatest), Passing::Keys(cuts)) => reaches(cuts, &least.into(), &greatest.into()),
            (Extremes::Bytes(least, greatest), Passing::Bytes(cuts)) => reaches(cuts, least, greatest),
            _ => self.verdict() != Some(false),
        };
        some_value_may || self.passes_null && bounds.has_nulls
    }

    /// Narrows `rows` by a plain column that has the values of those rows alone.
    pub(crate) fn apply_to_chosen(&self, column: &Column, rows: &mut Mask) {
        let (mut passed, mut positions) = (Mask::first(column.len), 0..);
        self.apply(column, &mut passed);
        rows.retain(|_| positions.next().is_some_and(|position| passed.has(position)));
    }

    /// Narrows `rows` by a plain column of one vector.
    pub(crate) fn apply(&self, column: &Column, rows: &mut Mask) {
        let mut passed = match (&column.values, &self.passing) {
            (Values::Numbers(Numbers::I128(values)), Passing::Keys(cuts)) => match *cuts.points {
                [start, end] => Mask::of(values, |value| (start..end).contains(value) != cuts.starts_inside),
                _ => Mask::of(values, |&value| cuts.has(value)),
            },
            (Values::Numbers(numbers), Passing::Keys(cuts)) => with_numbers!(numbers, values => cuts.choose(values)),
            (Values::Strings(strings), Passing::Bytes(cuts)) => {
                let mut passed = rows.clone();
                passed.retain(|row| cuts.has(strings.get(row)));
                passed
            }
            _ if self.verdict() == Some(true) => Mask::ALL,
            _ => Mask::NONE,
        };
        if column.has_nulls() {
            let nulls = column.nulls_among(0..column.len);
            passed.merge(&nulls, |passed, null| if self.passes_null { passed | null } else { passed & !null });
        }
        rows.merge(&passed, |rows, passed| rows & passed);
    }
}

impl Cuts<i128> {
    /// The rows of a vector whose keys are in the set.
    pub(crate) fn choose<T: Stored>(&self, values: &[T]) -> Mask {
        let (start, last, outside) = match self.within(&i64::MIN.into(), &i64::MAX.into()) {
            (inside, []) => return if inside { Mask::ALL } else { Mask::NONE },
            (outside, &[start]) => (start as i64, i64::MAX, outside),
            (outside, &[start, end]) => (start as i64, (end - 1) as i64, outside),
            _ => return Mask::of(values, |value| self.has(value.key())),
        };
        vectorized!(
            Mask::of(values, |value| (value.key().wrapping_sub(start) as u64 <= last.abs_diff(start)) != outside)
        )
    }
}
