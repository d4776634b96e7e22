"""The ONNX graph that is being written. A loop's body is a graph inside another, and can read that one's tensors."""

from __future__ import annotations

import hashlib
import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

OPSET = 18
_CURRENT: ContextVar[Graph] = ContextVar("graph")

Shape = tuple[int | None, ...]
"""None is a length that is known only when the graph runs."""


class Value:
    """A tensor's name and type in the graph."""

    def __init__(self, name: str, dtype: Any, shape: Shape) -> None:
        self.name, self.dtype, self.known_shape = name, np.dtype(dtype), shape

    def info(self, name: str | None = None) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(
            name or self.name, helper.np_dtype_to_tensor_dtype(self.dtype), self.known_shape
        )


class Graph:
    def __init__(self, parent: Graph | None) -> None:
        self.parent = parent
        self.root: Graph = parent.root if parent else self
        self.nodes: list[onnx.NodeProto] = []
        self.constants: dict[str, onnx.TensorProto] = {}
        self._numbers = itertools.count()
        self._constant_names: dict[object, str] = {}
        self._results: dict[bytes, list[Value]] = {}

    def new_name(self, hint: str) -> str:
        return f"{hint}_{next(self.root._numbers)}"

    def constant(self, array: NDArray[Any]) -> Value:
        """Each graph has its own constants, since shape inference cannot read those of an outer graph."""
        key = (array.dtype.str, array.shape, hashlib.sha256(array.tobytes()).digest())
        if key not in self._constant_names:
            name = self._constant_names[key] = self.new_name("constant")
            self.constants[name] = numpy_helper.from_array(array, name)
        return Value(self._constant_names[key], array.dtype, array.shape)

    def add(self, operator: str, inputs: Sequence[Value], outputs: int, attributes: dict[str, Any]) -> list[Value]:
        """Append a node, unless the graph has the same one already. ONNX works out the types of its outputs."""
        node = helper.make_node(operator, [each.name for each in inputs], [], **attributes)
        key = node.SerializeToString()
        if key not in self._results:
            node.name = self.new_name(operator)
            node.output.extend(f"{node.name}.{index}" for index in range(outputs))
            types = onnx.shape_inference.infer_node_outputs(
                onnx.defs.get_schema(operator, OPSET),
                node,
                {each.name: each.info().type for each in inputs},
                {name: self.constants[name] for name in node.input if name in self.constants},
            )
            self.nodes.append(node)
            self._results[key] = [value_of(name, types[name]) for name in node.output]
        return self._results[key]

    def finish(self, name: str, inputs: Sequence[Value], outputs: dict[str, Value]) -> onnx.GraphProto:
        """The graph, without whatever these outputs do not need."""
        nodes = [*self.nodes, *(helper.make_node("Identity", [each.name], [key], key) for key, each in outputs.items())]
        needed, kept = set(outputs), []
        for node in reversed(nodes):
            if needed.intersection(node.output):
                needed.update(_names_read(node))
                kept.append(node)
        return helper.make_graph(
            kept[::-1],
            name,
            [each.info() for each in inputs],
            [each.info(key) for key, each in outputs.items()],
            [each for key, each in self.constants.items() if key in needed],
        )


def current_graph() -> Graph:
    return _CURRENT.get()


@contextmanager
def new_graph() -> Iterator[Graph]:
    """Operations on tensors go to this graph while it is open. Inside another, it is a loop's body."""
    token = _CURRENT.set(graph := Graph(_CURRENT.get(None)))
    try:
        yield graph
    finally:
        _CURRENT.reset(token)


def value_of(name: str, kind: onnx.TypeProto) -> Value:
    shape = tuple(each.dim_value if each.HasField("dim_value") else None for each in kind.tensor_type.shape.dim)
    return Value(name, helper.tensor_dtype_to_np_dtype(kind.tensor_type.elem_type), shape)


def _names_read(node: onnx.NodeProto) -> Iterator[str]:
    yield from node.input
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from _names_read(inner)
