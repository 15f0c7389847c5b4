"""Dispatches an operation: synchronously, through the task queue, or as a step of a graph."""

import ctypes
import os
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch

from .. import _native, _ops

TYPE_CODES = {
    torch.int8: 0,
    torch.uint8: 1,
    torch.int16: 2,
    torch.int32: 4,
    torch.int64: 6,
    torch.float16: 10,
    torch.bfloat16: 11,
    torch.float32: 12,
    torch.float64: 13,
}
DTYPES = {code: dtype for dtype, code in TYPE_CODES.items()}
MAX_PENDING_CALLS = 4096
TensorDescriptor = tuple[int, int, Sequence[int]]


class StreamState:
    """A stream, and the objects that its unfinished calls must keep alive."""

    def __init__(self, may_queue: bool) -> None:
        self.stream = _ops.Stream(may_queue)
        self.keep_alive: list[object] = []
        self.pending: list[Pending] = []

    def synchronize(self) -> None:
        try:
            self.stream.synchronize()
        except BaseException as error:
            for result in self.pending:
                result.exception = error
            raise
        finally:
            for result in self.pending:
                result.stream_state = None
            self.keep_alive, self.pending = [], []


@dataclass(eq=False)
class Pending:
    """The result of a queued call. Operations accept it directly; `result` waits and returns the tensor."""

    _tensor: torch.Tensor
    stream_state: StreamState | None
    exception: BaseException | None = None

    def result(self) -> torch.Tensor:
        if self.stream_state is not None:
            if self.stream_state is not state.queue:
                raise RuntimeError(
                    "this result is still on another thread's queue; call result() there first"
                )
            self.stream_state.synchronize()
        if self.exception is not None:
            raise self.exception
        return self._tensor


@dataclass
class GraphBuilder:
    graph: _ops.Graph
    keep_alive: list[object] = field(default_factory=list)
    parameters: list[torch.Tensor] = field(default_factory=list)  # Bound tensors that require grad.
    written: set[int] = field(default_factory=set)  # Values that are modified in place.


@dataclass(eq=False)
class Value:
    """The placeholder that a function receives for a tensor while a `Graph` records it."""

    builder: GraphBuilder
    index_in_graph: int


class ThreadState(threading.local):
    direct: StreamState | None = None
    queue: StreamState | None = None
    is_queued = False
    builder: GraphBuilder | None = None


state = ThreadState()


