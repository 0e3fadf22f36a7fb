"""Reading pyarrow's expressions, which have no public tree.

A pickled one is an Arrow file. Its metadata lists the nodes in order, and its columns are the constants.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias

import pyarrow as pa

from . import _filters as filters
from ._filters import EVERY_ROW, Columns, Constant, Filter, loose_set_test, loose_test
from ._native import footer_metadata

_OPERATORS = {"less": "<", "less_equal": "<=", "greater": ">", "greater_equal": ">=", "equal": "in", "not_equal": "in"}
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "in": "in"}


class Field(NamedTuple):
    name: str
    is_nested: bool


class Literal(NamedTuple):
    scalar: Any


class Call(NamedTuple):
    function: str
    arguments: "list[Node]"
    options: Any


Node: TypeAlias = Field | Literal | Call


class Expression:
    """What a scan needs to know of an expression. If it cannot be read, it may use any column and pass any row."""

    def __init__(self, expression: Any) -> None:
        self.names: set[str] | None = set()
        try:
            _, (file,) = expression.__reduce__()
            self._constants = pa.ipc.open_file(file).get_batch(0).columns
            tokens = iter(footer_metadata(file.to_pybytes()))
            self._root: Node | None = self._parse(*next(tokens), tokens)
        except (pa.ArrowException, ValueError, RecursionError):
            self.names = self._root = None

    def pushed_filter(self, columns: Columns, schema: pa.Schema) -> Filter:
        try:
            return EVERY_ROW if self._root is None else _filter(columns, schema, self._root, False)
        except RecursionError:
            return EVERY_ROW

    def _parse(self, key: str, value: str, tokens: Iterator[tuple[str, str]]) -> Node:
        match key:
            case "literal":
                return Literal(self._constants[int(value)][0])
            case "field_ref" | "nested_field_ref":
                path = [value] if key == "field_ref" else [next(tokens)[1] for _ in range(int(value))]
                if self.names is not None:
                    self.names.add(path[0])
                return Field(path[0], len(path) > 1)
            case "call":
                arguments, options = [], None
                while (token := next(tokens))[0] != "end":
                    if token[0] == "options":
                        options = self._constants[int(token[1])][0]
                    else:
                        arguments.append(self._parse(*token, tokens))
                return Call(value, arguments, options)
        raise ValueError(f"an expression has a node of the kind {key!r}")


def _filter(columns: Columns, schema: pa.Schema, node: Node, is_negated: bool) -> Filter:
    match node:
        case Field(name, False):
            return loose_test(columns.get(name), "in", [filters.constant_of(True)], is_negated)
        case Call("invert", [operand]):
            return _filter(columns, schema, operand, not is_negated)
        case Call("and" | "and_kleene" | "or" | "or_kleene" as function, operands):
            translated = [_filter(columns, schema, operand, is_negated) for operand in operands]
            joined = filters.join(translated, is_or=function.startswith("or") != is_negated)
            # The other two give null if either operand is null.
            return joined if function.endswith("kleene") else filters.inexact(joined)
        # This is how DuckDB writes IN.
        case Call("if_else", [condition, value, Literal(otherwise)]) if not otherwise.is_valid:
            return filters.join(
                [_filter(columns, schema, condition, False), _filter(columns, schema, value, is_negated)], is_or=False
            )
        case Call("is_valid", [Field(name, False)]):
            return loose_test(columns.get(name), "is null", [], not is_negated)
        case Call("is_null", [Field(name, False)], options) if not (options and options["nan_is_null"].as_py()):
            return loose_test(columns.get(name), "is null", [], is_negated)
        case Call("is_in", [Field(name, False)], options) if columns.get(name):
            values = options["value_set"].values
            # pyarrow casts the values to the column's type, which may round them.
            may_be_rounded = pa.types.is_temporal, pa.types.is_floating, pa.types.is_decimal, pa.types.is_dictionary
            if values.type != schema.field(name).type and any(test(values.type) for test in may_be_rounded):
                return EVERY_ROW
            constants = [_constant(value) for value in values if value.is_valid]
            return loose_set_test(columns.get(name), constants, len(constants) < len(values), is_negated)
        case Call("starts_with", [Field(name, False)], options) if not options["ignore_case"].as_py():
            prefix = Constant(filters.STRING, options["pattern"].as_buffer().to_pybytes())
            return loose_test(columns.get(name), "starts with", [prefix], is_negated)
        case Call(function, [Field(name, False), Literal(scalar)]) if function in _OPERATORS:
            operator = _OPERATORS[function]
        case Call(function, [Literal(scalar), Field(name, False)]) if function in _OPERATORS:
            operator = _MIRRORED[_OPERATORS[function]]
        case _:
            return EVERY_ROW
    return loose_test(columns.get(name), operator, [_constant(scalar)], is_negated != (function == "not_equal"))


def _constant(scalar: Any) -> Constant | None:
    kind, types = scalar.type, pa.types
    if not scalar.is_valid or isinstance(kind, pa.BaseExtensionType) or types.is_nested(kind):
        return None
    if types.is_date(kind):
        return filters.time_of(filters.NAIVE, scalar.value, "day" if types.is_date32(kind) else "ms")
    if types.is_timestamp(kind):
        return filters.time_of(filters.ZONED if kind.tz else filters.NAIVE, scalar.value, kind.unit)
    if types.is_time(kind) or types.is_duration(kind):
        return filters.time_of(filters.TIME if types.is_time(kind) else filters.DURATION, scalar.value, kind.unit)
    return _constant(scalar.value) if types.is_dictionary(kind) else filters.constant_of(scalar.as_py())
