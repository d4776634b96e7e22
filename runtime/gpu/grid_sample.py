"""Replacing our RoI-Align node with standard ONNX operators, so that a graph runs with no plugin.

GridSample reads every sample point of every box, and average pooling turns the samples into bins.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike
from onnx import TensorProto, helper, numpy_helper

from ..errors import BundleError
from .plugin import NAME, NAMESPACE


def with_grid_sample(model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy of a model of opset 18 or later, with GridSample in the place of each `TightboxRoiAlign` node.

    It may come before or after the conversion to fp16. Either way the samples are taken in fp32: TensorRT wants the
    features and the coordinates in one type, and fp16 coordinates would be too coarse.
    """
    inferred = onnx.shape_inference.infer_shapes(model).graph
    tensors = {each.name: each.type.tensor_type for each in (*inferred.input, *inferred.value_info, *inferred.output)}
    opset = next(each.version for each in model.opset_import if each.domain == "")
    result = onnx.ModelProto()
    result.CopyFrom(model)
    result.graph.ClearField("node")
    for node in model.graph.node:
        if node.op_type == NAME:
            _Replacement(result.graph, node, opset).write(tensors[node.input[0]])
        else:
            result.graph.node.append(node)
    for function in [each for each in result.functions if each.domain == NAMESPACE]:
        result.functions.remove(function)
    for imported in [each for each in result.opset_import if each.domain == NAMESPACE]:
        result.opset_import.remove(imported)
    return result


class _Replacement:
    """Appends the nodes that stand in for one RoI-Align node to a graph. Each method returns a tensor's name."""

    def __init__(self, graph: onnx.GraphProto, node: onnx.NodeProto, opset: int) -> None:
        self._graph, self._node = graph, node
        self._mode = "linear" if opset >= 20 else "bilinear"  # ONNX renamed it.
        attributes = {each.name: helper.get_attribute_value(each) for each in node.attribute}
        self._ratio, self._scale = attributes["sampling_ratio"], attributes["spatial_scale"]
        if self._ratio < 1:
            raise BundleError("GridSample cannot replace a RoI-Align with adaptive sampling; export a fixed ratio")
        self._rows, self._columns = (attributes[name] * self._ratio for name in ("output_height", "output_width"))

    def write(self, features_type: onnx.TypeProto.Tensor) -> None:
        features, boxes, batch_index = self._node.input
        is_half = features_type.elem_type == TensorProto.FLOAT16
        if is_half:
            features = self._add("Cast", features, to=TensorProto.FLOAT)
        grid, inside = self._grid(features, boxes)
        if [each.dim_value for each in features_type.shape.dim[:1]] == [1]:
            samples = self._sample_one_image(features, grid)
        else:
            samples = self._sample(self._add("Gather", features, batch_index, axis=0), grid)
        pooled = self._add("Mul", samples, inside)
        if self._ratio > 1:
            self._add("AveragePool", pooled, kernel_shape=[self._ratio] * 2, strides=[self._ratio] * 2)
        if is_half:
            self._add("Cast", self._graph.node[-1].output[0], to=TensorProto.FLOAT16)
        self._graph.node[-1].output[0] = self._node.output[0]

    def _grid(self, features: str, boxes: str) -> tuple[str, str]:
        """GridSample's (N, rows, columns, 2) coordinates, and an (N, 1, rows, columns) mask of the samples that count.

        RoI-Align gives 0 for a sample more than half a cell outside the map, and the border's value for a nearer one.
        """
        width_and_height = self._add("Gather", self._add("Shape", features), self._constant([3, 2], np.int64))
        centre = self._add("Mul", self._add("Cast", width_and_height, to=TensorProto.FLOAT), self._constant(0.5))
        in_cells = self._add("Mul", self._reshape(boxes, [0, 1, 1, 4]), self._constant(self._scale))
        low, high = (self._add("Gather", in_cells, self._constant(pair, np.int64), axis=3) for pair in ([0, 1], [2, 3]))
        fractions = np.meshgrid(*((np.arange(count) + 0.5) / count for count in (self._columns, self._rows)))
        offsets = self._add("Mul", self._add("Sub", high, low), self._constant(np.stack(fractions, axis=-1)[None]))
        from_centre = self._add("Add", self._add("Sub", low, centre), offsets)

        near = self._add("LessOrEqual", self._add("Abs", from_centre), self._add("Add", centre, self._constant(0.5)))
        near = self._add("Cast", near, to=TensorProto.FLOAT)
        near_x, near_y = (self._add("Gather", near, self._constant([axis], np.int64), axis=3) for axis in (0, 1))
        inside = self._reshape(self._add("Mul", near_x, near_y), [0, 1, self._rows, self._columns])
        return self._add("Div", from_centre, centre), inside

    def _sample(self, features: str, grid: str) -> str:
        return self._add("GridSample", features, grid, mode=self._mode, padding_mode="border", align_corners=0)

    def _sample_one_image(self, features: str, grid: str) -> str:
        """Each box becomes a row of one grid, so that the feature map is not copied for each box."""
        box_rows = self._add("Transpose", self._reshape(grid, [0, 1, self._rows * self._columns, 2]), perm=[1, 0, 2, 3])
        boxes_first = self._add("Transpose", self._sample(features, box_rows), perm=[2, 1, 0, 3])
        return self._reshape(boxes_first, [0, 0, self._rows, self._columns])

    def _reshape(self, tensor: str, shape: list[int]) -> str:
        """A 0 in `shape` keeps that dimension."""
        return self._add("Reshape", tensor, self._constant(shape, np.int64))

    def _constant(self, values: ArrayLike, dtype: DTypeLike = np.float32) -> str:
        name = f"{self._node.output[0]}.constant{len(self._graph.initializer)}"
        self._graph.initializer.append(numpy_helper.from_array(np.asarray(values, dtype), name))
        return name

    def _add(self, operator: str, *inputs: str, **attributes: Any) -> str:
        name = f"{self._node.output[0]}.{operator}{len(self._graph.node)}"
        self._graph.node.append(helper.make_node(operator, inputs, [name], name, **attributes))
        return name
