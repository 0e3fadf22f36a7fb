//! DataFusion's predicates as the store's filters.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Schema, SchemaRef};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::{
    BinaryExpr, Column, DynamicFilterPhysicalExpr, InListExpr, IsNotNullExpr, IsNullExpr, LikeExpr, Literal, NotExpr,
};
use offheap::column::{self, ColumnRef, Filter, col};

/// The store refuses deeper filters, and following them could overflow the stack.
const MAX_DEPTH: usize = 120;

type Expr = Arc<dyn PhysicalExpr>;

/// A filter that passes every row for which a predicate is true. It names its columns, so it suits any batch that has them.
pub(super) struct Translated {
    pub(super) filter: Filter,
    /// Whether it is also false and unknown wherever the predicate is.
    pub(super) is_exact: bool,
}

/// `None` if the store cannot rule out any row for this predicate, whose columns are those of `schema`.
pub(super) fn translate(predicate: &Expr, schema: &SchemaRef) -> Option<Translated> {
    // Rows with no columns are only counted, so there is nothing to run a filter on.
    if schema.fields().is_empty() { None } else { translate_at(predicate, schema, 0) }
}

fn exact(filter: Filter) -> Option<Translated> {
    Some(Translated { filter, is_exact: true })
}

fn inexact(filter: Filter) -> Option<Translated> {
    Some(Translated { filter, is_exact: false })
}

fn translate_at(expr: &Expr, schema: &Schema, depth: usize) -> Option<Translated> {
    let inner = |expr: &Expr| (depth < MAX_DEPTH).then(|| translate_at(expr, schema, depth + 1))?;
    if let Some(binary) = expr.downcast_ref::<BinaryExpr>() {
        let (left, right) = (binary.left(), binary.right());
        return match binary.op() {
            Operator::And => match (inner(left), inner(right)) {
                (Some(left), Some(right)) => Some(join(left, right, Filter::and)),
                (left, right) => inexact(left.or(right)?.filter),
            },
            Operator::Or => Some(join(inner(left)?, inner(right)?, Filter::or)),
            operator => {
                compare(left, *operator, right, schema).or_else(|| compare(right, operator.swap()?, left, schema))
            }
        };
    }
    if let Some(dynamic) = expr.downcast_ref::<DynamicFilterPhysicalExpr>() {
        return inexact(inner(&dynamic.current().ok()?)?.filter);
    }
    if let Some(not) = expr.downcast_ref::<NotExpr>() {
        return exact(!inner(not.arg()).filter(|negated| negated.is_exact)?.filter);
    }
    if let Some(&ScalarValue::Boolean(Some(value))) = constant(expr) {
        return exact(negated_if(!value, Filter::all()));
    }
    test_of_one_column(expr, schema).and_then(exact)
}

fn join(left: Translated, right: Translated, junction: fn(Filter, Filter) -> Filter) -> Translated {
    Translated { is_exact: left.is_exact && right.is_exact, filter: junction(left.filter, right.filter) }
}

fn negated_if(is_negated: bool, filter: Filter) -> Filter {
    if is_negated { !filter } else { filter }
}

fn test_of_one_column(expr: &Expr, schema: &Schema) -> Option<Filter> {
    if let Some(test) = expr.downcast_ref::<IsNullExpr>() {
        return Some(column(test.arg(), schema)?.0.is_null());
    }
    if let Some(test) = expr.downcast_ref::<IsNotNullExpr>() {
        return Some(column(test.arg(), schema)?.0.is_not_null());
    }
    if let Some(list) = expr.downcast_ref::<InListExpr>() {
        let (column, data_type) = column(list.expr(), schema).filter(|(_, data_type)| !data_type.is_floating())?;
        let values = list.list().iter().map(|value| literal(constant(value)?, data_type));
        let values = values.collect::<Option<Vec<_>>>().filter(|values| !values.is_empty())?;
        return Some(negated_if(list.negated(), column.is_in(values)));
    }
    if let Some(like) = expr.downcast_ref::<LikeExpr>().filter(|like| !like.case_insensitive()) {
        let prefix = constant(like.pattern())?.try_as_str()??.strip_suffix('%')?;
        let (column, _) = column(like.expr(), schema).filter(|(_, data_type)| data_type.is_string())?;
        return (!prefix.contains(['%', '_', '\\'])).then(|| negated_if(like.negated(), column.starts_with(prefix)));
    }
    column(expr, schema).filter(|(_, data_type)| **data_type == DataType::Boolean).map(|(column, _)| column.eq(true))
}

