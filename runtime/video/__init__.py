"""Refining a tracker's boxes on video. Each track pools the model's evidence over frames, and follows its pixels."""

from .stream import VideoStream

__all__ = ["VideoStream"]
