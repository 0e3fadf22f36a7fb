"""Byte strings and NumPy arrays, as bytes and a header that says how to read them."""

import ast
import sys
from typing import Any

from ._native import Value


def encode(value: Any) -> tuple[memoryview, str | None]:
    if isinstance(value, (bytes, bytearray, memoryview)):
        view = memoryview(value)
        return view.cast("B") if view.c_contiguous and view.nbytes else memoryview(view.tobytes()), None
    numpy = sys.modules.get("numpy")
    if numpy is None or not isinstance(value, numpy.ndarray):
        raise TypeError(f"a value is a byte string or a NumPy array, and not {type(value).__name__}")
    if value.dtype.hasobject or hasattr(value, "mask"):
        raise TypeError("an array of Python objects or with a mask is not plain bytes, and cannot be stored")
    header = repr((numpy.lib.format.dtype_to_descr(value.dtype), value.shape))
    return memoryview(numpy.ascontiguousarray(value).reshape(-1).view("u1") if value.nbytes else b""), header


def decode(value: Value, header: str | None) -> Any:
    if header is None:
        return memoryview(value)
    import numpy

    description, shape = ast.literal_eval(header)
    dtype = numpy.lib.format.descr_to_dtype(description)
    if dtype.hasobject:
        raise TypeError("a stored array claims to hold Python objects")
    return numpy.ndarray(shape, dtype, memoryview(value))
