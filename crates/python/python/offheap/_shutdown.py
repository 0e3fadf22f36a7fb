"""Waiting, at exit, for scans that an engine's threads are still running.

Polars returns from a query with a limit while its thread is still asking for the next frame. A thread that runs Python
code during the interpreter's shutdown crashes the process.
"""

import atexit
import os
import time
from collections.abc import Iterator
from typing import TypeVar

from ._errors import ClosedError

T = TypeVar("T")

# Each open scan, and whether it is in the middle of a step.
_scans: dict[object, bool] = {}
_is_exiting = False


def ended_at_exit(steps: Iterator[T]) -> Iterator[T]:
    scan = object()
    try:
        while True:
            _scans[scan] = True
            if _is_exiting:
                raise ClosedError("the interpreter is exiting")
            if (step := next(steps, None)) is None:
                return
            _scans[scan] = False
            yield step
    finally:
        _scans.pop(scan, None)


@atexit.register
def _wait() -> None:
    global _is_exiting
    _is_exiting = True
    # A scan that stays idle belongs to an iterator that nobody will read again.
    idle_since = time.monotonic()
    while _scans and time.monotonic() - idle_since < 0.5:
        if any(list(_scans.values())):
            idle_since = time.monotonic()
        time.sleep(0.02)
    # Exit handlers that were registered earlier run after this one, and may have queries of their own.
    _is_exiting = False


os.register_at_fork(after_in_child=_scans.clear)
