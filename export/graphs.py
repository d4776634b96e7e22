"""Converting a model to ONNX graphs that take any image size and any number of boxes."""

from __future__ import annotations

import copy
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import onnx
import torch
from torch import Tensor, nn
from torch.export import Dim

from runtime.bundles.graphs import outputs_of
from runtime.errors import TightboxError, one_line
from runtime.inputs.resizing import Resizing
from training.ubbr.model.network import UBBR

from .half_weights import store_in_fp16
from .roi_align_node import DOMAIN, OPSET, RoiAlignNode, roi_align_function

_Input = tuple[Tensor, dict[int, Any]]
"""An example of a graph's input, and its dynamic axes."""
_Inputs = dict[str, _Input]


def export_graphs(model: UBBR) -> dict[str, bytes]:
    """The serialised graphs of a refiner in eval mode."""
    pixels, features, boxes = _example_inputs(model.encoder, model.resizing)
    graphs: dict[str, tuple[nn.Module, _Inputs]] = {
        "encoder": (model.encoder, {"pixels": pixels}),
        "head": (_with_node(model.head), {"features": features, "boxes": boxes}),
    }
    example, count = boxes
    tiles = torch.zeros(len(example), 50, 60, 3, dtype=torch.uint8), {**count, 1: Dim("height"), 2: Dim("width")}
    on_tiles = {"tiles": tiles, "boxes": boxes, "bounds": (example.clone(), count)}

    def crops(size: int) -> _Input:
        return torch.zeros(len(example), 3, size, size), count

    if model.closeup is not None:
        inputs = {"crops": crops(model.closeup.size), "given": boxes}
        if model.closeup.neighbours:
            inputs["neighbours"] = example[:, None].repeat(1, model.closeup.neighbours, 1), count
        graphs["crop"], graphs["closeup"] = (_with_node(model.closeup.crop), on_tiles), (model.closeup, inputs)
    if model.window is not None:
        window: Any = copy.deepcopy(model.window)
        window.head = _with_node(window.head)
        graphs["window_crop"] = (_with_node(window.crop), on_tiles)
        graphs["window"] = (window, {"crops": crops(window.size), "boxes": boxes})
    if model.seeder is not None:
        graphs["seeder"] = (model.seeder, {"features": features})
    return _export_all(graphs)


def export_detector_graphs(modules: nn.ModuleDict, resizing: Resizing) -> dict[str, bytes]:
    """The serialised graphs of a detector in eval mode: its backbone, named "trunk", and its head, "detector"."""
    pixels, features, boxes = _example_inputs(modules["trunk"], resizing)
    return _export_all(
        {
            "trunk": (modules["trunk"], {"pixels": pixels}),
            "detector": (_with_node(modules["detector"]), {"features": features, "boxes": boxes}),
        }
    )


def _example_inputs(encoder: nn.Module, resizing: Resizing) -> tuple[_Input, _Input, _Input]:
    """Pixels, the encoder's feature map for them, and boxes."""
    width, height = resizing.size_for((640, 480))
    pixels = torch.zeros(1, height, width, 3, dtype=torch.uint8)
    with torch.no_grad():
        features = encoder(pixels).contiguous()
    boxes = torch.tensor([[1.0, 2.0, 20.0, 30.0]]).repeat(5, 1)
    # If height and width are declared as multiples of the stride, the exporter need not prove that the levels line up.
    pixel_axes = {1: resizing.multiple * Dim("height_cells"), 2: resizing.multiple * Dim("width_cells")}
    return (pixels, pixel_axes), (features, {2: Dim("rows"), 3: Dim("columns")}), (boxes, {0: Dim("count")})


def _export_all(graphs: dict[str, tuple[nn.Module, _Inputs]]) -> dict[str, bytes]:
    outputs = outputs_of(graphs)
    return {name: _export(*graph, outputs[name]).SerializeToString() for name, graph in graphs.items()}


def _with_node(module: Any) -> nn.Module:
    """A copy of the module in which RoI-Align exports as our own ONNX node. It may have no RoI-Align."""
    if not hasattr(module, "pool"):
        return module
    module = copy.deepcopy(module)
    module.pool = RoiAlignNode(module.pool.output_size, module.pool.spatial_scale, module.pool.sampling_ratio)
    return module.eval()


def _export(module: nn.Module, inputs: _Inputs, outputs: list[str]) -> onnx.ModelProto:
    try:
        with _quiet_exporter():
            program = torch.onnx.export(
                module,
                tuple(example for example, _ in inputs.values()),
                input_names=list(inputs),
                output_names=outputs,
                dynamic_shapes=[axes for _, axes in inputs.values()],
                opset_version=OPSET,
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = one_line(error.__cause__ or error)
        raise TightboxError(f"PyTorch cannot export this model to ONNX ({cause}); choose another backbone") from error
    assert program is not None
    graph: onnx.ModelProto = program.model_proto
    if any(node.domain == DOMAIN for node in graph.graph.node):
        graph.functions.append(roi_align_function())
    _strip_metadata(graph)
    store_in_fp16(graph)
    onnx.checker.check_model(graph, full_check=True)
    return graph


def _strip_metadata(model: onnx.ModelProto) -> None:
    """The exporter attaches stack traces, which would publish the paths of the machine that it ran on."""
    graph = model.graph
    parts: list[Any] = [model, graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer]
    for part in parts:
        part.ClearField("metadata_props")
        part.ClearField("doc_string")


@contextmanager
def _quiet_exporter() -> Iterator[None]:
    """Hide the exporter's warnings, which concern its internals. The parity check decides if an export is right."""
    loggers = {logger: logger.level for logger in map(logging.getLogger, ("torch.onnx", "onnxscript", "onnx_ir"))}
    for logger in loggers:
        logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        for logger, level in loggers.items():
            logger.setLevel(level)
