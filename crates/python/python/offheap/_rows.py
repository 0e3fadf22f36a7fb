"""A table's rows, as the adapters for Polars and pyarrow read them."""

from collections.abc import Iterator

from . import _native
from ._filters import Columns, Filter
from ._sources import Producer

# Engines pay for each frame that they are handed, so batches go to them about this many rows at a time.
FRAME_ROWS = 100_000


class Rows:
    def __init__(self, table: _native.Table, producer: Producer) -> None:
        self.table = table
        self.producer = producer

    def schema(self) -> _native.Schema:
        return self.table.schema(self.producer)

    def columns(self) -> Columns:
        return Columns(self.schema())

    def read(self, positions: list[int], filter: Filter, *, gives_views: bool = True) -> _native.Reader:
        return self.table.read(self.producer, positions, filter, gives_views)


def frames(reader: _native.Reader, rows: int = FRAME_ROWS) -> Iterator[_native.Batches]:
    while (batches := reader.take(rows)) is not None:
        yield batches
