"""Test vectors: drawn images with boxes, and what a packed file returns for them. They also serve to check the file."""

from __future__ import annotations

import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from ..backends.onnx_runtime import import_onnxruntime, session_options
from ..errors import BackendError, one_line
from ..geometry import Boxes, Floats, Mask

_SIZE = 640, 480
_DISCS = [[60, 80, 260, 330], [400, 40, 470, 110], [468, 44, 538, 114]]
_BLOCKS = [[360, 200, 560, 400], [90, 390, 150, 440]]
_BOXES = [
    [35, 100, 290, 365],  # Far off.
    [390, 32, 490, 118],  # These two are on objects that touch.
    [450, 36, 548, 124],
    [352, 190, 574, 409],  # Too large.
    [90, 390, 151, 441],  # Exact.
    [200, 400, 300, 460],  # On blank background.
    [-20, 70, 270, 340],  # Partly outside the image.
    [300, 20, 301, 90],  # Too thin to judge.
]


class Call(NamedTuple):
    image: NDArray[np.uint8]
    boxes: Boxes


class Outputs(NamedTuple):
    refined: Boxes
    quality: Floats
    changed: Mask


class PackedFile:
    """A packed file, run by ONNX Runtime on the CPU."""

    def __init__(self, data: bytes, threads: int = 1) -> None:
        ort = import_onnxruntime()
        try:
            self._session = ort.InferenceSession(data, session_options(threads), ["CPUExecutionProvider"])
        except Exception as error:  # ONNX Runtime's errors share no base class.
            raise BackendError(
                f"ONNX Runtime {ort.__version__} cannot load the packed file ({one_line(error)}); "
                "undo any edit to the bundle, or upgrade ONNX Runtime"
            ) from error

    def run(self, image: NDArray[np.uint8], boxes: Boxes) -> Outputs:
        return Outputs(*self._session.run(Outputs._fields, {"image": image, "boxes": boxes.astype(np.float32)}))


def drawn_calls() -> dict[str, Call]:
    image = Image.new("RGB", _SIZE, (70, 100, 60))
    for box in _DISCS:
        ImageDraw.Draw(image).ellipse(box, (230, 190, 40), outline=(120, 70, 20), width=3)
    for box in _BLOCKS:
        ImageDraw.Draw(image).rectangle(box, (200, 210, 240))
    pixels, boxes = np.asarray(image), np.array(_BOXES, np.float32)
    tall = np.asarray(image.transpose(Image.Transpose.TRANSPOSE).resize((900, 1200)))
    return {
        "shapes": Call(pixels, boxes),
        "tall": Call(tall, boxes[:1, [1, 0, 3, 2]] * 1200 / _SIZE[0]),
        "no-boxes": Call(pixels[:48, :64].copy(), boxes[:0]),
    }


def write_vector(stem: Path, call: Call, outputs: Outputs) -> None:
    """The image as PNG, and as PPM for programs that have no image library. The rest as JSON."""
    for suffix in (".png", ".ppm"):
        Image.fromarray(call.image).save(stem.with_suffix(suffix))
    document = {
        "boxes": call.boxes.tolist(),
        "refined": outputs.refined.tolist(),
        "quality": [None if np.isnan(each) else each for each in outputs.quality.tolist()],
        "changed": outputs.changed.tolist(),
    }
    stem.with_suffix(".json").write_text(json.dumps(document) + "\n", encoding="utf-8")
