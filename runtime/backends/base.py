"""What a backend must do."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any

from numpy.typing import NDArray

DeviceTensor = Any
"""A tensor in a backend's own memory. Only the backend that made it can read it."""


class Backend(ABC):
    """Runs a bundle's graphs. One instance serves many threads at once."""

    name: str

    @abstractmethod
    def run(self, graph: str, **inputs: NDArray[Any] | DeviceTensor) -> dict[str, DeviceTensor]:
        """Run a graph on arrays and earlier outputs. Its outputs stay on the device, and no later call reuses them."""

    @abstractmethod
    def download(self, tensor: DeviceTensor) -> NDArray[Any]:
        """An output as a NumPy array."""
