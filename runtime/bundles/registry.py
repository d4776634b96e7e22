"""Finding a bundle's folder from what the user gave: a path, the name of a shipped bundle, or nothing."""

from __future__ import annotations

import os
from pathlib import Path

SHIPPED_BUNDLE = Path(__file__).parent / "ubbr-fast"
"""The refiner that `Refiner()` loads by default."""
SHIPPED_DETECTOR = Path(__file__).parent / "ts2c-voc07"
"""The detector that `Detector()` loads by default. Its backbone's weights are downloaded."""
SHIPPED_BY_NAME = {folder.name: folder for folder in (SHIPPED_BUNDLE, SHIPPED_DETECTOR)}


def bundle_folder(model: str | os.PathLike[str] | None) -> Path:
    """The absolute path of a model's folder, which may not exist. The user's own folder wins over a shipped name."""
    if model is None:
        return SHIPPED_BUNDLE
    return SHIPPED_BY_NAME[str(model)] if is_shipped_name(model) else Path(model).absolute()


def is_shipped_name(model: object) -> bool:
    return isinstance(model, str) and model in SHIPPED_BY_NAME and not os.path.lexists(model)
