"""A bundle's ONNX graph in int8, or rounded as bf16 would round it."""

from __future__ import annotations

import logging
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import onnx
from onnx import TensorProto, helper

from runtime.backends.onnx_runtime import import_onnxruntime

_LAYERS = ("Conv", "Gemm", "MatMul")
_MIN_WIDE_CHANNELS = 80

ChooseLayer = Callable[[tuple[int, ...]], bool]
"""Whether to quantise a layer, given the shape of its weights."""


def any_layer(shape: tuple[int, ...]) -> bool:
    return True


def is_pointwise(shape: tuple[int, ...]) -> bool:
    """A 1x1 convolution or a matrix product."""
    return all(side == 1 for side in shape[2:])


def is_wide_pointwise(shape: tuple[int, ...]) -> bool:
    """These are late in a network. They gain the most from int8, and their rounding errors average out best."""
    return is_pointwise(shape) and min(shape[:2]) >= _MIN_WIDE_CHANNELS


def in_int8(graph: bytes, inputs: Sequence[dict[str, Any]], choose: ChooseLayer) -> bytes:
    """Static quantisation, with a scale for each output channel. `inputs` show the range of each activation."""
    import_onnxruntime()  # It switches telemetry off.
    from onnxruntime import quantization

    model, remaining = _folded(graph), iter(inputs)
    shapes = {each.name: tuple(each.dims) for each in model.graph.initializer}
    weighted = [node for node in model.graph.node if node.op_type in _LAYERS and node.input[1] in shapes]
    layers = [node for node in weighted if choose(shapes[node.input[1]])]
    # A ReLU that is quantised with its layer costs nothing, and leaves all 256 levels for the positive values.
    outputs = {node.output[0] for node in layers}
    layers += [node for node in model.graph.node if node.op_type == "Relu" and node.input[0] in outputs]
    if not layers:  # To the quantiser, an empty list means every node.
        return graph
    logging.getLogger().setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as scratch:
        quantization.quantize_static(
            model,
            Path(scratch, "int8.onnx"),
            SimpleNamespace(get_next=lambda: next(remaining, None)),
            op_types_to_quantize=[*_LAYERS, "Relu"],
            nodes_to_quantize=[node.name for node in layers],
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
            reduce_range=True,  # Without VNNI, an x86 processor overflows on weights of more than 7 bits.
        )
        return Path(scratch, "int8.onnx").read_bytes()


def rounded_to_bf16(graph: bytes, everywhere: bool) -> bytes:
    """It still computes in fp32, so it runs on any processor. It simulates bf16's errors, and not its speed.

    What each convolution and matrix product reads and writes is rounded. With `everywhere`, so is every other tensor,
    including the boxes' coordinates.
    """
    model = onnx.shape_inference.infer_shapes(_folded(graph))
    tensors = (*model.graph.input, *model.graph.value_info, *model.graph.output)
    floats = {each.name for each in tensors if each.type.tensor_type.elem_type == TensorProto.FLOAT}
    floats |= {each.name for each in model.graph.initializer if each.data_type == TensorProto.FLOAT}
    layer_outputs = {node.output[0] for node in model.graph.node if node.op_type in _LAYERS}
    nodes, rounded = [], set()
    for node in model.graph.node:
        for index, name in enumerate(node.input):
            if name in floats and (everywhere or node.op_type in _LAYERS or name in layer_outputs):
                if name not in rounded:
                    rounded.add(name)
                    nodes.append(helper.make_node("Cast", [name], [f"{name}.bf16"], to=TensorProto.BFLOAT16))
                    nodes.append(helper.make_node("Cast", [f"{name}.bf16"], [f"{name}.rounded"], to=TensorProto.FLOAT))
                node.input[index] = f"{name}.rounded"
        nodes.append(node)
    model.graph.ClearField("node")
    model.graph.node.extend(nodes)
    return model.SerializeToString()


def _folded(graph: bytes) -> onnx.ModelProto:
    """With its functions inlined and its constants folded. A weight that is stored in fp16 becomes a plain fp32 one."""
    ort = import_onnxruntime()
    options = ort.SessionOptions()
    options.graph_optimization_level, options.intra_op_num_threads = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC, 1
    with tempfile.TemporaryDirectory() as scratch:
        options.optimized_model_filepath = str(Path(scratch, "folded.onnx"))
        ort.InferenceSession(graph, options, ["CPUExecutionProvider"])
        return onnx.load(options.optimized_model_filepath)
