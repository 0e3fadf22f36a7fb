"""A table as a Polars `LazyFrame`. The store leaves out rows that cannot pass, and Polars applies the whole filter."""

import functools
import json
from collections.abc import Iterator
from typing import Any

import polars as pl
from polars.io.plugins import register_io_source

from . import _filters as filters
from ._filters import EVERY_ROW, Columns, Constant, Filter, loose_set_test, loose_test
from ._rows import FRAME_ROWS, Rows, frames
from ._shutdown import ended_at_exit

_OPERATORS = {"Lt": "<", "LtEq": "<=", "Gt": ">", "GtEq": ">=", "Eq": "in", "NotEq": "in"}
_MIRRORED = {"Lt": "Gt", "LtEq": "GtEq", "Gt": "Lt", "GtEq": "LtEq", "Eq": "Eq", "NotEq": "NotEq"}
_UNITS = {"Milliseconds": "ms", "Microseconds": "us", "Nanoseconds": "ns"}


def lazy_frame(rows: Rows) -> pl.LazyFrame:
    @functools.cache
    def schema() -> pl.Schema:
        return pl.DataFrame(rows.read(rows.columns().positions(None), EVERY_ROW).no_rows()).schema

    def source(
        names: list[str] | None, predicate: pl.Expr | None, limit: int | None, _batch_size: int | None
    ) -> Iterator[pl.DataFrame]:
        columns = rows.columns()
        # The limit counts rows before the predicate.
        pushed = EVERY_ROW if predicate is None or limit is not None else pushed_filter(columns, schema(), predicate)
        reader = rows.read(columns.positions(names), pushed)
        for batches in frames(reader, FRAME_ROWS if limit is None else min(limit, FRAME_ROWS)):
            frame = pl.DataFrame(batches)
            if limit is not None:
                frame = frame.head(limit)
                limit -= len(frame)
            yield frame if predicate is None else frame.filter(predicate)
            if limit == 0:
                return

    return register_io_source(lambda *request: ended_at_exit(source(*request)), schema=schema)


def pushed_filter(columns: Columns, schema: pl.Schema, predicate: pl.Expr) -> Filter:
    try:
        return _Translator(columns, schema).filter(json.loads(predicate.meta.serialize(format="json")), False)
    except (pl.exceptions.PolarsError, RecursionError):
        return EVERY_ROW


