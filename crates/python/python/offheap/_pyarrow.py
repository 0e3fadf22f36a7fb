"""A table as a pyarrow `Dataset`. pyarrow applies again any filter that the store cannot apply exactly."""

import _thread
import bisect
import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NoReturn

import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.fs

from ._expressions import Expression
from ._filters import EVERY_ROW, Columns
from ._rows import Rows, frames


class Scanner:
    """The methods of pyarrow's `Scanner` that read. Its own would read ahead of its consumer without limit."""

    def __init__(
        self,
        rows: Rows,
        columns: Sequence[str] | Mapping[str, ds.Expression] | None,
        filter: ds.Expression | None,
        batch_size: int | None = None,
    ) -> None:
        self._rows, self._columns, self._filter, self._batch_size = rows, columns, filter, batch_size
        self.dataset_schema = _schema(rows)
        no_rows = ds.InMemoryDataset([], self.dataset_schema)
        self.projected_schema = no_rows.scanner(columns=columns, filter=filter).projected_schema

    def to_batches(self) -> Iterator[pa.RecordBatch]:
        known = self._rows.columns()
        filter = None if self._filter is None else Expression(self._filter)
        pushed = EVERY_ROW if filter is None else filter.pushed_filter(known, self.dataset_schema)
        rest = None if pushed.is_exact else self._filter
        reader = self._rows.read(self._needed(known, None if rest is None else filter), pushed, gives_views=False)
        is_final = rest is None and not isinstance(self._columns, Mapping)
        for batches in frames(reader):
            table = pa.table(batches)
            if not (is_final and table.schema == self.projected_schema):
                table = ds.dataset(table).to_table(columns=self._columns, filter=rest, use_threads=False)
            yield from table.to_batches(self._batch_size)

    def _needed(self, known: Columns, filter: Expression | None) -> list[int]:
        if self._columns is None:
            return known.positions(None)
        expressions = [] if filter is None else [filter]
        names = list(self._columns)
        if isinstance(self._columns, Mapping):
            names, expressions = [], expressions + [Expression(column) for column in self._columns.values()]
        names += [name for expression in expressions for name in sorted(expression.names or ())]
        is_known = all(expression.names is not None for expression in expressions) and all(map(known.get, names))
        return known.positions(dict.fromkeys(names) if is_known else None)

    def to_reader(self) -> pa.RecordBatchReader:
        def batches() -> Iterator[pa.RecordBatch]:
            try:
                yield from self.to_batches()
            except KeyboardInterrupt:
                # DuckDB turns it into an error of its own. Raised again at once, it would be lost in the same way.
                threading.Timer(0.05, _thread.interrupt_main).start()
                raise

        return pa.RecordBatchReader.from_batches(self.projected_schema, batches())

    def to_table(self) -> pa.Table:
        return pa.Table.from_batches(self.to_batches(), self.projected_schema)

    def count_rows(self) -> int:
        return sum(batch.num_rows for batch in Scanner(self._rows, [], self._filter).to_batches())

    def head(self, num_rows: int) -> pa.Table:
        batches, rest = [], self.to_batches()
        while num_rows > 0 and (batch := next(rest, None)) is not None:
            batches.append(batch.slice(0, num_rows))
            num_rows -= batch.num_rows
        return pa.Table.from_batches(batches, self.projected_schema)

    def take(self, indices: Any) -> pa.Table:
        indices = pa.array(indices, pa.uint64()).to_pylist()
        wanted, batches, start, rest = sorted(set(indices)), [], 0, self.to_batches()
        while wanted and start <= wanted[-1]:
            if (batch := next(rest, None)) is None:
                raise IndexError(f"there are {start} rows, and so no row {wanted[-1]}")
            within = wanted[bisect.bisect_left(wanted, start) : bisect.bisect_left(wanted, start + len(batch))]
            batches.append(batch.take(pa.array([index - start for index in within], pa.uint64())))
            start += len(batch)
        order = pa.array([bisect.bisect_left(wanted, index) for index in indices], pa.uint64())
        return pa.Table.from_batches(batches, self.projected_schema).take(order)


class Dataset(ds.FileSystemDataset):  # type: ignore[misc]
    """DuckDB hands its columns and filters only to a subclass of pyarrow's `Dataset`.

    Calls such as `sort_by` go straight to the C++ object behind it, and would crash if there were none, or give no rows
    if it were empty. So it has one file, which cannot be opened and whose name says what to do.
    """

    def __init__(self, rows: Rows, filter: ds.Expression | None = None) -> None:
        self._rows, self._filter = rows, filter
        format, files = ds.IpcFileFormat(), pyarrow.fs.LocalFileSystem()
        file = format.make_fragment(
            "/dev/null/an offheap table has no files; call to_table() or scanner() first", files
        )
        super().__init__([file], _schema(rows), format, files)

    def scanner(
        self, columns: Any = None, filter: ds.Expression | None = None, batch_size: int | None = None, **_: Any
    ) -> Scanner:
        return Scanner(self._rows, columns, self._and(filter), batch_size)

    def filter(self, expression: ds.Expression) -> "Dataset":
        return Dataset(self._rows, self._and(expression))

    def _and(self, filter: ds.Expression | None) -> ds.Expression | None:
        return filter if self._filter is None else self._filter if filter is None else self._filter & filter

    def __reduce__(self) -> NoReturn:
        raise TypeError("an offheap table cannot be pickled")


def _schema(rows: Rows) -> pa.Schema:
    """pyarrow cannot filter string views, and DuckDB pushes nothing down to a dataset that has one."""
    return pa.schema(rows.read(rows.columns().positions(None), EVERY_ROW, gives_views=False).schema)
