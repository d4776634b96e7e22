"""TS²C: a detector from image-level labels alone. docs/detection.md is the manual."""
