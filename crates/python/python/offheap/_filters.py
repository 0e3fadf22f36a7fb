"""Filters in the form that the native module takes: tests of one column each, joined by AND and OR."""

import datetime
import decimal
import math
import numbers
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

from ._errors import SchemaError
from ._native import Schema

# The kinds of column and constant. The native module gives those of columns.
BOOLEAN, EXACT, FLOAT, STRING, BYTES = "boolean", "exact number", "float", "string", "bytes"
NAIVE, ZONED, TIME, DURATION = "date or naive datetime", "datetime with a time zone", "time", "duration"
OTHER = "other"

NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1, "day": 86_400 * 10**9}

# The store refuses a filter in which AND and OR alternate more than 128 times, and adds a few levels of its own.
_DEEPEST = 100


class Decimal(NamedTuple):
    unscaled: int
    scale: int


class Time(NamedTuple):
    """A length of time, or the time since midnight or since 1970."""

    nanoseconds: int


class Constant(NamedTuple):
    kind: str
    value: bool | int | float | bytes | Decimal | Time


class Test(NamedTuple):
    column: int
    operator: str
    constants: list[object]
    is_negated: bool = False
    # If not, it also passes some rows that the engine's filter does not.
    is_exact: bool = True


class Junction(NamedTuple):
    is_or: bool
    operands: "list[Filter]"
    depth: int
    is_exact: bool


Filter: TypeAlias = Test | Junction

EVERY_ROW = Junction(False, [], 0, False)


def join(operands: Iterable[Filter], *, is_or: bool) -> Filter:
    """One that would be too deep passes every row instead. Only an engine's filter, which it applies again, can be."""
    flat: list[Filter] = []
    is_exact = True
    for operand in operands:
        if is_or and operand == EVERY_ROW:
            return EVERY_ROW
        is_exact &= operand.is_exact
        flat.extend(operand.operands if isinstance(operand, Junction) and operand.is_or == is_or else [operand])
    depth = max((operand.depth + 1 for operand in flat if isinstance(operand, Junction)), default=0)
    if len(flat) == 1:
        return flat[0] if is_exact else inexact(flat[0])
    return EVERY_ROW if depth > _DEEPEST else Junction(is_or, flat, depth, is_exact)


def inexact(filter: Filter) -> Filter:
    return filter._replace(is_exact=False)


class Column(NamedTuple):
    position: int
    kind: str
    is_dictionary: bool

    def compares_with(self, constant: Constant) -> bool:
        return self.kind == constant.kind or {self.kind, constant.kind} == {EXACT, FLOAT}


class Columns:
    """A table's columns, by name."""

    def __init__(self, schema: Schema) -> None:
        self.names = schema.names
        self._by_name: dict[str, Column | None] = {}
        for position, (name, kind) in enumerate(zip(self.names, schema._kinds(), strict=True)):
            self._by_name[name] = None if name in self._by_name else Column(position, *kind)

    def get(self, name: str) -> Column | None:
        return self._by_name.get(name)

    def __getitem__(self, name: str) -> Column:
        column = self.get(name)
        if column is None:
            problem = "is the name of several" if name in self._by_name else f"is not among {self.names}"
            raise SchemaError(f"column {name!r} {problem}")
        return column

    def positions(self, names: Iterable[str] | None) -> list[int]:
        return list(range(len(self.names))) if names is None else [self[name].position for name in names]


def constant_of(value: Any) -> Constant | None:
    """`None` if the store has no such constant."""
    match value:
        case bool():
            return Constant(BOOLEAN, value)
        case str():
            return Constant(STRING, value.encode(errors="surrogatepass"))
        case bytes():
            return Constant(BYTES, value)
        # pandas' NaT is a datetime that is not equal to itself.
        case datetime.datetime() if value != value:
            return None
        case datetime.datetime():
            zone = None if value.utcoffset() is None else datetime.UTC
            return _time(ZONED if zone else NAIVE, value - datetime.datetime(1970, 1, 1, tzinfo=zone))
        case datetime.date():
            return _time(NAIVE, value - datetime.date(1970, 1, 1))
        case datetime.time(tzinfo=None):
            return _time(TIME, datetime.datetime.combine(datetime.date.min, value) - datetime.datetime.min)
        case datetime.timedelta():
            return _time(DURATION, value)
        case decimal.Decimal() if value.is_finite():
            sign, digits, exponent = value.as_tuple()
            unscaled = int(decimal.Decimal((sign, digits, 0)))
            fits = abs(unscaled) < 2**127 and abs(int(exponent)) < 128
            return Constant(EXACT, Decimal(unscaled, -int(exponent))) if fits else None
        case numbers.Integral() if abs(int(value)) < 2**127 and not _is_numpy(value, "m"):
            return Constant(EXACT, int(value))
        case _ if isinstance(value, float) or _is_numpy(value, "f"):
            return Constant(FLOAT, float(value))
        case _ if _is_numpy(value, "b"):
            return Constant(BOOLEAN, bool(value))
    return None


