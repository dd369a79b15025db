"""Turning pieces into bytes and back. A memory-mapped file gives its arrays without a copy."""

from __future__ import annotations

import io
import pickle
from dataclasses import is_dataclass
from typing import Any

import numpy as np
import pyarrow as pa

ALIGNMENT = 64

# Work folders may lie on shared storage, so reading one must not be able to run any other code.
# A pickle may name only these, by package, and leakgauge's own dataclasses.
_CONSTRUCTORS = {
    "builtins": ("range",),
    "collections": ("Counter",),
    "numpy": ("dtype", "ndarray", "scalar", "_reconstruct", "_frombuffer"),
    "scipy": ("csr_array",),
    "leakgauge": ("_open_table",),
}


def encode(piece: Any) -> list[memoryview]:
    """The buffers to write, one after another.

    A header gives the number of parts and their sizes. The first part is a pickle, and the others
    are the arrays in it. Each is padded to a multiple of `ALIGNMENT` bytes.
    """
    pickled, arrays = io.BytesIO(), list[pickle.PickleBuffer]()
    _Writer(pickled, protocol=5, buffer_callback=arrays.append).dump(piece)
    parts: list[Any] = [pickled.getbuffer(), *(array.raw() for array in arrays)]
    header = np.array([len(parts), *map(len, parts)], "<i8").tobytes()
    buffers = []
    for part in [header, *parts]:
        buffers += [memoryview(part), memoryview(bytes(-len(part) % ALIGNMENT))]
    return buffers


def decode(content: Any) -> Any:
    """The piece at the start of a buffer. Its arrays are read-only views of the buffer."""
    view = memoryview(content).cast("B").toreadonly()
    count = int(np.frombuffer(view, "<i8", 1)[0])
    start, parts = 0, []
    for size in [8 + 8 * count, *np.frombuffer(view, "<i8", count, 8).tolist()]:
        if start + size > len(view):
            raise OSError("a file of the work folder is cut short; delete the folder")
        parts.append(view[start : start + size])
        start += size + -size % ALIGNMENT
    return _Reader(io.BytesIO(parts[1]), buffers=parts[2:]).load()


class _Writer(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if not isinstance(value, pa.Table):
            return NotImplemented
        # Arrow's own pickle of a slice would hold the whole table that it was sliced from.
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, value.schema) as writer:
            writer.write_table(value)
        return _open_table, (pickle.PickleBuffer(sink.getvalue()),)


def _open_table(content: memoryview) -> pa.Table:
    return pa.ipc.open_stream(pa.py_buffer(content)).read_all()


class _Reader(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        package = module.partition(".")[0]
        if name in _CONSTRUCTORS.get(package, ()):
            return super().find_class(module, name)
        is_ours = package == "leakgauge" and "__" not in module and "." not in name
        if is_ours and is_dataclass(found := super().find_class(module, name)):
            return found
        raise pickle.UnpicklingError(f"a file of the work folder holds {module}.{name}")
