"""tightbox in FiftyOne: `refine_detections` for Python, and an operator for the App.

`python -m runtime.fiftyone_plugin` installs the operator. FiftyOne is imported only when one of them is used.
"""

from .refining import RefinedDetections, refine_detections

__all__ = ["RefinedDetections", "refine_detections"]
