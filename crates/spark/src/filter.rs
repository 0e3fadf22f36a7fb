//! The filter that `Predicates.java` has written, with each operator after its operands.

use offheap::column::{Filter, Literal, col};

use crate::error::{Error, Result};
use crate::input::Input;

const UNKNOWN: Error = Error::Range("a filter's operator");

/// A row passes if it passes each of the filters that are left at the end.
pub(crate) fn read(bytes: &[u8]) -> Result<Filter> {
    let (mut input, mut operands) = (Input(bytes), Vec::<Filter>::new());
    while !input.0.is_empty() {
        let mut operand = || operands.pop().ok_or(UNKNOWN);
        let filter = match input.array()? {
            [b'!'] => !operand()?,
            [b'&'] => operand().and_then(|right| Ok(operand()?.and(right)))?,
            [b'|'] => operand().and_then(|right| Ok(operand()?.or(right)))?,
            [operator] => test(operator, &mut input)?,
        };
        operands.push(filter);
    }
    Ok(operands.into_iter().fold(Filter::all(), Filter::and))
}

fn test(operator: u8, input: &mut Input<'_>) -> Result<Filter> {
    let column = col(input.count()?);
    Ok(match operator {
        b'0' => column.is_null(),
        b'<' => column.lt(literal(input)?),
        b'>' => column.gt(literal(input)?),
        b'^' => column.starts_with(input.sized()?),
        b'=' => column.is_in((0..input.count()?).map(|_| literal(input)).collect::<Result<Vec<_>>>()?),
        _ => return Err(UNKNOWN),
    })
}

fn literal(input: &mut Input<'_>) -> Result<Literal> {
    Ok(match input.array()? {
        [b'N'] => None::<bool>.into(),
        [b'Z'] => (input.array()? != [0]).into(),
        [b'J'] => i128::from_le_bytes(input.array()?).into(),
        [b'D'] => f64::from_le_bytes(input.array()?).into(),
        [b'B'] => input.sized()?.into(),
        _ => return Err(UNKNOWN),
    })
}
