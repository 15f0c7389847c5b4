"""Tensors and arrays in the shared heap."""

import math
import operator
from collections.abc import Iterable, Sequence
from importlib import import_module
from typing import Any, SupportsIndex

from . import _native


def empty(*size: SupportsIndex | Sequence[SupportsIndex], dtype: Any = None) -> Any:
    """Like torch.empty, in the shared heap, which other ranks of the host access without a copy.

    With a NumPy dtype it returns a NumPy array.
    """
    lengths: Iterable[Any] = size[0] if len(size) == 1 and isinstance(size[0], Sequence) else size
    shape = tuple(operator.index(length) for length in lengths)
    if any(length < 0 for length in shape):
        raise ValueError(f"size={shape} has a negative dimension")
    count = math.prod(shape)
    if dtype is not None and type(dtype).__module__ != "torch":
        numpy = import_module("numpy")
        dtype = numpy.dtype(dtype)
        return numpy.frombuffer(_native.allocate_heap_buffer(count * dtype.itemsize), dtype).reshape(shape)
    try:
        torch = import_module("torch")
    except ModuleNotFoundError as error:
        raise TypeError("torch is not installed; pass a NumPy dtype, as in dtype=numpy.float32") from error
    dtype = dtype or torch.get_default_dtype()
    memory = torch.frombuffer(_native.allocate_heap_buffer(max(count * dtype.itemsize, 1)), dtype=torch.uint8)
    return torch.empty(0, dtype=dtype, device="cpu").set_(memory.untyped_storage(), 0, shape)
