"""Turning a missing optional package into the line that installs it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from .errors import TightboxError


@contextmanager
def require_extra(extra: str) -> Iterator[None]:
    """Wrap the imports that need an extra."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise TightboxError(
            f'this needs {error.name}, which is missing; run: pip install "tightbox[{extra}]"'
        ) from error
