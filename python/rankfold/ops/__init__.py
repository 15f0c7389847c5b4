"""Tensor-parallel transformer operators on CPU tensors. See docs/guides/operators.md.

Each function returns computed tensors, except inside `queued` or a `Graph`, where it returns placeholders.
"""

from functools import lru_cache
from typing import Any

import torch

from .. import _ops
from .dispatch import TYPE_CODES, Graph, Pending, Signature, call, queued
from .domains import Domain, get_domain, join_domain

__all__ = [
    "Domain",
    "Graph",
    "Pending",
    "add",
    "add_layer_norm",
    "add_rms_norm",
    "all_gather",
    "all_gather_linear",
    "all_reduce",
    "all_reduce_add_layer_norm",
    "all_reduce_add_rms_norm",
    "all_to_all",
    "attention",
    "broadcast",
    "dequantize",
    "divide",
    "embedding",
    "gelu",
    "join_domain",
    "layer_norm",
    "linear",
    "linear_all_reduce",
    "linear_reduce_scatter",
    "multiply",
    "quantize",
    "queued",
    "reduce_scatter",
    "rms_norm",
    "rotary",
    "subtract",
    "swiglu",
]

_RMS, _LAYER = 0, 1


@lru_cache(256)
def _get_local_operation(name: str, *parameters: float) -> _ops.Operation:
    return getattr(_ops, name)(*parameters)  # type: ignore[no-any-return]


def _run(name: str, operation: _ops.Operation, **inputs: Any) -> Any:
    if inputs.get("bias", 0) is None:
        del inputs["bias"]
    results = call(operation, Signature(name, [*inputs], ("key_cache", "value_cache")), [*inputs.values()])
    return results[0] if len(results) == 1 else tuple(results)


def _run_collective(name: str, group: Any, *parameters: float, **inputs: Any) -> Any:
    return _run(name, get_domain(group).operation(name, *parameters), **inputs)


def _parse_choice(operation: str, name: str, argument: str, allowed: tuple[str, ...]) -> int:
    if str(argument).lower() not in allowed:
        raise ValueError(f"{operation}: `{name}` is {argument!r}, but must be one of {', '.join(allowed)}")
    return allowed.index(argument.lower())


def linear(x: Any, weight: Any, bias: Any = None) -> Any:
    """Returns x @ weight.T + bias. For int8 inputs, the bias and the result are int32."""
    return _run("linear", _get_local_operation("linear", bias is not None), x=x, weight=weight, bias=bias)


def linear_all_reduce(x: Any, weight: Any, bias: Any = None, *, group: Any = None) -> Any:
    """Returns the sum of all ranks' x @ weight.T. Only rank 0's bias is added."""
    return _run_collective("linear_all_reduce", group, bias is not None, x=x, weight=weight, bias=bias)


def linear_reduce_scatter(x: Any, weight: Any, bias: Any = None, *, group: Any = None) -> Any:
    """Like linear_all_reduce, but returns this rank's shard of the first dimension."""
    return _run_collective("linear_reduce_scatter", group, bias is not None, x=x, weight=weight, bias=bias)


def all_gather_linear(x: Any, weight: Any, bias: Any = None, *, group: Any = None) -> Any:
    """Concatenates all ranks' x along the first dimension, and applies this rank's weight and bias."""
    return _run_collective("all_gather_linear", group, bias is not None, x=x, weight=weight, bias=bias)


_OPS = ("sum", "prod", "min", "max", "avg")


def all_reduce(x: Any, op: str = "sum", *, group: Any = None) -> Any:
    return _run_collective("all_reduce", group, _parse_choice("all_reduce", "op", op, _OPS), x=x)


def reduce_scatter(x: Any, op: str = "sum", *, group: Any = None) -> Any:
    return _run_collective("reduce_scatter", group, _parse_choice("reduce_scatter", "op", op, _OPS), x=x)


def all_gather(x: Any, *, group: Any = None) -> Any:
    return _run_collective("all_gather", group, x=x)


def all_to_all(x: Any, *, group: Any = None) -> Any:
    return _run_collective("all_to_all", group, x=x)


def broadcast(x: Any, root: int = 0, *, group: Any = None) -> Any:
    """`root` is a rank within `group`."""
    return _run_collective("broadcast", group, root, x=x)


def rms_norm(x: Any, weight: Any, bias: Any = None, *, eps: float = 1e-6) -> Any:
    return _run(
        "rms_norm", _get_local_operation("norm", _RMS, eps, bias is not None), x=x, weight=weight, bias=bias
    )


