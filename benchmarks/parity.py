"""The largest difference between each backend's boxes and PyTorch's, in pixels. Fails if a pass adds over 0.01."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import click
import numpy as np
from reporting import print_table, save_json
from workload import random_boxes, sample_photos

from runtime import Refiner, TightboxError
from runtime.backends import BACKENDS
from runtime.cli import run
from runtime.extras import require_extra
from runtime.images import read_image


@click.command(help=__doc__)
@click.argument("images", type=click.Path(path_type=Path), nargs=-1)
@click.option("--model", type=click.Path(path_type=Path), help="A bundle. Default: the shipped one.")
@click.option("--checkpoint", default="ubbr-fast", help="The weights that the bundle was exported from.")
@click.option("--boxes", "count", type=click.IntRange(1), default=100, show_default=True, help="Random boxes a photo.")
@click.option("--passes", type=click.IntRange(1), default=3, show_default=True)
@click.option("--out", type=click.Path(path_type=Path), default="out", help="Folder for parity.json.")
def main(images: Sequence[Path], model: Path | None, checkpoint: str, count: int, passes: int, out: Path) -> None:
    with require_extra("train"):
        from export.parity import TOLERANCE_PX, Case, largest_differences
        from export.torch_backend import torch_refiner

    def cases() -> Iterator[Case]:
        rng = np.random.default_rng(0)
        for photo in map(read_image, images) if images else sample_photos():
            yield photo, random_boxes(count, photo.size, rng)

    reference = torch_refiner(model, checkpoint)
    found = {name: largest_differences(reference, Refiner(model, name), cases(), passes) for name in BACKENDS}
    print_table(
        "Largest difference from PyTorch, px",
        ["backend", "boxes", *(f"pass {index + 1}" for index in range(passes))],
        (
            [name, kind.replace("_", " "), *(f"{each:.5f}" for each in by_pass)]
            for name, differences in found.items()
            for kind, by_pass in differences._asdict().items()
        ),
    )
    results = {name: differences._asdict() for name, differences in found.items()}
    save_json(out / "parity.json", {"boxes_a_photo": count, "largest_px_by_pass": results})
    if any(max(differences.same_start) > TOLERANCE_PX for differences in found.values()):
        raise TightboxError(f"a backend differs from PyTorch by over {TOLERANCE_PX} px")


if __name__ == "__main__":
    sys.exit(run(main))