def time_of(kind: str, count: int, unit: str) -> Constant:
    return Constant(kind, Time(count * NANOSECONDS[unit]))


def _is_numpy(value: Any, kind: str) -> bool:
    return getattr(getattr(value, "dtype", None), "kind", None) == kind and value.shape == ()


def _time(kind: str, length: datetime.timedelta) -> Constant:
    # pandas' times have nanoseconds too.
    microseconds = (length.days * 86_400 + length.seconds) * 10**6 + length.microseconds
    return Constant(kind, Time(microseconds * 1000 + getattr(length, "nanoseconds", 0)))


def of_tuples(columns: Columns, filter: Sequence[Any]) -> Filter:
    """Exactly the rows that `(column, operator, value)`, a list of those, or a list of such lists passes."""

    def is_test(item: Any) -> bool:
        return isinstance(item, (tuple, list)) and len(item) == 3 and isinstance(item[0], str)

    def all_of(tests: Any) -> Filter:
        tests = [tests] if is_test(tests) else tests
        if not isinstance(tests, (tuple, list)) or not all(map(is_test, tests)):
            raise TypeError(f"a filter is made of (column, operator, value), and {tests!r} is not")
        return join((_exact_test(columns, *test) for test in tests), is_or=False)

    return all_of(filter) if is_test(filter) or all(map(is_test, filter)) else join(map(all_of, filter), is_or=True)


def _exact_test(columns: Columns, name: str, operator: str, value: Any) -> Filter:
    column = columns[name]
    if operator in ("is", "is not") and value is None:
        return Test(column.position, "is null", [], operator == "is not")
    if operator in ("in", "not in") and (isinstance(value, (str, bytes)) or not isinstance(value, Iterable)):
        raise TypeError(f"{operator!r} needs a collection of values, and {value!r} is not one")
    if operator not in ("==", "=", "!=", "<", "<=", ">", ">=", "in", "not in"):
        raise ValueError(f"{operator!r} is not one of ==, !=, <, <=, >, >=, in, not in; or is, is not with None")
    constants: list[object] = []
    for item in value if operator in ("in", "not in") else [value]:
        constant = constant_of(item)
        if constant is None or not column.compares_with(constant):
            hint = f"give it a Python {column.kind}" if item is not None and column.kind != OTHER else "use 'is', None"
            raise SchemaError(f"column {name!r} cannot be compared with {item!r}; {hint}")
        constants.append(constant.value)
    return Test(column.position, operator if operator[0] in "<>" else "in", constants, operator in ("!=", "not in"))


def loose_test(
    column: Column | None,
    operator: str,
    constants: Sequence[Constant | None],
    is_negated: bool,
    nanoseconds_of_doubt: int = 0,
) -> Filter:
    """At least the rows for which an engine's test is true, whatever its rules for NaN, rounding and categories."""
    known = [constant for constant in constants if constant is not None]
    if column is None or column.kind == OTHER or len(known) < len(constants):
        return EVERY_ROW
    # Categories may have an order of their own, and engines differ on whether a null among them is a null.
    if not all(map(column.compares_with, known)) or column.is_dictionary and operator not in ("in", "starts with"):
        return EVERY_ROW
    is_exact = not nanoseconds_of_doubt and FLOAT not in {column.kind, *(constant.kind for constant in known)}
    if is_exact or operator == "is null":
        return Test(column.position, operator, [constant.value for constant in known], is_negated)
    ranges = [_around(constant.value, nanoseconds_of_doubt) for constant in known]
    if is_negated or len(ranges) > 16:
        return EVERY_ROW
    return inexact(join((_within(column, operator, ends) for ends in ranges), is_or=True))


def loose_set_test(
    column: Column | None, constants: Sequence[Constant | None], has_null: bool, is_negated: bool
) -> Filter:
    """The same for `is_in`, where engines also differ on what a null matches."""
    test = loose_test(column, "in", constants, is_negated)
    if column is None or not (has_null or is_negated):
        return test
    return inexact(join([test, Test(column.position, "is null", [])], is_or=True))


def _around(value: object, nanoseconds: int) -> tuple[object, object] | None:
    """Bounds that hold the value however an engine rounds it or the column, to single precision at worst."""
    if isinstance(value, Time):
        return Time(value.nanoseconds - nanoseconds), Time(value.nanoseconds + nanoseconds)
    number = value.unscaled / 10**value.scale if isinstance(value, Decimal) else value
    if not isinstance(number, (int, float)) or math.isnan(number) or abs(number) > 1e37:
        return None
    doubt = abs(number) * 1e-6 + 1e-30
    return number - doubt, number + doubt


def _within(column: Column, operator: str, ends: tuple[object, object] | None) -> Filter:
    if ends is None:
        return EVERY_ROW
    above, below = Test(column.position, ">=", [ends[0]]), Test(column.position, "<=", [ends[1]])
    return {">": above, "<": below}.get(operator[0]) or join([above, below], is_or=False)
