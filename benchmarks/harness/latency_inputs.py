"""The calls that latency.py times: on the user's images and boxes, or on a sample image with random boxes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from runtime import InputError
from runtime.datasets import Sample
from runtime.geometry import Boxes, Size, box_sizes, clip
from runtime.inputs.images import read_header, read_image

from .workload import as_jpeg, random_boxes

SAMPLE_IMAGE = Path(__file__).resolve().parents[2] / "examples/data/images/coffee.jpg"


class ImageFile(NamedTuple):
    path: Path
    size: Size


class Workload(NamedTuple):
    """One call for each image."""

    images: tuple[ImageFile, ...]
    boxes: Sequence[Boxes] | None
    """Each image's boxes. With None, a detector finds its own proposals."""

    @property
    def size(self) -> str:
        sizes = {image.size for image in self.images}
        return "{}x{}".format(*sizes.pop()) if len(sizes) == 1 else "mixed"

    @property
    def box_count(self) -> float | None:
        """The mean for one image."""
        return None if self.boxes is None else sum(map(len, self.boxes)) / len(self.boxes)


def image_sets(paths: Sequence[Path], sizes: Sequence[Size], scratch: Path) -> Iterator[tuple[ImageFile, ...]]:
    """The images as JPEGs of each size or, with no sizes, the files as they are."""
    if not sizes:
        yield tuple(ImageFile(path, read_header(path).upright_size) for path in paths)
    for size in sizes:
        files = [ImageFile(scratch / "{}-{}x{}.jpg".format(number, *size), size) for number in range(len(paths))]
        for path, file in zip(paths, files, strict=True):
            file.path.write_bytes(as_jpeg(read_image(path), size))
        yield tuple(files)


def with_random_boxes(images: tuple[ImageFile, ...], count: int) -> Workload:
    rng = np.random.default_rng(count)
    return Workload(images, [random_boxes(count, image.size, rng) for image in images])


def with_given_boxes(images: tuple[ImageFile, ...], boxes: Boxes) -> Workload:
    """A box that misses its image costs nothing, so it would make a call look faster than it is."""
    for path, size in images:
        for box in boxes[box_sizes(clip(boxes, size)).min(axis=1) <= 1]:
            raise InputError(
                f"--box {','.join(f'{value:g}' for value in box)} covers a pixel or less of {str(path)!r}, which is "
                f"{size[0]} x {size[1]}; give two corners in pixels, as X1,Y1,X2,Y2"
            )
    return Workload(images, [boxes] * len(images))


def of_dataset(samples: Sequence[Sample], scratch: Path) -> Workload:
    """An image is timed from its own file, unless its boxes lie on a turned, resized or embedded copy."""
    images = []
    for number, sample in enumerate(samples):
        path, alignment = sample.path, sample.alignment
        assert alignment is not None
        is_turned = alignment.rotated and alignment.orientation == "stored"
        if is_turned or alignment.frame != alignment.image_size or path.suffix.lower() == ".json":
            path = scratch / f"{number}.jpg"
            path.write_bytes(as_jpeg(sample.read_image(), alignment.frame))
        images.append(ImageFile(path, alignment.frame))
    return Workload(tuple(images), [sample.boxes for sample in samples])
