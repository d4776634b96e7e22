"""Rewriting a bundle's ONNX graphs for TensorRT.

We build strongly typed networks, in which the graph itself must say which layers run in fp16.
"""

from __future__ import annotations

import onnx
from onnx import TensorProto, helper, numpy_helper

from .grid_sample import with_grid_sample
from .plugin import NAME

_FLOAT, _HALF = TensorProto.FLOAT, TensorProto.FLOAT16
_MAX_HALF = 65504
_ALWAYS_FP16 = {"Conv", "Gemm", "MatMul"}
# These run in fp16 if their inputs do. Every other operator stays in fp32: softmax, exponentials, norms and reductions.
_FOLLOW_INPUTS = {"Add", "Mul", "Relu", "Clip", "Sigmoid", "HardSigmoid", "HardSwish", "MaxPool", "Resize", "Pad"}
_FOLLOW_INPUTS |= {"Concat", "Flatten", "Reshape", "Slice", "Split", "Squeeze", "Transpose", "Unsqueeze", "Shape"}


def for_engine(graph: bytes, precision: str, plugin: bool) -> onnx.ModelProto:
    """The model that an engine is built from: with our RoI-Align node for the plugin, or with GridSample."""
    model = rewrite(graph, precision)
    return model if plugin else with_grid_sample(model)


def rewrite(graph: bytes, precision: str) -> onnx.ModelProto:
    """A serialised graph, as TensorRT needs it in this precision."""
    model = onnx.load_from_string(graph)
    _cast_pixels_first(model.graph)
    if precision == "fp16":
        model = onnx.shape_inference.infer_shapes(model)
        _Fp16Converter(model.graph).run()
        for function in model.functions:
            _accept_half(function)
    return model


def _cast_pixels_first(graph: onnx.GraphProto) -> None:
    """Let Transpose and Shape read a uint8 input through a Cast, which is all that TensorRT allows on one."""
    for pixels in [each.name for each in graph.input if each.type.tensor_type.elem_type == TensorProto.UINT8]:
        readers = [node for node in graph.node if node.op_type in ("Transpose", "Shape") and node.input[0] == pixels]
        for node in readers:
            node.input[0] = f"{pixels}.float"
            for info in [each for each in graph.value_info if each.name == node.output[0]]:
                graph.value_info.remove(info)
        if readers:
            graph.node.insert(0, helper.make_node("Cast", [pixels], [f"{pixels}.float"], to=_FLOAT))


class _Fp16Converter:
    """Converts a graph to mixed precision, in place.

    fp16 starts at a convolution or a matrix product, and ends wherever it meets an fp32 tensor. Boxes come in as fp32,
    so nothing that is computed from their coordinates is fp16.
    """

    def __init__(self, graph: onnx.GraphProto) -> None:
        self.graph = graph
        self.weights = {each.name: each for each in graph.initializer}
        self.types = {
            each.name: each.type.tensor_type.elem_type for each in (*graph.input, *graph.value_info, *graph.output)
        }
        self.types |= {name: each.data_type for name, each in self.weights.items()}
        self.nodes: list[onnx.NodeProto] = []
        # Rounding the encoder's normalised pixels doubles the largest errors, so its first layer stays in fp32.
        self.before_first_layer = graph.input[0].name == "pixels"

    def run(self) -> None:
        graph = self.graph
        for each in (*graph.input, *graph.output):
            if each.name == "features":  # The feature map passes from one engine to the next in fp16.
                each.type.tensor_type.elem_type = _HALF
                self.types[each.name] = _HALF
        output_types = {each.name: self.types[each.name] for each in graph.output}
        for node in graph.node:
            self._convert(node, output_types)
        graph.ClearField("node")
        graph.node.extend(self.nodes)
        used = {name for node in self.nodes for name in node.input}
        graph.ClearField("initializer")
        graph.initializer.extend(each for name, each in self.weights.items() if name in used)
        graph.ClearField("value_info")

    def _convert(self, node: onnx.NodeProto, output_types: dict[str, int]) -> None:
        data = node.input[:1] if node.op_type in (NAME, "Resize") else node.input  # Boxes and scales stay as they are.
        float_inputs = [index for index, name in enumerate(data) if self.types.get(name) in (_FLOAT, _HALF)]
        activation_types = {self.types[data[index]] for index in float_inputs if data[index] not in self.weights}
        always_half = node.op_type in _ALWAYS_FP16
        if always_half and self.before_first_layer:
            always_half = self.before_first_layer = False
        half = always_half or (node.op_type in _FOLLOW_INPUTS | {NAME} and activation_types == {_HALF})
        dtype = _HALF if half else _FLOAT
        for index in float_inputs:
            node.input[index] = self._cast(node.input[index], dtype)
        self.nodes.append(node)
        for index, name in enumerate(node.output):
            if name in output_types and output_types[name] != dtype:
                node.output[index] = f"{name}.uncast"
                self.nodes.append(helper.make_node("Cast", [node.output[index]], [name], to=output_types[name]))
            elif self.types.get(name) == _FLOAT:
                self.types[name] = dtype

    def _cast(self, name: str, dtype: int) -> str:
        """The name of a tensor in this type. A weight is converted, and an activation gets a Cast node."""
        if self.types[name] == dtype:
            return name
        converted = f"{name}.{'fp16' if dtype == _HALF else 'fp32'}"
        if converted not in self.types:
            self.types[converted] = dtype
            if name in self.weights:
                values = numpy_helper.to_array(self.weights[name]).clip(-_MAX_HALF, _MAX_HALF)
                self.weights[converted] = numpy_helper.from_array(
                    values.astype(helper.tensor_dtype_to_np_dtype(dtype)), converted
                )
            else:
                self.nodes.append(helper.make_node("Cast", [name], [converted], to=dtype))
        return converted


def _accept_half(function: onnx.FunctionProto) -> None:
    """Let our node's ONNX definition, which runs where there is no plugin, take fp16 and compute in fp32."""
    roi_align = next(node for node in function.node if node.op_type == "RoiAlign")
    features, pooled = roi_align.input[0], roi_align.output[0]
    roi_align.input[0], roi_align.output[0] = "features32", "pooled32"
    function.node.insert(0, helper.make_node("Cast", [features], ["features32"], to=_FLOAT))
    function.node.append(helper.make_node("CastLike", ["pooled32", features], [pooled]))