def layer_norm(x: Any, weight: Any, bias: Any = None, *, eps: float = 1e-5) -> Any:
    return _run(
        "layer_norm",
        _get_local_operation("norm", _LAYER, eps, bias is not None),
        x=x,
        weight=weight,
        bias=bias,
    )


def add_rms_norm(x: Any, residual: Any, weight: Any, bias: Any = None, *, eps: float = 1e-6) -> Any:
    """Returns the norm of x + residual, and that sum."""
    operation = _get_local_operation("add_norm", _RMS, eps, bias is not None)
    return _run("add_rms_norm", operation, x=x, residual=residual, weight=weight, bias=bias)


def add_layer_norm(x: Any, residual: Any, weight: Any, bias: Any = None, *, eps: float = 1e-5) -> Any:
    operation = _get_local_operation("add_norm", _LAYER, eps, bias is not None)
    return _run("add_layer_norm", operation, x=x, residual=residual, weight=weight, bias=bias)


def all_reduce_add_rms_norm(
    x: Any, residual: Any, weight: Any, bias: Any = None, *, eps: float = 1e-6, group: Any = None
) -> Any:
    """All-reduces x, and then applies add_rms_norm."""
    operation = get_domain(group).operation("all_reduce_add_norm", _RMS, eps, bias is not None)
    return _run("all_reduce_add_rms_norm", operation, x=x, residual=residual, weight=weight, bias=bias)


def all_reduce_add_layer_norm(
    x: Any, residual: Any, weight: Any, bias: Any = None, *, eps: float = 1e-5, group: Any = None
) -> Any:
    operation = get_domain(group).operation("all_reduce_add_norm", _LAYER, eps, bias is not None)
    return _run("all_reduce_add_layer_norm", operation, x=x, residual=residual, weight=weight, bias=bias)


def gelu(x: Any, approximate: str = "none") -> Any:
    return _run(
        "gelu",
        _get_local_operation("gelu", _parse_choice("gelu", "approximate", approximate, ("none", "tanh"))),
        x=x,
    )


def swiglu(gate: Any, up: Any) -> Any:
    """silu(gate) * up"""
    return _run("swiglu", _get_local_operation("swiglu"), gate=gate, up=up)


def add(a: Any, b: Any) -> Any:
    return _run("add", _get_local_operation("elementwise", 0), a=a, b=b)


def subtract(a: Any, b: Any) -> Any:
    return _run("subtract", _get_local_operation("elementwise", 1), a=a, b=b)


def multiply(a: Any, b: Any) -> Any:
    return _run("multiply", _get_local_operation("elementwise", 2), a=a, b=b)


def divide(a: Any, b: Any) -> Any:
    return _run("divide", _get_local_operation("elementwise", 3), a=a, b=b)


def quantize(x: Any, scale: Any) -> Any:
    """x / scale as int8, with ties to even. It saturates, and NaN gives 0."""
    if isinstance(scale, int | float) and not 0 < abs(scale) < torch.inf:
        raise ValueError(f"quantize: `scale` is {scale}, but must be finite and not 0")
    return _run("quantize", _get_local_operation("quantize"), x=x, scale=scale)


def dequantize(x: Any, scale: Any, dtype: torch.dtype = torch.float32) -> Any:
    """x * scale, from int8 or int32."""
    if dtype not in (torch.float32, torch.bfloat16):
        raise ValueError(f"dequantize: `dtype` is {dtype}, but must be float32 or bfloat16")
    return _run("dequantize", _get_local_operation("dequantize", TYPE_CODES[dtype]), x=x, scale=scale)


def embedding(ids: Any, table: Any) -> Any:
    return _run("embedding", _get_local_operation("embedding"), ids=ids, table=table)


def rotary(x: Any, positions: Any, frequencies: Any) -> Any:
    """x is [..., heads * D] and positions [...].

    Elements i and i + D / 2 of each head are rotated by the angle position * frequencies[i].
    """
    return _run("rotary", _get_local_operation("rotary"), x=x, positions=positions, frequencies=frequencies)


def attention(
    query: Any,
    key: Any,
    value: Any,
    positions: Any,
    key_cache: Any,
    value_cache: Any,
    scale: float | None = None,
) -> Any:
    """Stores each token's key and value in the caches at its position, and attends causally.

    query is [..., T, heads * D], key and value [..., T, kv_heads * D], positions [..., T], and the caches
    [..., kv_heads, capacity, D].
    """
    if scale == 0:
        raise ValueError("attention: `scale` is 0, but must be another number, or None for 1 / sqrt(D)")
    inputs = {"query": query, "key": key, "value": value, "positions": positions}
    return _run(
        "attention",
        _get_local_operation("attention", scale or 0),
        **inputs,
        key_cache=key_cache,
        value_cache=value_cache,
    )
