"""Tightening the boxes of a whole dataset."""

from .job import refine_dataset
from .summary import Summary

__all__ = ["Summary", "refine_dataset"]
