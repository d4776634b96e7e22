"""The inputs and outputs of a bundle's ONNX graphs, and the limits that the pipeline and every backend agree on."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

from .manifest import AnyBundle, Bundle

GRAPH_OUTPUTS = {
    # A refiner's graphs.
    "encoder": ["features"],
    "head": ["refined", "scores"],
    "crop": ["crops"],
    "closeup": ["kinds", "sides"],
    "window_crop": ["crops"],
    "window": ["refined"],
    "seeder": ["seeds", "objectness"],
    # A detector's graphs. "trunk" is its backbone.
    "trunk": ["features"],
    "detector": ["refined", "scores"],
}
"""Every output that each graph can have, in order. `outputs_of` gives those of one bundle."""

CROP_GRAPHS = ("crop", "window_crop")
"""Only a backend on a GPU runs these. On a CPU, the pipeline crops by itself."""

PRECISIONS = ("fp16", "fp32")
"""The precisions in which a graph can run. Bundles compute in fp32, and box coordinates always stay in fp32."""
ALL_PRECISIONS = ("bf16", *PRECISIONS, "int8")
"""Those that some backend offers. OpenVINO converts a graph to bf16 by itself, and int8 needs a graph of its own."""

MAX_BATCH_SIZE = 64
"""The most boxes in one run of a graph. It bounds the memory of a call, and TensorRT's engines accept no more."""
TYPICAL_BATCH_SIZE = 16
"""The number of boxes that TensorRT's engines are tuned for."""

MAX_TILE_SHRINK = 2**0.5
"""The most that the close-up graph may shrink a tile. Beyond it the crop would skip pixels and alias, so the tile of
a large box is first reduced by averaging whole pixels."""

MAX_ZOOM = 2
"""In a bundle with a seeder, the encoder may get an image at up to this times its usual size, to find small objects."""

OUTSIDE_GREY = 116.0
"""What a crop shows where it reaches past the image."""

Shape = tuple[int, ...]


class ShapeRange(NamedTuple):
    """The shapes that one input of a graph can have."""

    smallest: Shape
    typical: Shape
    largest: Shape


def outputs_of(graphs: Collection[str]) -> dict[str, list[str]]:
    """The outputs of each graph, in a bundle that has these graphs."""
    outputs = {name: GRAPH_OUTPUTS[name] for name in graphs}
    if "head" in graphs and "seeder" not in graphs:  # The head learns its scores together with the seeder.
        outputs["head"] = ["refined"]
    return outputs


def largest_tile(crop_size: int) -> int:
    """The longest side of a tile, in pixels.

    The spare pixels allow for rounding the crop outward, for a margin of one pixel, and for the repeated last row
    and column that keep interpolation away from the padding.
    """
    return int(crop_size * MAX_TILE_SHRINK) + 6


def input_shapes(bundle: AnyBundle, channels: int, spatial_scale: float) -> dict[str, dict[str, ShapeRange]]:
    """For each graph and each of its inputs, the range of shapes that the pipeline can send.

    Args:
        channels: The feature map's channels.
        spatial_scale: The feature map's cells per input pixel, which is 1 / stride.
    """
    resizing, batch_sizes = bundle.resizing, (1, TYPICAL_BATCH_SIZE, MAX_BATCH_SIZE)
    shortest = resizing.multiple
    longest = max(1, resizing.max_side // resizing.multiple) * resizing.multiple
    sizes = [(shortest, shortest), resizing.size_for((640, 480)), (longest, longest)]
    padding = 2 if isinstance(bundle, Bundle) else 0  # A refiner's feature map has one extra cell on every side.

    def cells(length: int) -> int:
        return round(length * spatial_scale) + padding

    pixels = ShapeRange(*[(1, height, width, 3) for width, height in sizes])
    features = ShapeRange(*[(1, channels, cells(height), cells(width)) for width, height in sizes])
    boxes = ShapeRange(*[(count, 4) for count in batch_sizes])
    if not isinstance(bundle, Bundle):
        return {"trunk": {"pixels": pixels}, "detector": {"features": features, "boxes": boxes}}
    shapes = {"encoder": {"pixels": pixels}, "head": {"features": features, "boxes": boxes}}
    if "seeder" in bundle.graphs:
        shapes["seeder"] = {"features": features}
    if bundle.closeup:
        tiles, crops = _tiles_and_crops(bundle.closeup.size)
        if bundle.closeup.takes_tiles:
            shapes["closeup"] = {"tiles": tiles, "boxes": boxes, "given": boxes, "bounds": boxes}
        else:
            shapes["crop"] = {"tiles": tiles, "boxes": boxes, "bounds": boxes}
            shapes["closeup"] = {"crops": crops, "given": boxes}
        if slots := bundle.closeup.neighbours:
            shapes["closeup"]["neighbours"] = ShapeRange(*[(count, slots, 4) for count in batch_sizes])
    if bundle.window:
        tiles, crops = _tiles_and_crops(bundle.window.size)
        shapes["window_crop"] = {"tiles": tiles, "boxes": boxes, "bounds": boxes}
        shapes["window"] = {"crops": crops, "boxes": boxes}
    return shapes


def _tiles_and_crops(size: int) -> tuple[ShapeRange, ShapeRange]:
    side = largest_tile(size)
    tiles = ShapeRange((1, 2, 2, 3), (TYPICAL_BATCH_SIZE, side, side, 3), (MAX_BATCH_SIZE, side, side, 3))
    return tiles, ShapeRange(*[(count, 3, size, size) for count in (1, TYPICAL_BATCH_SIZE, MAX_BATCH_SIZE)])
