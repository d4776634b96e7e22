"""`Tensor`, which stands in for a NumPy array while code is traced."""

from __future__ import annotations

from collections.abc import Callable
from functools import partialmethod
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from onnx import helper

from .graph import Shape, Value, current_graph

Traced = Any
"""A `Tensor`. It is not typed as one, since it is passed to code that is typed for arrays."""
FUNCTIONS: dict[object, Callable[..., Traced]] = {}
"""What each NumPy function does with tensors. numpy_functions.py fills it."""
_TO_THE_END = 2**31 - 1


class Tensor(Value, NDArrayOperatorsMixin):
    """Floats are float32, whatever the code asks for."""

    @property
    def ndim(self) -> int:
        return len(self.known_shape)

    @property
    def shape(self) -> tuple[Traced, ...]:
        """A length that is not known yet is a tensor."""
        return tuple(
            op("Shape", self)[axis] if length is None else length for axis, length in enumerate(self.known_shape)
        )

    def astype(self, dtype: Any) -> Traced:
        dtype = _in_graph(np.dtype(dtype))
        return self if dtype == self.dtype else op("Cast", self, to=helper.np_dtype_to_tensor_dtype(dtype))

    def reshape(self, *lengths: Traced) -> Traced:
        shape = tuple(None if isinstance(each, Tensor) or each < 0 else each for each in lengths)
        return op("Reshape", self, as_tensor(lengths), shape=shape)

    def transpose(self, *axes: int) -> Traced:
        return op("Transpose", self, perm=axes)

    def swapaxes(self, first: int, second: int) -> Traced:
        axes = list(range(self.ndim))
        axes[first], axes[second] = axes[second], axes[first]
        return self.transpose(*axes)

    def _call(self, function: object, *arguments: Any, **options: Any) -> Traced:
        return FUNCTIONS[function](self, *arguments, **options)

    all, any = partialmethod(_call, np.all), partialmethod(_call, np.any)
    max, min = partialmethod(_call, np.max), partialmethod(_call, np.min)
    sum, prod = partialmethod(_call, np.sum), partialmethod(_call, np.prod)
    cumsum, argsort = partialmethod(_call, np.cumsum), partialmethod(_call, np.argsort)

    def __getitem__(self, key: Any) -> Traced:
        """Slices with no step, new axes, and either whole numbers or one array of them."""
        parts = list(key) if isinstance(key, tuple) else [key]
        picks = [each for each in parts if not (each is None or each is ... or isinstance(each, slice))]
        if len(picks) > 1 and not all(isinstance(each, int) for each in picks):
            raise NotImplementedError("a traced array takes one index array at a time")
        result, axis = self, 0
        for part in parts:
            if part is ...:
                axis += self.ndim - sum(each is not None and each is not ... for each in parts)
            elif part is None:
                result, axis = op("Unsqueeze", result, as_tensor([axis])), axis + 1
            elif isinstance(part, slice):
                result, axis = _slice(result, axis, part), axis + 1
            else:
                if (index := as_tensor(part)).dtype.kind != "i":
                    raise NotImplementedError("a traced array cannot be indexed with a mask; use update_rows")
                result, axis = op("Gather", result, index, axis=axis), axis + index.ndim
        return result

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Traced:
        if method != "__call__" or options:
            raise NotImplementedError(f"np.{ufunc.__name__} can be traced only as a plain call, and not in place")
        return self.__array_function__(ufunc, (), inputs, {})

    def __array_function__(self, function: Any, _: object, arguments: Any, options: dict[str, Any]) -> Traced:
        if function not in FUNCTIONS:
            raise NotImplementedError(f"np.{function.__name__} cannot be traced; add it to numpy_functions.py")
        return FUNCTIONS[function](*arguments, **options)

    def _needs_values(self) -> NoReturn:
        raise NotImplementedError("traced code cannot branch on an array or iterate over it; see pipeline/rows.py")

    __bool__ = __iter__ = _needs_values


def op(operator: str, *inputs: Value, shape: Shape | None = None, **attributes: Any) -> Traced:
    """Append a node that has one output. `shape` is that output's, where ONNX cannot work it out."""
    (output,) = current_graph().add(operator, inputs, 1, attributes)
    return Tensor(output.name, output.dtype, output.known_shape if shape is None else shape)


def tensor_of(value: Value) -> Traced:
    return Tensor(value.name, value.dtype, value.known_shape)


def as_tensor(values: Any, dtype: Any = None) -> Traced:
    """From a tensor, a number, an array, or a flat sequence of numbers and single-number tensors."""
    if isinstance(values, Tensor):
        return values if dtype is None else values.astype(dtype)
    array = np.asarray(values)
    if array.dtype == object:
        dtype = dtype or common_dtype(*array)
        return op("Concat", *(as_tensor(each, dtype)[None] for each in array), axis=0)
    converted = array.astype(_in_graph(np.dtype(dtype or array.dtype)))
    if array.dtype.kind == converted.dtype.kind == "f" and array.any() and not converted.any():
        raise NotImplementedError(f"the constant {values} is too small for float32")
    return tensor_of(current_graph().constant(converted))


def common_dtype(*operands: Any) -> np.dtype[Any]:
    """The type in which these meet. A plain integer takes the type of the tensor beside it."""
    tensors = [each.dtype for each in operands if isinstance(each, Tensor)]
    arrays = [np.asarray(each) for each in operands if not isinstance(each, Tensor)]
    others = [common_dtype(*each) if each.dtype == object else each.dtype for each in arrays]
    if any(each.kind == "f" for each in tensors + others):
        return np.dtype(np.float32)
    return np.result_type(*([each for each in tensors if each.kind == "i"] or tensors + others))


def _in_graph(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype(np.float32) if dtype.kind == "f" else dtype


def _slice(tensor: Tensor, axis: int, part: slice) -> Traced:
    if part.step is not None:
        raise NotImplementedError("a traced slice cannot have a step")
    if part.start is None and part.stop is None:
        return tensor
    start, stop = 0 if part.start is None else part.start, _TO_THE_END if part.stop is None else part.stop
    shape = list(tensor.known_shape)
    length, is_fixed = shape[axis], not isinstance(start, Tensor) and not isinstance(stop, Tensor)
    shape[axis] = len(range(length)[part]) if length is not None and is_fixed else None
    return op("Slice", tensor, as_tensor([start]), as_tensor([stop]), as_tensor([axis]), shape=tuple(shape))
