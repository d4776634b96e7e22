"""The ONNX nodes for each NumPy function that can be traced."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from ...geometry import Floats
from ...pipeline.rows import largest
from .graph import current_graph
from .tensor import FUNCTIONS, Tensor, Traced, as_tensor, common_dtype, op

_Axes = int | tuple[int, ...] | None


def arange(stop: Traced) -> Traced:
    """`np.arange`, which NumPy does not hand over to a tensor."""
    return op("Range", as_tensor(0), as_tensor(stop), as_tensor(1))


def expand(tensor: Traced, lengths: Sequence[Traced]) -> Traced:
    shape = tuple(None if isinstance(each, Tensor) else each for each in lengths)
    return op("Expand", as_tensor(tensor), as_tensor(lengths), shape=shape)


def _traces(function: object) -> Callable[[Callable[..., Traced]], Callable[..., Traced]]:
    return partial(FUNCTIONS.setdefault, function)


def _in_common(operands: Sequence[Any]) -> list[Traced]:
    dtype = common_dtype(*operands)
    return [as_tensor(each, dtype) for each in operands]


def _elementwise(operator: str, *operands: Any) -> Traced:
    return op(operator, *_in_common(operands))


def _on_floats(operator: str, *operands: Any) -> Traced:
    return op(operator, *(as_tensor(each, float) for each in operands))


def _reduce(operator: str, tensor: Traced, axis: _Axes = None, keepdims: bool = False) -> Traced:
    if tensor.dtype == bool:  # TensorRT reduces no booleans.
        return _reduce(operator, tensor.astype(float), axis, keepdims).astype(int if operator == "ReduceSum" else bool)
    axes = np.arange(tensor.ndim) if axis is None else np.atleast_1d(axis) % tensor.ndim
    return op(operator, tensor, as_tensor(axes), keepdims=int(keepdims))


_ELEMENTWISE: dict[object, str] = {
    **{np.add: "Add", np.subtract: "Sub", np.multiply: "Mul", np.negative: "Neg", np.absolute: "Abs"},
    **{np.maximum: "Max", np.minimum: "Min", np.equal: "Equal", np.less: "Less", np.greater: "Greater"},
    **{np.less_equal: "LessOrEqual", np.greater_equal: "GreaterOrEqual"},
    **{np.bitwise_and: "And", np.bitwise_or: "Or", np.invert: "Not", np.logical_not: "Not"},
}
_ON_FLOATS = {np.divide: "Div", np.exp: "Exp", np.sqrt: "Sqrt", np.floor: "Floor", np.ceil: "Ceil"}
_REDUCTIONS = {np.sum: "Sum", np.prod: "Prod", np.max: "Max", np.any: "Max", np.min: "Min", np.all: "Min"}
FUNCTIONS.update({function: partial(_elementwise, name) for function, name in _ELEMENTWISE.items()})
FUNCTIONS.update({function: partial(_on_floats, name) for function, name in _ON_FLOATS.items()})
FUNCTIONS.update({function: partial(_reduce, f"Reduce{name}") for function, name in _REDUCTIONS.items()})
FUNCTIONS.update({np.array: as_tensor, np.asarray: as_tensor})


@_traces(np.not_equal)
def _not_equal(first: Traced, second: Traced) -> Traced:
    return ~np.equal(first, second)


@_traces(np.floor_divide)
def _floor_divide(first: Traced, second: Traced) -> Traced:
    """For integers that are not negative. ONNX rounds towards zero."""
    if common_dtype(first, second).kind != "i":
        raise NotImplementedError("// can be traced only for integers")
    return _elementwise("Div", first, second)


@_traces(np.remainder)
def _remainder(first: Traced, second: Traced) -> Traced:
    return first - first // second * second


@_traces(np.matmul)
def _matmul(first: Traced, second: Traced) -> Traced:
    """Not MatMul, which GPUs round to TF32 by default, and TensorRT-RTX lacks in fp32 for Turing."""
    return (first[..., :, None, :] * second.swapaxes(-1, -2)[..., None, :, :]).sum(axis=-1)


@_traces(np.where)
def _where(condition: Any, first: Any, second: Any) -> Traced:
    condition = as_tensor(condition)
    if common_dtype(first, second).kind == "b":  # ONNX Runtime's Where takes no booleans.
        return (condition & first) | (~condition & second)
    return op("Where", condition, *_in_common([first, second]))


@_traces(np.concatenate)
def _concatenate(parts: Sequence[Any], axis: int = 0) -> Traced:
    return op("Concat", *_in_common(parts), axis=axis)


@_traces(np.stack)
def _stack(parts: Sequence[Any]) -> Traced:
    return _concatenate([as_tensor(each)[None] for each in parts])


@_traces(np.cumsum)
def _cumsum(tensor: Traced, axis: int) -> Traced:
    return op("CumSum", tensor.astype(np.int32) if tensor.dtype == bool else tensor, as_tensor(axis % tensor.ndim))


@_traces(np.take_along_axis)
def _take_along_axis(tensor: Traced, indices: Traced, axis: int) -> Traced:
    lengths = list(indices.shape)
    lengths[axis] = tensor.shape[axis]
    if any(mine == 1 != wanted for mine, wanted in zip(tensor.known_shape, indices.known_shape, strict=True)):
        tensor = expand(tensor, lengths)
    return op("GatherElements", tensor, indices, axis=axis)


@_traces(np.searchsorted)
def _searchsorted(edges: Floats, tensor: Traced) -> Traced:
    return (tensor[..., None] > edges).sum(axis=-1)


@_traces(np.interp)
def _interp(tensor: Traced, knots: Floats, values: Floats) -> Traced:
    fractions = np.minimum(np.maximum((tensor[..., None] - knots[:-1]) / np.diff(knots), 0), 1)
    return values[0] + (fractions * np.diff(values)).sum(axis=-1)


def _top(tensor: Traced, count: int, axis: int, descending: bool) -> list[Traced]:
    outputs = current_graph().add("TopK", [tensor, as_tensor([count])], 2, {"axis": axis, "largest": int(descending)})
    shape = list(tensor.known_shape)
    shape[axis] = count
    return [Tensor(each.name, each.dtype, tuple(shape)) for each in outputs]


@_traces(np.sort)
def _sort(tensor: Traced, axis: int) -> Traced:
    return _top(tensor, tensor.shape[axis], axis, descending=False)[0]


@_traces(np.argsort)
def _argsort(tensor: Traced, axis: int) -> Traced:
    return _top(tensor, tensor.shape[axis], axis, descending=False)[1]


@largest.register(Tensor)
def _largest(values: Traced, count: int) -> Traced:  # type: ignore[misc]
    """Each row must have `count` values or more."""
    return _top(values, count, 1, descending=True)[1]
