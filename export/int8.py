"""A second form of a transformer backbone's graph, which is fast on a CPU. Only ONNX Runtime can run it.

Its matrix products are in int8. Each product finds its input's range as it runs, so no images are needed to calibrate.
"""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnxscript import ir
from onnxscript.optimizer import remove_unused_nodes
from onnxscript.rewriter import pattern

_ONNX_RUNTIME = "com.microsoft"


def in_int8(graph: bytes, round_at_load: bool = False) -> bytes:
    """With `round_at_load`, the weights stay as they are, and ONNX Runtime rounds them when it loads the graph."""
    model = ir.serde.deserialize_model(onnx.load_from_string(graph))
    rules = [
        pattern.RewriteRule(_linear, partial(_int8_linear, round_at_load=round_at_load), _has_constant_weights),
        *pattern.RewriteRule(_gelu, _fused_gelu).commute(),
        pattern.RewriteRule(_resize, _resize_by_products, _is_cubic_on_a_known_grid),
    ]
    pattern.RewriteRuleSet(rules).apply_to_model(model)
    remove_unused_nodes(model)
    for node in model.graph:
        node.metadata_props.clear()
    return ir.serde.serialize_model(model).SerializeToString()


def weight_scales(weights: NDArray[np.float32]) -> NDArray[np.float32]:
    """For (inputs, outputs) weights, what a step of int8 stands for in each column.

    A CPU with AVX2 but no VNNI multiplies two neighbouring weights by inputs of up to 255, and adds the products in 16
    bits, which saturate. So the sum of such a pair must fit in int8 too. That loses less than using only 7 bits.
    """
    pair_sums = np.add.reduceat(weights, np.arange(0, len(weights), 2))
    largest = np.maximum(np.abs(weights).max(axis=0), np.abs(pair_sums).max(axis=0))
    return np.where(largest > 0, largest / 127, 1).astype(np.float32)


def _linear(op: Any, x: Any, weights: Any, bias: Any) -> Any:
    return op.Add(op.MatMul(x, weights), bias)


def _has_constant_weights(_: Any, weights: Any, bias: Any, **__: Any) -> bool:
    if weights.const_value is None or bias.const_value is None:
        return False
    return bool(len(weights.const_value.shape) == 2 and bias.const_value.shape == weights.const_value.shape[1:])


def _int8_linear(op: Any, x: Any, weights: Any, bias: Any, round_at_load: bool) -> Any:
    values = weights.const_value.numpy()
    scales = weight_scales(values)
    steps = op.Constant(value=ir.tensor(scales))
    if round_at_load:
        rounded = op.Cast(op.Round(op.Div(weights, steps)), to=onnx.TensorProto.INT8)
    else:
        rounded = op.Constant(value=ir.tensor(np.round(values / scales).astype(np.int8)))
    return op.DynamicQuantizeMatMul(x, rounded, steps, None, bias, _domain=_ONNX_RUNTIME, _version=1)


def _gelu(op: Any, x: Any) -> Any:
    """As PyTorch exports it, in a form that ONNX Runtime does not fuse by itself."""
    return op.Mul(x, op.Mul(0.5, op.Add(op.Erf(op.Div(x, 2**0.5)), 1.0)))


def _fused_gelu(op: Any, x: Any) -> Any:
    """The approximation by tanh, whose error is far below that of int8."""
    return op.FastGelu(x, _domain=_ONNX_RUNTIME, _version=1)


def _resize(op: Any, grid: Any, sizes: Any) -> Any:
    return op.Resize(grid, None, None, sizes, _outputs=["resized"])


def _is_cubic_on_a_known_grid(_: Any, grid: Any, resized: Any, **__: Any) -> bool:
    """It needs several channels, or the rule would match its own result for ever."""
    is_known = grid.shape is not None and len(grid.shape) == 4 and grid.shape.is_static() and grid.shape[1] > 1
    return bool(is_known and resized.producer().attributes.get_string("mode") == "cubic")


def _resize_by_products(op: Any, grid: Any, sizes: Any, resized: Any) -> Any:
    """ONNX Runtime's cubic resizing of the position embeddings would take a fifth of the backbone's time.

    Resizing is linear, and treats rows and columns apart. So an identity matrix is resized along each axis, and the
    grid is multiplied by the two results.
    """

    def matrix(axis: int) -> Any:
        cells = grid.shape[axis]
        identity = op.Constant(value=ir.tensor(np.eye(cells, dtype=np.float32)[None, None]))
        new_cells = op.Gather(sizes, op.Constant(value_ints=[axis]))
        shape = op.Concat(op.Constant(value_ints=[1, 1]), new_cells, op.Constant(value_ints=[cells]), axis=0)
        return op.Resize(identity, None, None, shape, **resized.producer().attributes)

    return op.MatMul(op.MatMul(matrix(2), grid), op.Transpose(matrix(3), perm=[0, 1, 3, 2]))
