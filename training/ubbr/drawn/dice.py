"""The random choices of one scene."""

import math
import random
from collections.abc import Callable

import numpy as np
from PIL import Image

PhotoSource = Callable[[], Image.Image]


class Dice(random.Random):
    """Single numbers from Python's generator, which is far quicker at them than NumPy's. `rng` seeds it."""

    def __init__(self, rng: np.random.Generator, photo: PhotoSource) -> None:
        super().__init__(int(rng.integers(1 << 62)))
        self.rng = rng
        self._next_photo = photo
        self._photos: dict[int, Image.Image] = {}

    def chance(self, probability: float) -> bool:
        return self.random() < probability

    def log_uniform(self, low: float, high: float) -> float:
        return low * (high / low) ** self.random()

    def angle(self) -> float:
        return self.uniform(0, 2 * math.pi)

    def photo(self) -> Image.Image:
        """One of the scene's two photos, each fetched when it is first needed."""
        index = self.randrange(2)
        if index not in self._photos:
            self._photos[index] = self._next_photo()
        return self._photos[index]
