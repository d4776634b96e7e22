"""Turning NumPy code into ONNX, by running it on tensors that record each operation as a node.

It covers only the NumPy that the pipeline uses, and raises `NotImplementedError` for the rest. It writes only operators
that both TensorRT and ONNX Runtime Web have, and no shape in its graphs depends on the values of an input.
"""

from . import loops, numpy_functions  # They register their functions as they load.

__all__ = ["loops", "numpy_functions"]
