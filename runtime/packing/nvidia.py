"""What NVIDIA's tools need to take a packed file: the shapes for `trtexec`, and a model repository for Triton."""

from __future__ import annotations

import shlex
from pathlib import Path

from ..bundles.graphs import TYPICAL_BATCH_SIZE, ShapeRange

PROFILE = {
    "image": ShapeRange((1, 1, 3), (720, 1280, 3), (4096, 4096, 3)),
    "boxes": ShapeRange((0, 4), (TYPICAL_BATCH_SIZE, 4), (256, 4)),
}
"""The file takes any shapes, but TensorRT plans an engine's memory for a range of them."""

_TRITON_CONFIG = """\
name: "tightbox"
platform: "onnxruntime_onnx"
# A request is one image with its boxes, so there is no batch dimension.
max_batch_size: 0
input [
  { name: "image", data_type: TYPE_UINT8, dims: [ -1, -1, 3 ] },
  { name: "boxes", data_type: TYPE_FP32, dims: [ -1, 4 ] }
]
output [
  { name: "refined", data_type: TYPE_FP32, dims: [ -1, 4 ] },
  { name: "quality", data_type: TYPE_FP32, dims: [ -1 ] },
  { name: "changed", data_type: TYPE_BOOL, dims: [ -1 ] }
]
"""


def write_trtexec_script(folder: Path, packed: Path) -> None:
    """`folder` is to lie beside the packed file, and the engine is saved there too."""
    shapes = (
        f"--{bound}Shapes=" + ",".join(f"{name}:{'x'.join(map(str, each[index]))}" for name, each in PROFILE.items())
        for index, bound in enumerate(("min", "opt", "max"))
    )
    files = f"--onnx={packed.name}", f"--saveEngine={packed.with_suffix('.engine').name}"
    options = " \\\n  ".join(map(shlex.quote, [*files, "--stronglyTyped", "--noTF32", "--skipInference", *shapes]))
    (folder / "build.sh").write_text(
        "#!/bin/sh\n"
        "# Builds a TensorRT engine beside the packed file. An image is height x width x 3, and boxes are count x 4.\n"
        'cd "$(dirname "$0")/.." || exit\n'
        f'exec trtexec \\\n  {options} \\\n  "$@"\n',
        encoding="utf-8",
        errors="surrogateescape",
        newline="\n",
    )


def write_triton_repository(folder: Path, data: bytes) -> None:
    (folder / "tightbox/1").mkdir(parents=True)
    (folder / "tightbox/1/model.onnx").write_bytes(data)
    (folder / "tightbox/config.pbtxt").write_text(_TRITON_CONFIG, encoding="utf-8")
