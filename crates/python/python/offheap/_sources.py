"""Users' tables and functions, as the Arrow streams that the native module reads."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any, Protocol, TypeAlias

from ._errors import ProducerError, SchemaError

Progress: TypeAlias = bool | Callable[[int], object]

# For what is nearly a source, by a method that it has.
_HINTS = {
    "collect_batches": "pass its `collect_batches()`",
    "to_reader": "pass its `to_reader()`",
    "scanner": "pass its `scanner().to_reader()`",
    "iter_batches": "pass `pyarrow.RecordBatchReader.from_batches(file.schema_arrow, file.iter_batches())`",
}


class ArrowStream(Protocol):
    """A Polars, pandas or pyarrow table, a DuckDB relation, or any other stream of Arrow batches."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


class Producer:
    """Where a table's rows come from, and who is told of progress."""

    def __init__(self, load: Callable[[int], ArrowStream], *, is_lazy: bool, progress: Progress = False) -> None:
        self._load = load
        self._is_lazy = is_lazy
        self._printer = _Printer() if progress is True else None
        self._progress = progress if callable(progress) else self._printer
        # A running scan holds its producer, and this keeps the scan's store from being closed as garbage.
        self.store: object = None

    def streams(self, partition: int) -> Iterator[object]:
        what = f"partition {partition}" if self._is_lazy else "the source"
        try:
            source = self._load(partition)
        except Exception as error:
            raise ProducerError(f"loading {what} failed: {error!r}") from error
        _check(source, what)
        try:
            for part in _parts(source):
                yield part.__arrow_c_stream__()
        except Exception as error:
            raise ProducerError(f"reading {what} failed: {error!r}") from error

    def note_progress(self, rows: int) -> None:
        if self._progress is not None:
            self._progress(rows)

    def end_progress(self) -> None:
        if self._printer is not None:
            self._printer.end()


def _check(source: Any, what: str) -> None:
    if not hasattr(source, "__arrow_c_stream__"):
        hint = next((f"; {hint}" for method, hint in _HINTS.items() if hasattr(source, method)), "")
        if isinstance(source, (str, os.PathLike)):
            hint = "; read the file first, as with `polars.scan_parquet(path).collect_batches()`"
        raise TypeError(f"{what} is a {type(source).__name__}, which has no `__arrow_c_stream__`{hint}")
    polars = sys.modules.get("polars")
    if polars is not None and isinstance(source, polars.DataFrame):
        for name, dtype in source.schema.items():
            # Polars would hand over the objects' addresses.
            if dtype == polars.Object:
                raise SchemaError(f"column {name!r}: Python objects have no Arrow form")


def _parts(source: Any) -> Iterator[ArrowStream]:
    """Python code may be behind a pyarrow reader, and a C stream would turn its exceptions into text."""
    pyarrow = sys.modules.get("pyarrow")
    if pyarrow is not None and isinstance(source, pyarrow.RecordBatchReader):
        yield pyarrow.RecordBatchReader.from_batches(source.schema, [])
        yield from source
    else:
        yield source


class _Printer:
    """Keeps one line of standard error up to date."""

    def __init__(self) -> None:
        self._rows = 0
        self._last_print = 0.0

    def __call__(self, rows: int) -> None:
        self._rows += rows
        if time.monotonic() - self._last_print > 0.2:
            self._print("")

    def end(self) -> None:
        self._print("\n")

    def _print(self, end: str) -> None:
        self._last_print = time.monotonic()
        print(f"\roffheap: {self._rows:,} rows", end=end, file=sys.stderr, flush=True)
