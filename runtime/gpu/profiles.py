"""The optimisation profiles of a bundle's engines: the ranges of shapes for which TensorRT plans its memory."""

from __future__ import annotations

import math
from dataclasses import replace

import onnx

from ..bundles.graphs import MAX_ZOOM, ShapeRange, input_shapes
from ..bundles.manifest import AnyBundle
from ..inputs.resizing import Resizing
from .plugin import NAME

Profile = dict[str, ShapeRange]


def profiles(bundle: AnyBundle) -> dict[str, list[Profile]]:
    """The profiles of each graph. The feature map's channels and stride are read from the head's graph."""
    head = onnx.load_from_string(bundle.read_graph("head" if "head" in bundle.graphs else "detector"))
    roi_align = next(node for node in head.graph.node if node.op_type == NAME)
    spatial_scale = next(attribute.f for attribute in roi_align.attribute if attribute.name == "spatial_scale")
    channels = head.graph.input[0].type.tensor_type.shape.dim[1].dim_value
    resizing = replace(
        bundle.resizing, short_side=bundle.resizing.short_side * (MAX_ZOOM if "seeder" in bundle.graphs else 1)
    )
    return {
        graph: _wide_and_tall(shapes["pixels"], resizing) if "pixels" in shapes else [shapes]
        for graph, shapes in input_shapes(bundle, channels, spatial_scale).items()
    }


def _wide_and_tall(pixels: ShapeRange, resizing: Resizing) -> list[Profile]:
    """A resized image is long in one direction at most. One profile would plan for a square that never comes."""
    longest = pixels.largest[2]
    short_side = math.ceil(resizing.short_side / resizing.multiple) * resizing.multiple
    if short_side >= longest:
        return [{"pixels": pixels}]
    wide = pixels._replace(largest=(1, short_side, longest, 3))
    tall = ShapeRange(*[(1, width, height, 3) for _, height, width, _ in wide])
    return [{"pixels": wide}, {"pixels": tall}]
