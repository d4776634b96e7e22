"""Rounding the number of boxes up. OpenVINO and GPU libraries prepare a plan for each new shape."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ..bundles.graphs import TYPICAL_BATCH_SIZE, Shape

_OF_THE_IMAGE = ("pixels", "features")  # Every other input has a row for each box.


class Padding(NamedTuple):
    """The padding of one run. Rows are independent, so the extra ones do not change the others."""

    rows: int
    """The rows of each output that hold results."""
    padded_rows: int

    @classmethod
    def of(cls, inputs: Mapping[str, Any], multiple: int = TYPICAL_BATCH_SIZE) -> Padding:
        """For a graph's inputs, each of which has a `shape`."""
        rows = next((each.shape[0] for name, each in inputs.items() if name not in _OF_THE_IMAGE), None)
        return cls(1, 1) if rows is None else cls(rows, math.ceil(rows / multiple) * multiple)

    def shape(self, name: str, tensor: Any) -> Shape:
        return tuple(tensor.shape) if name in _OF_THE_IMAGE else (self.padded_rows, *tensor.shape[1:])

    def fill(self, name: str, tensor: Any) -> Any:
        """Pad an array on the host with copies of its last row, so that every box is a real one. Leave any other."""
        if name in _OF_THE_IMAGE or not isinstance(tensor, np.ndarray):
            return tensor
        return tensor.take(np.arange(self.padded_rows), axis=0, mode="clip")
