"""Storing a graph's weights in fp16, where that loses nothing. It halves a bundle, and changes no result."""

from __future__ import annotations

import numpy as np
import onnx
from onnx import helper, numpy_helper

_MIN_VALUES = 256
# Training rounds weights so that fp16 holds them, but folding a batch norm into one adds an error of float32's size.
_FOLDING_ERROR = 1e-6


def store_in_fp16(model: onnx.ModelProto) -> None:
    """Each such weight is followed by a Cast to float32, which every runtime computes once, when it loads the graph."""
    graph, casts = model.graph, []
    for weight in graph.initializer:
        values = numpy_helper.to_array(weight)
        if values.dtype != np.float32 or values.size < _MIN_VALUES or np.abs(values).max() > np.finfo(np.float16).max:
            continue
        if np.allclose(half := values.astype(np.float16), values, rtol=_FOLDING_ERROR, atol=0):
            casts.append(helper.make_node("Cast", [f"{weight.name}.fp16"], [weight.name], to=onnx.TensorProto.FLOAT))
            weight.CopyFrom(numpy_helper.from_array(half, f"{weight.name}.fp16"))
    nodes = [*casts, *graph.node]
    graph.ClearField("node")
    graph.node.extend(nodes)
