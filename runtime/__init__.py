"""Turn rough boxes into tight ones. This package needs NumPy, Pillow and one backend, and never PyTorch."""

from .errors import BackendError, BundleError, InputError, TightboxError
from .refiner import Refinement, Refiner, Scene

__all__ = ["BackendError", "BundleError", "InputError", "Refinement", "Refiner", "Scene", "TightboxError"]
