"""Turn rough boxes into tight ones. `Refiner` needs only NumPy, Pillow and one backend, and never PyTorch."""

import logging
from importlib import import_module
from typing import TYPE_CHECKING, Any

from .detector import Detector
from .errors import BackendError, BundleError, InputError, TightboxError
from .pipeline.scene import Scene
from .priors import Prior
from .refiner import Refiner
from .results import Detections, Discovery, Proposals, Refinement

if TYPE_CHECKING:
    from .cleaning import Summary, refine_dataset
    from .gpu.engines import build_engines
    from .video import VideoStream

__all__ = [
    "BackendError",
    "BundleError",
    "Detections",
    "Detector",
    "Discovery",
    "InputError",
    "Prior",
    "Proposals",
    "Refinement",
    "Refiner",
    "Scene",
    "Summary",
    "TightboxError",
    "VideoStream",
    "build_engines",
    "refine_dataset",
]

# These are imported on first use, so that an app that only embeds a model loads no dataset, engine or video code.
_LAZY = {
    "Summary": ".cleaning",
    "refine_dataset": ".cleaning",
    "build_engines": ".gpu.engines",
    "VideoStream": ".video",
}

# Without a handler, Python would print warnings for an app that has not set up logging.
logging.getLogger("tightbox").addHandler(logging.NullHandler())

if not TYPE_CHECKING:  # A type checker would otherwise accept any name.

    def __getattr__(name: str) -> Any:
        if name not in _LAZY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(_LAZY[name], __name__), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *_LAZY})
