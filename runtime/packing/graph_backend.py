"""A backend that runs nothing. It copies a bundle's graph into the one that is being traced."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

import onnx
from onnx import numpy_helper

from ..backends import Backend
from ..bundles.manifest import Bundle
from ..errors import BundleError
from ..gpu.onnx_passes import for_engine
from .tracing.graph import OPSET, Value, current_graph, value_of
from .tracing.tensor import Traced, as_tensor, op, tensor_of

_Result = TypeVar("_Result")
_MAX_UNSHARED_VALUES = 1024


class GraphBackend(Backend):
    name = "packed"
    device_type = "cuda"  # As on a GPU, the pipeline then crops with the bundle's graphs.

    def __init__(self, bundle: Bundle, precision: str) -> None:
        self.bundle, self.precision = bundle, precision
        self._models: dict[str, onnx.ModelProto] = {}

    def run(self, graph: str, **inputs: Traced) -> dict[str, Traced]:
        source, target = self._load(graph).graph, current_graph()
        prefix = target.new_name(graph)
        names = {"": "", **{name: as_tensor(each).name for name, each in inputs.items()}}
        names |= {each.name: _constant(each).name for each in source.initializer}
        for node in source.node:
            names |= {name: f"{prefix}/{name}" for name in node.output if name}
            reads, writes = ([names[name] for name in each] for each in (node.input, node.output))
            target.nodes.append(onnx.helper.make_node(node.op_type, reads, writes, writes[0]))
            target.nodes[-1].attribute.extend(node.attribute)
        return {each.name: tensor_of(value_of(names[each.name], each.type)) for each in source.output}

    def download(self, tensor: Traced) -> Traced:
        return tensor

    def in_batches(self, job: Callable[[slice], _Result], count: Traced, batch_size: int) -> list[_Result]:
        """The traced loops have made the batches already."""
        return [job(slice(None))]

    def _load(self, graph: str) -> onnx.ModelProto:
        if graph not in self._models:
            model = self._models[graph] = for_engine(self.bundle.read_graph(graph), self.precision, plugin=False)
            if [(each.domain, each.version) for each in model.opset_import] != [("", OPSET)]:
                raise BundleError(
                    f"the {graph} of bundle {str(self.bundle.folder)!r} is not plain ONNX of opset {OPSET}; "
                    "export the bundle again with 'tightbox export'"
                )
        return self._models[graph]


def _constant(stored: onnx.TensorProto) -> Value:
    """Large weights are stored once, in the outermost graph, however many loops run them."""
    array, graph = numpy_helper.to_array(stored), current_graph()
    if array.size <= _MAX_UNSHARED_VALUES:
        return graph.constant(array)
    # ONNX Runtime folds this node into a constant of the loop. It uses its fast convolutions only with such weights.
    return op("Reshape", graph.root.constant(array), as_tensor(array.shape))
