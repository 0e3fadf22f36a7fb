"""The store."""

import operator
import os
import warnings
import weakref
from collections.abc import Callable
from typing import Any, NoReturn, Self

from . import _native, _values
from ._report import Report
from ._rows import Rows
from ._sources import ArrowStream, Producer, Progress
from ._table import Table


class Store:
    """Tables and values under one memory budget. Any number of threads may use it.

    `memory` and `disk_quota` are bytes, or text such as `"2GiB"`. What does not fit in memory spills to the folder
    `disk`, if there is one. With `persistent`, named tables and values are there again when the folder is next opened.
    `threads` pack and unpack tables, and are one for each processor by default.
    """

    def __init__(
        self,
        memory: int | str,
        disk: str | os.PathLike[str] | None = None,
        *,
        disk_quota: int | str | None = None,
        persistent: bool = False,
        threads: int | None = None,
    ) -> None:
        if disk is None and (persistent or disk_quota is not None):
            raise ValueError("`persistent` and `disk_quota` need a folder for `disk`")
        if threads is not None and threads < 1:
            raise ValueError(f"`threads` is {threads}, and must be 1 or more")
        # The path must stay right if the process changes its directory.
        folder = None if disk is None else os.path.abspath(os.path.expanduser(disk))
        quota = None if disk_quota is None else str(disk_quota)
        self._store = _native.Store(str(memory), folder, quota, persistent, threads or 0)
        self._producers: dict[str, Producer] = {}
        weakref.finalize(self, self._store.close)
        if self._store.lost:
            warnings.warn(f"{folder} has lost {', '.join(self._store.lost)}", RuntimeWarning, stacklevel=2)

    def cache(
        self, source: ArrowStream, *, level: str | None = None, name: str | None = None, progress: Progress = False
    ) -> Table:
        """Reads `source` once, as a stream, and keeps all its rows or raises `NoRoomError`.

        A table with a `name` stays until it is unpersisted, and replaces an earlier one of that name. `progress` is
        `True`, or a function that is called with each number of rows that has been stored.
        """
        producer = Producer(lambda _: source, is_lazy=False, progress=progress)
        try:
            table = self._store.cache(producer, level, name)
        finally:
            producer.end_progress()
        if name is not None:
            self._producers.pop(name, None)
        return self._table(table, Producer(_not_given, is_lazy=True))

    def cache_partitions(
        self,
        load: Callable[[int], ArrowStream],
        count: int,
        *,
        level: str | None = None,
        name: str | None = None,
        progress: Progress = False,
    ) -> Table:
        """A table of `load(0)` to `load(count - 1)`. Each is called when it is first read, and again if it was dropped.

        If `name` is that of such a table with the same count and level, its stored partitions are used. It cannot be
        that of a table from `cache`.
        """
        if not callable(load):
            raise TypeError(f"`load` is a function of a partition's number, and not {type(load).__name__}")
        if operator.index(count) < 1:
            raise ValueError(f"`count` is {count}, and a table needs at least one partition")
        table, producer = self._store.cache_lazily(count, level, name), Producer(load, is_lazy=True, progress=progress)
        if name is not None:
            self._producers[name] = producer
        return self._table(table, producer)

    def table(self, name: str) -> Table:
        """The table of this name. It raises `KeyError` if there is none."""
        table = self._store.table(name)
        if table is None:
            raise KeyError(name)
        return self._table(table, self._producers.get(name) or Producer(_not_given, is_lazy=True))

    def tables(self) -> list[str]:
        """The names of its tables."""
        return self._store.names()

    def put(self, key: str, value: Any, *, irreplaceable: bool = False) -> bool:
        """Stores a copy of a byte string or NumPy array, and says whether it was kept. Any earlier value is gone,
        even if this one is not kept.

        A value may be dropped later to make room, unless it is `irreplaceable`: then it is kept or this raises.
        """
        return self._store.put(key, *_values.encode(value), irreplaceable)

    def get(self, key: str) -> Any:
        """A read-only `memoryview` or NumPy array over the store's own bytes, or `None`."""
        found = self._store.get(key)
        return None if found is None else _values.decode(*found)

    def remove(self, key: str) -> bool:
        """Removes a value, and says whether there was one."""
        return self._store.remove(key)

    def report(self) -> Report:
        """What each table takes, what has happened to it, and what would help."""
        return Report(*self._store.report())

    def close(self) -> None:
        """Ends the store and its tables. Arrays that were read stay valid. It is also closed when Python exits."""
        self._store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _table(self, table: _native.Table, producer: Producer) -> Table:
        producer.store = self
        return Table(Rows(table, producer))


def _not_given(_partition: int) -> NoReturn:
    raise LookupError("it is not stored; call `cache_partitions` with the table's name to give it its function again")
