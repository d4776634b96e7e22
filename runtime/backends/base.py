"""The interface that every backend implements."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from numpy.typing import NDArray

from ..bundles.manifest import AnyBundle
from ..inputs.images import ImageLike
from .host_image import BackendImage, HostImage

_Result = TypeVar("_Result")

DeviceTensor = Any
"""A tensor in a backend's own memory. Only the backend that made it can read it."""


@dataclass(frozen=True)
class Options:
    """The user's settings for a backend. `Refiner` documents each of them."""

    threads: int
    precision: str | None = None
    device: int | str = 0
    engines: Path | None = None


class Backend(ABC):
    """Runs a bundle's graphs. One instance must be safe to call from many threads at once.

    A subclass needs only `name`, `run` and `download`. The other defaults describe an fp32 backend on the CPU.
    """

    name: str
    device_type = "cpu"
    """Where the graphs run: "cpu" or "cuda"."""
    precisions: tuple[str, ...] = ("fp32",)
    """The precisions that the user may ask for."""
    precision = "fp32"
    """The precision in use. On the class, it is the default."""
    batch_size = 8
    """Boxes in one run of the close-up graph, up to `MAX_BATCH_SIZE`. On a CPU, a small batch stays in the cache."""

    @classmethod
    def is_available(cls) -> bool:
        """Whether its packages and hardware seem to be here. It must be quick, as `backend="auto"` calls it."""
        return True

    @classmethod
    def unsupported_option(cls, options: Options) -> str | None:
        """An option that this backend cannot honour, written as the user would write it, or None."""
        if options.precision not in (None, *cls.precisions):
            return f"precision={options.precision!r}"
        if options.engines is not None:
            return "engines"
        if options.device == "pycuda":
            return "device='pycuda'"
        return None

    def load_image(self, image: ImageLike, channel_order: str) -> BackendImage:
        """Check an image, and put it in the memory that this backend reads fastest."""
        return HostImage(image, channel_order)

    @abstractmethod
    def run(self, graph: str, **inputs: NDArray[Any] | DeviceTensor) -> dict[str, DeviceTensor]:
        """Run a graph on NumPy arrays and on outputs of earlier runs.

        The outputs stay on the device and belong to the caller: no later run may overwrite them.
        """

    @abstractmethod
    def download(self, tensor: DeviceTensor) -> NDArray[Any]:
        """An output of `run` as a NumPy array."""

    def download_all(self, tensors: Sequence[DeviceTensor]) -> list[NDArray[Any]]:
        """Several outputs. A GPU backend overrides this, to wait for its device only once."""
        return [self.download(tensor) for tensor in tensors]

    def in_batches(self, job: Callable[[slice], _Result], count: int, batch_size: int) -> list[_Result]:
        """Call `job` on slices of at most `batch_size` that cover `count` rows. It may be called from other threads."""
        return [job(slice(start, start + batch_size)) for start in range(0, count, batch_size)]


class NamedBackend(Backend):
    """A backend that users choose by its name. It is listed in `BACKENDS`, and tightbox creates it."""

    @classmethod
    def fastest_options(cls, bundle: AnyBundle, options: Options) -> Options:
        """The options to open a user's model with. It may choose a precision that only some bundles have."""
        return options

    @classmethod
    def beats_int8(cls) -> bool:
        """Whether "auto" prefers it to ONNX Runtime on the CPU, for a bundle that has an int8 graph."""
        return True

    @abstractmethod
    def __init__(self, bundle: AnyBundle, options: Options) -> None:
        """Load the bundle's graphs, or raise a `BackendError` that says what is missing and how to get it."""
