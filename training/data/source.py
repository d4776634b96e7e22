"""A dataset as the user names it on the command line."""

from __future__ import annotations

import logging
from pathlib import Path
from typing import NamedTuple

from runtime import Refiner
from runtime.cleaning.orientation import find_orientation
from runtime.datasets import Sample, read_dataset
from runtime.datasets.alignment import Orientation
from runtime.datasets.formats import open_dataset

logger = logging.getLogger("tightbox")


class Source(NamedTuple):
    """Annotations, and the folder of their images if it is not in a usual place."""

    annotations: Path
    images: Path | None = None
    exif: Orientation | None = None

    def read(self) -> list[Sample]:
        """Its samples. Where sizes cannot tell whether the boxes follow the EXIF rotation, the shipped model does."""
        samples = read_dataset(self.annotations, self.images, exif=self.exif)
        if self.exif or not any(
            sample.labels and sample.alignment and sample.alignment.ambiguous for sample in samples
        ):
            return samples
        labelled = [sample for sample in open_dataset(self.annotations, self.images).samples if sample.labels]
        orientation = find_orientation(Refiner(backend="onnxruntime", threads=1), labelled)
        if orientation is None:
            logger.warning(
                "Nothing tells whether the boxes of %r follow its images' EXIF rotation, so they are taken to. "
                "If they were drawn on the stored pixels, pass --exif stored.",
                str(self.annotations),
            )
            return samples
        if orientation == "stored":
            logger.info(
                "The boxes of %r were drawn on the stored pixels, with no EXIF rotation.", str(self.annotations)
            )
        return read_dataset(self.annotations, self.images, exif=orientation)
