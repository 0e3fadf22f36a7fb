//! `--where`: an SQL condition, as a scan's filter.

use anyhow::{Context, Result, bail, ensure};
use arrow_cast::parse::string_to_datetime;
use offheap::column::{ColumnRef, Filter, Literal, col};
use offheap::row::{DataType, Schema, Timestamp};
use sqlparser::ast::{BinaryOperator, Expr, UnaryOperator, Value};
use sqlparser::dialect::GenericDialect;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

/// The columns that a condition tests.
pub fn columns(condition: &str) -> Result<Vec<String>> {
    let mut names = Vec::new();
    let mut note = |name: &str| {
        names.push(name.to_owned());
        false
    };
    translate(&parse(condition)?, &mut note)?;
    Ok(names)
}

pub fn filter(condition: &str, schema: &Schema) -> Result<Filter> {
    let mut holds_instants = |name: &str| {
        let data_type = schema.index_of(name).map(|index| schema.fields()[index].data_type());
        matches!(data_type, Ok(DataType::Date | DataType::Timestamp | DataType::TimestampNtz))
    };
    translate(&parse(condition)?, &mut holds_instants)
}

fn parse(condition: &str) -> Result<Expr> {
    let mut parser = Parser::new(&GenericDialect).try_with_sql(condition)?;
    let expression = parser.parse_expr()?;
    let rest = parser.peek_token().token;
    ensure!(
        rest == Token::EOF,
        "`{rest}` follows the condition; use AND or OR, and double quotes around a name with spaces"
    );
    Ok(expression)
}

/// `holds_instants` is asked about each column, since text that is compared with dates or timestamps is read as one.
fn translate(expression: &Expr, holds_instants: &mut dyn FnMut(&str) -> bool) -> Result<Filter> {
    let mut column = |expression: &Expr| -> Result<(ColumnRef, bool)> {
        let Expr::Identifier(name) = expression else {
            bail!(
                "`{expression}` is not the name of a column; there is no arithmetic, and conditions join with AND and OR"
            )
        };
        Ok((col(name.value.as_str()), holds_instants(&name.value)))
    };
    let negated_if = |is_negated: bool, filter: Filter| if is_negated { !filter } else { filter };
    Ok(match expression {
        Expr::Nested(inner) => translate(inner, holds_instants)?,
        Expr::UnaryOp { op: UnaryOperator::Not, expr } => !translate(expr, holds_instants)?,
        Expr::BinaryOp { left, op: op @ (BinaryOperator::And | BinaryOperator::Or), right } => {
            let (left, right) = (translate(left, holds_instants)?, translate(right, holds_instants)?);
            if *op == BinaryOperator::And { left.and(right) } else { left.or(right) }
        }
        Expr::BinaryOp { left, op, right } => {
            let is_mirrored = !matches!(**left, Expr::Identifier(_)) && matches!(**right, Expr::Identifier(_));
            let (name, constant) = if is_mirrored { (right, left) } else { (left, right) };
            let (column, is_instant) = column(name)?;
            let value = literal(constant, is_instant)?;
            match (op, is_mirrored) {
                (BinaryOperator::Eq, _) => column.eq(value),
                (BinaryOperator::NotEq, _) => column.ne(value),
                (BinaryOperator::Lt, false) | (BinaryOperator::Gt, true) => column.lt(value),
                (BinaryOperator::LtEq, false) | (BinaryOperator::GtEq, true) => column.le(value),
                (BinaryOperator::Gt, false) | (BinaryOperator::Lt, true) => column.gt(value),
                (BinaryOperator::GtEq, false) | (BinaryOperator::LtEq, true) => column.ge(value),
                _ => bail!("`{op}` is not one of =, <>, <, <=, > and >="),
            }
        }
        Expr::Between { expr, negated, low, high } => {
            let (column, is_instant) = column(expr)?;
            negated_if(*negated, column.between(literal(low, is_instant)?, literal(high, is_instant)?))
        }
        Expr::InList { expr, list, negated } => {
            let (column, is_instant) = column(expr)?;
            let values: Vec<_> = list.iter().map(|value| literal(value, is_instant)).collect::<Result<_>>()?;
            negated_if(*negated, column.is_in(values))
        }
        Expr::Like { negated, any: false, expr, pattern, escape_char: None } => {
            let Expr::Value(value) = &**pattern else { bail!("`{pattern}` is not a pattern in single quotes") };
            let text = value.value.clone().into_string().unwrap_or_default();
            let prefix = text.strip_suffix('%').filter(|prefix| !prefix.contains(['%', '_', '\\']));
            let prefix = prefix.with_context(|| format!("LIKE takes only a prefix and one %, and not {pattern}"))?;
            negated_if(*negated, column(expr)?.0.starts_with(prefix))
        }
        Expr::IsNull(expr) => column(expr)?.0.is_null(),
        Expr::IsNotNull(expr) => column(expr)?.0.is_not_null(),
        Expr::Identifier(_) => column(expression)?.0.eq(true),
        _ => bail!("`{expression}` is not a comparison, BETWEEN, IN, LIKE or IS NULL"),
    })
}

fn literal(expression: &Expr, is_instant: bool) -> Result<Literal> {
    let (value, sign, is_instant) = match expression {
        Expr::Value(value) => (&value.value, "", is_instant),
        Expr::TypedString(typed) => (&typed.value.value, "", true),
        Expr::UnaryOp { op: UnaryOperator::Minus, expr } if let Expr::Value(value) = &**expr => {
            (&value.value, "-", false)
        }
        Expr::Identifier(_) => {
            bail!("`{expression}` is not a constant: text needs single quotes, and two columns cannot be compared")
        }
        _ => bail!("`{expression}` is not a constant; a date needs single quotes"),
    };
    Ok(match (value, sign) {
        (Value::Number(..), _) if is_instant => {
            bail!("`{expression}` is not a date in single quotes, like '2024-01-31'")
        }
        (Value::Number(digits, _), _) => number(&format!("{sign}{digits}"))?,
        (Value::SingleQuotedString(text), "") if is_instant => {
            let instant = string_to_datetime(&chrono::Utc, text);
            Timestamp(
                instant
                    .with_context(|| format!("'{text}' is not like '2024-01-31' or '2024-01-31 23:59:00'"))?
                    .timestamp_micros(),
            )
            .into()
        }
        (Value::SingleQuotedString(text), "") => text.as_str().into(),
        (&Value::Boolean(value), "") => value.into(),
        (Value::Null, _) => None::<bool>.into(),
        _ => bail!("`{expression}` is not a number, a boolean or text in single quotes"),
    })
}

/// It is exact unless it has an exponent or more than 38 digits.
fn number(text: &str) -> Result<Literal> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    match (format!("{whole}{fraction}").parse(), i8::try_from(fraction.len())) {
        (Ok(unscaled), Ok(scale)) => Ok(Literal::decimal(unscaled, scale)),
        _ => Ok(text.parse::<f64>().with_context(|| format!("`{text}` is not a number"))?.into()),
    }
}
