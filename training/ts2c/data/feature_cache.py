"""A disk cache of a frozen backbone's feature maps, so that each image goes through it only once."""

from __future__ import annotations

import hashlib
import io
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from runtime.datasets.saved_proposals import image_key
from runtime.inputs.images import read_image
from runtime.inputs.resizing import Resizing, resize
from runtime.system.atomic_write import write_atomically
from runtime.system.cache import cache_folder

from ...engine.precision import autocast
from ..model.backbones import Dino


class FeatureCache:
    """Each image's feature map is a file of its own, in fp16, so a training set need not fit in memory."""

    def __init__(self, backbone: Dino, resizing: Resizing, precision: str = "32-true") -> None:
        self._backbone, self._resizing, self._precision = backbone, resizing, precision
        self.settings = f"{backbone.digest} {resizing} {precision}"
        """All that a feature map depends on, besides its image."""
        self._files: dict[Path, Path] = {}

    def __call__(self, image: Path, known_key: str | None = None) -> Tensor:
        """(1, C, H, W) in fp16, on the CPU. `known_key` is the image's `image_key`."""
        if image not in self._files:
            key = hashlib.sha256(f"{known_key or image_key(image)} {self.settings}".encode())
            self._files[image] = cache_folder("features") / f"{key.hexdigest()[:32]}.npy"
        if not (file := self._files[image]).exists():
            packed = io.BytesIO()
            np.save(packed, self._compute(image).permute(0, 2, 3, 1).half().contiguous().cpu().numpy())
            write_atomically(file, packed.getvalue())
        return torch.from_numpy(np.load(file, allow_pickle=False)).permute(0, 3, 1, 2)

    def _compute(self, image: Path) -> Tensor:
        decoded, device = read_image(image), self._backbone.mean.device
        pixels = torch.tensor(resize(decoded, self._resizing.size_for(decoded.size)), device=device)
        with torch.no_grad(), autocast(device.type, self._precision):
            features: Tensor = self._backbone(pixels)
        return features