def reset_streams_after_fork() -> None:
    """Leaks the inherited streams. Their threads and heap memory are the parent's, so freeing is unsafe."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object((state.direct, state.queue)))
    state.direct = state.queue = None


os.register_at_fork(after_in_child=reset_streams_after_fork)


@contextmanager
def queued() -> Iterator[None]:
    """Calls in this block return a Pending immediately. Do not modify their inputs until the block ends."""
    state.queue = state.queue or StreamState(may_queue=True)
    was_queued, state.is_queued = state.is_queued, True
    try:
        yield
    finally:
        state.is_queued = was_queued
        state.queue.synchronize()


@dataclass
class Signature:
    operation: str
    inputs: Sequence[str]
    written: Collection[str] = ()

    def to_plain_tensor(self, index: int, argument: Any) -> torch.Tensor:
        """Converts input `index` to a contiguous CPU tensor with no lazy negation."""
        if isinstance(argument, Pending):
            return (
                argument._tensor
                if state.is_queued and argument.stream_state is state.queue
                else argument.result()
            )
        if isinstance(argument, int | float):
            return torch.tensor(argument, dtype=torch.float32, device="cpu")
        if type(argument) not in (torch.Tensor, torch.nn.Parameter):
            raise TypeError(
                f"{self.format_input_name(index)} must be a plain tensor, not a {type(argument).__name__}"
            )
        tensor: torch.Tensor = argument
        if not tensor.is_cpu or tensor.layout != torch.strided or tensor.dtype not in TYPE_CODES:
            raise TypeError(
                f"{self.format_input_name(index)} must be a dense CPU tensor of a supported dtype, "
                f"not a {tensor.layout} one of {tensor.dtype} on {tensor.device}"
            )
        if tensor.is_contiguous() and not tensor.is_neg():
            return tensor
        if self.inputs[index] in self.written:
            raise ValueError(f"{self.format_input_name(index)} is written in place, so it must be contiguous")
        if state.is_queued and state.queue is not None:
            state.queue.synchronize()  # A queued call may still be writing the tensor.
        return tensor.detach().resolve_neg().contiguous()

    def format_input_name(self, index: int) -> str:
        return f"{self.operation}: `{self.inputs[index]}`"


def make_descriptor(tensor: torch.Tensor) -> TensorDescriptor:
    return tensor.data_ptr(), TYPE_CODES[tensor.dtype], tensor.shape


class NoGradient(torch.autograd.Function):
    """Makes backward raise. Otherwise it would silently omit the gradients of all earlier layers."""

    @staticmethod
    def forward(_context: Any, result: list[torch.Tensor], *_inputs: torch.Tensor) -> torch.Tensor:
        return result[0]

    @staticmethod
    def backward(_context: Any, *_gradients: Any) -> Any:
        raise RuntimeError("rankfold.ops has no gradients; it is for inference")


def get_bound_parameters(keep_alive: object) -> list[torch.Tensor]:
    return keep_alive.parameters if isinstance(keep_alive, GraphBuilder) else []


def record(
    builder: GraphBuilder,
    operation: _ops.Operation,
    signature: Signature,
    inputs: Sequence[Any],
    keep_alive: object,
) -> list[Value]:
    value_indices = []
    for index, argument in enumerate(inputs):
        if isinstance(argument, Value):
            if argument.builder is not builder:
                raise ValueError(f"{signature.format_input_name(index)} is a value of another graph")
            if signature.inputs[index] in signature.written:
                builder.written.add(argument.index_in_graph)
            value_indices.append(argument.index_in_graph)
        else:
            tensor = signature.to_plain_tensor(index, argument)
            builder.parameters += [tensor] * tensor.requires_grad
            tensor = tensor.detach()
            builder.keep_alive.append(tensor)
            value_indices.append(builder.graph.constant(make_descriptor(tensor)))
    builder.keep_alive.append((operation, keep_alive))
    builder.parameters += get_bound_parameters(keep_alive)
    return [Value(builder, index_in_graph) for index_in_graph in builder.graph.add(operation, value_indices)]


def call(
    operation: _ops.Operation, signature: Signature, inputs: Sequence[Any], keep_alive: object = None
) -> list[Any]:
    if state.builder is not None:
        return record(state.builder, operation, signature, inputs, keep_alive)
    tensors = [signature.to_plain_tensor(index, argument) for index, argument in enumerate(inputs)]
    descriptors = [make_descriptor(tensor) for tensor in tensors]
    try:
        specs = operation.infer_shapes(descriptors)
    except _native.Error as error:
        raise ValueError(str(error)) from None
    results = [torch.empty(shape, dtype=DTYPES[code], device="cpu") for code, shape in specs]
    if torch.is_grad_enabled() and (
        get_bound_parameters(keep_alive) or any(tensor.requires_grad for tensor in tensors)
    ):
        results = [
            NoGradient.apply([result], *tensors, *get_bound_parameters(keep_alive)) for result in results
        ]
    if not state.is_queued:
        state.direct = state.direct or StreamState(may_queue=False)
        operation.execute(descriptors, [make_descriptor(result) for result in results], state.direct.stream)
        return results

    stream_state = state.queue
    assert stream_state is not None
    if len(stream_state.keep_alive) >= MAX_PENDING_CALLS:
        stream_state.synchronize()
    stream_state.keep_alive.append((operation, keep_alive, tensors, results))
    pending = [Pending(result, stream_state) for result in results]
    stream_state.pending += pending
    operation.execute(descriptors, [make_descriptor(result) for result in results], stream_state.stream)
    return pending


class Graph:
    """Records the operations in `function` on its first call, and then runs them as one operation.

    Its arguments are the graph's inputs, and may change their shapes.
    Other tensors that it uses are bound by address.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.name: str = getattr(function, "__name__", "graph")
        self.recordings: dict[int, tuple[_ops.Operation, Signature, GraphBuilder, bool]] = {}

    def get_recording(self, count: int) -> tuple[_ops.Operation, Signature, GraphBuilder, bool]:
        if count not in self.recordings:
            builder = GraphBuilder(_ops.Graph(self.name))
            names = [f"input {index}" for index in range(count)]
            inputs = [Value(builder, builder.graph.input(name)) for name in names]
            outer, state.builder = state.builder, builder
            try:
                returned = self.function(*inputs)
            finally:
                state.builder = outer
            returns_tuple = isinstance(returned, tuple | list)
            outputs = returned if returns_tuple else [returned]
            if not all(isinstance(output, Value) and output.builder is builder for output in outputs):
                raise TypeError(f"{self.name} must return results of rankfold.ops")
            written = [
                name
                for name, value in zip(names, inputs, strict=True)
                if value.index_in_graph in builder.written
            ]
            signature = Signature(self.name, names, written)
            self.recordings[count] = (
                builder.graph.build([value.index_in_graph for value in outputs]),
                signature,
                builder,
                returns_tuple,
            )
        return self.recordings[count]

    def __call__(self, *inputs: Any) -> Any:
        operation, signature, builder, returns_tuple = self.get_recording(len(inputs))
        results = call(operation, signature, inputs, builder)
        return tuple(results) if returns_tuple else results[0]

    def workspace_bytes(self, *inputs: torch.Tensor) -> int:
        return self.get_recording(len(inputs))[0].setup([make_descriptor(tensor) for tensor in inputs])
