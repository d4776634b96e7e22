"""The server's limits. This needs no web library, so that --help can show them."""

from __future__ import annotations

from dataclasses import dataclass

MEGA = 10**6
MAX_BOXES = 5000
"""In one request, or in one Label Studio task."""


@dataclass(frozen=True)
class Limits:
    max_body_bytes: int = 50 * MEGA
    """For a request's body, and for an image that the server fetches."""
    max_pixels: int = 64 * MEGA
    max_queue: int = 64
    """Requests that are being received, waiting or running."""
    cache_bytes: int = 256 * MEGA
    max_transfer_seconds: float = 60
    """The time in which a request's body, or a fetched image, must arrive."""
