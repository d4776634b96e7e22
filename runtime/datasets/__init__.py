"""Boxes in COCO JSON, Pascal VOC XML and YOLO text, and saved proposals."""

from .proposals import SavedProposals
from .reading import filter_classes, read_dataset
from .sample import Sample

__all__ = ["Sample", "SavedProposals", "filter_classes", "read_dataset"]
