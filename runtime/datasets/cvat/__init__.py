"""CVAT XML, for images and for video: `reader` opens a file or an export, and `frames` finds its images."""
