"""One bounded cache under Polars, DuckDB and pandas.

A `Store` keeps tables packed by column under one memory budget, and spills or recomputes what does not fit.
"""

import importlib.metadata

from ._errors import ClosedError, Error, NoRoomError, ProducerError, SchemaError, StorageError
from ._native import Schema
from ._report import Report
from ._store import Store
from ._table import Scan, Table

__all__ = [
    "ClosedError",
    "Error",
    "NoRoomError",
    "ProducerError",
    "Report",
    "Scan",
    "Schema",
    "SchemaError",
    "StorageError",
    "Store",
    "Table",
]
__version__ = importlib.metadata.version(__name__)

# Tracebacks and `help` then show the names that users import.
for _name in set(__all__) - {"Schema"}:
    globals()[_name].__module__ = __name__
