"""Cached tables, and scans of them."""

import sys
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from ._errors import ClosedError
from ._filters import EVERY_ROW, of_tuples
from ._native import Schema, schema_of
from ._rows import Rows

if TYPE_CHECKING:
    import polars
    import pyarrow.dataset


class Scan:
    """Some columns of the rows that pass a filter. Whatever takes an Arrow stream reads it, any number of times."""

    def __init__(self, schema: Schema, stream: Callable[[], object]) -> None:
        self._schema = schema
        self._stream = stream

    @property
    def schema(self) -> Schema:
        return self._schema

    def __arrow_c_stream__(self, requested_schema: object | None = None) -> object:
        return self._stream()

    def __repr__(self) -> str:
        return f"<offheap.Scan of {self._schema.names}>"


class Table:
    """A cached table. One with no name leaves the store when it is garbage."""

    def __init__(self, rows: Rows) -> None:
        self._rows = rows

    @property
    def schema(self) -> Schema:
        """Its columns. A lazy table that has loaded nothing yet loads its first partition."""
        return self._rows.schema()

    def __len__(self) -> int:
        """Its rows. A lazy table loads the partitions that it has never loaded."""
        return self._rows.table.count_rows(self._rows.producer)

    def __arrow_c_stream__(self, requested_schema: object | None = None) -> object:
        return self.scan().__arrow_c_stream__()

    def scan(self, columns: Iterable[str] | None = None, filter: Any = None) -> Scan:
        """Describes a read of `columns`, or of all, for the rows that pass `filter`.

        The filter is a pyarrow expression, or a list of `(column, operator, value)` that must all hold, or a list of
        such lists of which one must hold.
        """
        names = [columns] if isinstance(columns, str) else None if columns is None else list(columns)
        known = self._rows.columns()
        positions = known.positions(names)
        if filter is None or isinstance(filter, (list, tuple)):
            exact = EVERY_ROW if filter is None else of_tuples(known, filter)
            return Scan(self._rows.read(positions, exact).schema, lambda: self._rows.read(positions, exact).to_stream())
        compute = sys.modules.get("pyarrow.compute")
        if compute is None or not isinstance(filter, compute.Expression):
            raise TypeError(
                "a filter is a list of (column, operator, value) or a pyarrow expression, "
                f"and not {type(filter).__name__}; for a Polars expression, use `to_polars().filter(...)`"
            )
        from ._pyarrow import Scanner

        scanner = Scanner(self._rows, names, filter)
        return Scan(schema_of(scanner.projected_schema), lambda: scanner.to_reader().__arrow_c_stream__())

    def to_polars(self) -> "polars.LazyFrame":
        """A `LazyFrame` whose queries read only the columns and rows that they need."""
        from ._polars import lazy_frame

        return lazy_frame(self._rows)

    def to_pyarrow_dataset(self) -> "pyarrow.dataset.Dataset":
        """A dataset, for DuckDB above all, whose scans read only the columns and rows that they need."""
        from ._pyarrow import Dataset

        return Dataset(self._rows)

    def unpersist(self) -> None:
        """Removes the table from memory and disk. Arrays that were read from it stay valid."""
        self._rows.table.unpersist()

    def __repr__(self) -> str:
        try:
            return f"<offheap.Table of {self._rows.table.describe()}>"
        except ClosedError as error:
            return f"<offheap.Table: {error}>"
