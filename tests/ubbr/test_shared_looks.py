"""First looks that are cropped from the first stage's own images, and the losses that take a whole batch at once."""

import numpy as np
import pytest
import torch

from runtime.datasets import read_dataset
from runtime.inputs.resizing import Resizing
from runtime.priors import KINDS
from training.recipes.loader import load_recipe
from training.ubbr.data.batches import TrainingBatches
from training.ubbr.data.corpus import Corpus
from training.ubbr.data.looks import cut_looks
from training.ubbr.data.objects import Objects
from training.ubbr.data.pairs import training_neighbours, training_pairs
from training.ubbr.data.shared_looks import draw_shared_looks
from training.ubbr.model.seeder import SeedPredictions
from training.ubbr.proposer_loss import _assign

PLAIN = [f"data.{key}=0" for key in ("degrade", "restyle", "drawn", "paste")]


def test_shared_looks_lie_on_their_objects_and_every_batch_has_as_many(shapes_json):
    recipe = load_recipe("ubbr-gpu", [*PLAIN, "train.batch_size=3", "data.min_crop=0.3"])
    batches = TrainingBatches(
        Corpus(samples := read_dataset(shapes_json, classes=["block"]), [], dict.fromkeys(samples, 0)),
        recipe,
        Resizing(128, 256, 8),
    )
    for batch in map(batches.__getitem__, range(6)):
        shared = batch.shared_looks
        wanted = 3 * (recipe.closeup.first_looks + recipe.closeup.shared_looks)
        assert len(batch.looks.boxes) + len(shared.boxes) == wanted
        for index, (x1, y1, x2, y2) in zip(shared.image_index, shared.targets.round().int().tolist(), strict=True):
            assert (batch.pixels[index, y1 + 2 : y2 - 2, x1 + 2 : x2 - 2] > 115).all()


def test_an_object_that_a_crop_cut_gets_no_shared_look():
    objects = Objects.of(np.float32([[10, 10, 50, 50], [70, 10, 130, 50]])).inside((100, 100))
    assert objects.whole.tolist() == [True, False]
    looks = draw_shared_looks([objects], (100, 100), np.random.default_rng(0), load_recipe("ubbr-gpu"))
    assert looks.targets.unique(dim=0).tolist() == [[10, 10, 50, 50]]


def test_boxes_around_whole_pixel_labels_are_mostly_in_whole_pixels_too():
    recipe, objects = load_recipe("ubbr-fast", PLAIN), Objects.of(np.float32([[40, 40, 70, 70]]))
    looks = cut_looks(np.zeros((128, 128, 3), np.uint8), objects, 200, np.random.default_rng(0), recipe, recipe.data)
    whole = [(look.box % 1 == 0).all() for look in looks if KINDS[look.kind] != "exact"]
    assert 0.55 < np.mean(whole) < 0.85


def test_a_box_on_the_same_object_is_a_neighbour_only_rarely():
    recipe, rng = load_recipe("ubbr-fast").boxes, np.random.default_rng(0)
    objects = Objects.of(np.float32([[100, 100, 200, 200], [800, 800, 900, 900]]))
    pairs = [training_pairs(objects, (1000, 1000), rng, recipe) for _ in range(60)]
    neighbours = np.vstack([training_neighbours(objects, each, (1000, 1000), rng, recipe, 6) for each in pairs])
    assert 0.02 < neighbours.any(axis=(1, 2)).mean() < 0.1


def test_a_cell_goes_to_the_object_of_its_own_image_that_it_overlaps_most():
    boxes = torch.tensor([[0.0, 0, 10, 10], [0, 0, 16, 10], [50, 50, 60, 60]]).expand(2, 3, 4)
    predictions = SeedPredictions(boxes, torch.zeros(2, 3), torch.tensor([[4.0, 5], [6, 5], [55, 55]]))
    objects = torch.tensor([[0.0, 0, 10, 10], [0, 0, 20, 10], [50, 50, 60, 65]])
    cells, scores = _assign(predictions, objects, torch.tensor([0, 0, 1]))
    assert [row[taken].tolist() for row, taken in zip(cells, scores > 0, strict=True)] == [[0], [1], [5]]
    assert scores.amax(dim=1).tolist() == pytest.approx([1, 0.8, 2 / 3])