class _Translator:
    """Reads the JSON form of an expression. Whatever it does not know passes every row."""

    def __init__(self, columns: Columns, schema: pl.Schema) -> None:
        self._columns = columns
        self._schema = schema

    def filter(self, node: Any, is_negated: bool) -> Filter:
        match node:
            case {"Column": name}:
                return loose_test(self._columns.get(name), "in", [filters.constant_of(True)], is_negated)
            case {"BinaryExpr": {"left": left, "op": "And" | "LogicalAnd" | "Or" | "LogicalOr" as op, "right": right}}:
                operands = [self.filter(left, is_negated), self.filter(right, is_negated)]
                return filters.join(operands, is_or=op.endswith("Or") != is_negated)
            case {"BinaryExpr": {"left": {"Literal": _} as left, "op": op, "right": right}} if op in _MIRRORED:
                return self._comparison(right, _MIRRORED[op], left, is_negated)
            case {"BinaryExpr": {"left": left, "op": op, "right": right}} if op in _OPERATORS:
                return self._comparison(left, op, right, is_negated)
            case {"Function": {"input": inputs, "function": function}}:
                return self._call(function, inputs, is_negated)
        return EVERY_ROW

    def _call(self, function: Any, inputs: list[Any], is_negated: bool) -> Filter:
        match function, inputs:
            case {"Boolean": "Not"}, [operand]:
                return self.filter(operand, not is_negated)
            case {"Boolean": "IsNull" | "IsNotNull" as test}, [{"Column": name}]:
                return loose_test(self._columns.get(name), "is null", [], is_negated != (test == "IsNotNull"))
            case {"Boolean": {"IsBetween": {"closed": closed}}}, [operand, low, high]:
                above = self._comparison(operand, "GtEq" if closed in ("Both", "Left") else "Gt", low, is_negated)
                below = self._comparison(operand, "LtEq" if closed in ("Both", "Right") else "Lt", high, is_negated)
                return filters.join([above, below], is_or=is_negated)
            case {"Boolean": {"IsIn": _}}, [{"Column": name}, {"Literal": {"Scalar": {"List": list(stream)}}}]:
                values = pl.read_ipc_stream(bytes(stream)).to_series()
                # Python's times would lose the nanoseconds.
                if values.dtype.is_integer() or values.dtype in (pl.String, pl.Binary, pl.Categorical, pl.Enum):
                    constants = [filters.constant_of(value) for value in values.drop_nulls()]
                    return loose_set_test(self._columns.get(name), constants, values.has_nulls(), is_negated)
                if values.dtype == self._schema.get(name) == pl.Date:
                    days = [filters.time_of(filters.NAIVE, day, "day") for day in values.drop_nulls().to_physical()]
                    return loose_set_test(self._columns.get(name), days, values.has_nulls(), is_negated)
            case {"StringExpr": "StartsWith"}, [{"Column": name}, {"Literal": {"Scalar": {"String": prefix}}}]:
                return loose_test(self._columns.get(name), "starts with", [filters.constant_of(prefix)], is_negated)
        return EVERY_ROW

    def _comparison(self, operand: Any, op: str, literal: Any, is_negated: bool) -> Filter:
        constant, unit = _constant(literal)
        match operand:
            case {"Column": name}:
                pass
            case {"Cast": {"expr": {"Column": name}, "dtype": {"Literal": target}, "options": "Strict" | "NonStrict"}}:
                if name not in self._schema or not _keeps_values(self._schema[name], target, constant):
                    return EVERY_ROW
            case _:
                return EVERY_ROW
        # Polars compares times of two units in the coarser one.
        has_two_units = unit is not None and unit != getattr(self._schema.get(name), "time_unit", unit)
        doubt = filters.NANOSECONDS["ms"] if has_two_units else 0
        return loose_test(self._columns.get(name), _OPERATORS[op], [constant], is_negated != (op == "NotEq"), doubt)


def _keeps_values(dtype: pl.DataType, target: Any, constant: Constant | None) -> bool:
    """Whether each value that a cast gives compares with the constant as the column's own does."""
    match target:
        case "Float64":
            # A comparison with a float allows for rounding.
            return dtype.is_numeric() and constant is not None and constant.kind == filters.FLOAT
        case {"Decimal": [_, int(scale)]}:
            return dtype.is_integer() or isinstance(dtype, pl.Decimal) and dtype.scale <= scale
        case {"Datetime": ["Microseconds", None]}:
            return dtype == pl.Date
    return False


def _constant(node: Any) -> tuple[Constant | None, str | None]:
    """A literal's value, and its unit if it is a datetime or a duration."""
    match node:
        case {"Literal": {"Scalar": dict(scalar)}} if len(scalar) == 1:
            [(tag, value)] = scalar.items()
        case _:
            return None, None
    match tag, value:
        case "Date", int(days):
            return filters.time_of(filters.NAIVE, days, "day"), None
        case "Time", int(count):
            return filters.time_of(filters.TIME, count, "ns"), None
        case "Datetime", [int(count), unit, zone] if unit in _UNITS:
            return filters.time_of(filters.NAIVE if zone is None else filters.ZONED, count, _UNITS[unit]), _UNITS[unit]
        case "Duration", [int(count), unit] if unit in _UNITS:
            return filters.time_of(filters.DURATION, count, _UNITS[unit]), _UNITS[unit]
        case "Decimal", [int(unscaled), _, int(scale)]:
            return Constant(filters.EXACT, filters.Decimal(unscaled, scale)), None
        case "Binary", list(values):
            return filters.constant_of(bytes(values)), None
        case "Boolean" | "String" | "Float32" | "Float64", _:
            return filters.constant_of(value), None
        case _, int() if tag.startswith(("Int", "UInt")):
            return filters.constant_of(value), None
    return None, None