fn compare(left: &Expr, operator: Operator, right: &Expr, schema: &Schema) -> Option<Translated> {
    let (column, data_type) = column(left, schema)?;
    let (value, is_nan) = (literal(constant(right)?, data_type)?, || column.clone().eq(f64::NAN));
    let filter = match operator {
        Operator::Eq => column.clone().eq(value),
        Operator::NotEq => column.clone().ne(value),
        Operator::Lt => column.clone().lt(value),
        Operator::LtEq => column.clone().le(value),
        Operator::Gt => column.clone().gt(value),
        Operator::GtEq => column.clone().ge(value),
        _ => return None,
    };
    // To DataFusion a NaN with its sign bit set is less than every number, and to the store it is greater. So the NaNs
    // are passed on for DataFusion to test.
    if data_type.is_floating() { inexact(filter.or(is_nan())) } else { exact(filter) }
}

/// The column that `expr` is, and the type of its values.
fn column<'a>(expr: &Expr, schema: &'a Schema) -> Option<(ColumnRef, &'a DataType)> {
    let field = schema.fields().get(expr.downcast_ref::<Column>()?.index())?;
    let values = match field.data_type() {
        DataType::Dictionary(_, values) => values,
        other => other,
    };
    // A union's nulls are those of its members, which the store does not look into.
    (!matches!(values, DataType::Union(..))).then(|| (col(field.name().as_str()), values))
}

fn constant(expr: &Expr) -> Option<&ScalarValue> {
    match expr.downcast_ref::<Literal>()?.value() {
        ScalarValue::Dictionary(_, value) => Some(value),
        value => Some(value),
    }
}

/// A date, time or duration becomes the count that a column of its type stores.
fn literal(value: &ScalarValue, data_type: &DataType) -> Option<column::Literal> {
    use ScalarValue::*;
    if value.data_type() != *data_type {
        return None;
    }
    Some(match value {
        Boolean(value) => (*value).into(),
        Int8(value) => (*value).into(),
        Int16(value) => (*value).into(),
        Int32(value) | Date32(value) | Time32Second(value) | Time32Millisecond(value) => (*value).into(),
        Int64(value) | Date64(value) | Time64Microsecond(value) | Time64Nanosecond(value) => (*value).into(),
        DurationSecond(value) | DurationMillisecond(value) | DurationMicrosecond(value) | DurationNanosecond(value) => {
            (*value).into()
        }
        TimestampSecond(value, _) | TimestampMillisecond(value, _) => (*value).into(),
        TimestampMicrosecond(value, _) | TimestampNanosecond(value, _) => (*value).into(),
        UInt8(value) => (*value).into(),
        UInt16(value) => (*value).into(),
        UInt32(value) => (*value).into(),
        UInt64(value) => (*value).into(),
        Float32(Some(value)) if !value.is_nan() => (*value).into(),
        Float64(Some(value)) if !value.is_nan() => (*value).into(),
        Decimal32(value, _, scale) => value.map(|value| column::Literal::decimal(value.into(), *scale)).into(),
        Decimal64(value, _, scale) => value.map(|value| column::Literal::decimal(value.into(), *scale)).into(),
        Decimal128(value, _, scale) => value.map(|value| column::Literal::decimal(value, *scale)).into(),
        Utf8(value) | LargeUtf8(value) | Utf8View(value) => value.as_deref().into(),
        Binary(value) | LargeBinary(value) | BinaryView(value) | FixedSizeBinary(_, value) => value.as_deref().into(),
        _ => return None,
    })
}
