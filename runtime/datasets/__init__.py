"""Readers for boxes in COCO JSON and Pascal VOC XML."""

from .reading import filter_classes, read_dataset
from .sample import Sample

__all__ = ["Sample", "filter_classes", "read_dataset"]
