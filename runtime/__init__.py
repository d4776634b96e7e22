"""Turn rough boxes into tight ones. This package needs NumPy, Pillow and one backend, and never PyTorch."""

from .errors import BackendError, BundleError, InputError, TightboxError
from .gpu.engines import build_engines
from .priors import Prior
from .refiner import Discovery, Proposals, Refinement, Refiner
from .scene import Scene

__all__ = [
    "BackendError",
    "BundleError",
    "Discovery",
    "InputError",
    "Prior",
    "Proposals",
    "Refinement",
    "Refiner",
    "Scene",
    "TightboxError",
    "build_engines",
]
