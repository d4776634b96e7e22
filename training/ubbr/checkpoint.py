"""A trained refiner on disk: a safetensors file with its recipe in the header."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from runtime.errors import InputError, one_line

from ..engine.checkpoint_paths import find_checkpoint
from ..engine.tensor_files import REFINER_WEIGHTS, read_tensors, write_tensors
from ..recipes.loader import recipe_from_dict, recipe_to_dict
from ..recipes.ubbr_schema import RefinerRecipe
from .fp16_rounding import compact_state, expanded_state
from .migration import is_early, migrated
from .model.network import UBBR


@dataclass(frozen=True)
class Checkpoint:
    """A model, the recipe that made it, and facts about its run (data, steps, validation scores)."""

    model: UBBR
    recipe: RefinerRecipe
    history: dict[str, Any]


def save_checkpoint(checkpoint: Checkpoint, path: Path) -> None:
    header = {"recipe": recipe_to_dict(checkpoint.recipe), "history": checkpoint.history}
    write_tensors(path, REFINER_WEIGHTS, compact_state(checkpoint.model), header)


def load_checkpoint(source: str | os.PathLike[str]) -> Checkpoint:
    """Open a checkpoint file, a run's folder, or shipped weights by their recipe's name. The model is in eval mode."""
    path = find_checkpoint(os.fspath(source))
    tensors, header = read_tensors(path, REFINER_WEIGHTS)
    recipe = recipe_from_dict(header.get("recipe"))
    assert isinstance(recipe, RefinerRecipe)
    model = UBBR(recipe.model, recipe.closeup, recipe.proposer, recipe.window)
    tensors = expanded_state(model, tensors)
    if model.closeup is not None and is_early(tensors):
        tensors = migrated(tensors, model.state_dict())
    load_weights(model, tensors, repr(str(path)))
    return Checkpoint(model.eval(), recipe, header.get("history", {}))


def load_weights(model: nn.Module, tensors: dict[str, Tensor], origin: str) -> None:
    """Load `tensors` into the model. `origin` says where they came from, for the error if they do not fit."""
    try:
        model.load_state_dict(tensors)
    except RuntimeError as error:
        raise InputError(
            f"the weights of {origin} do not fit the recipe's model; keep the 'model' and 'closeup' sections that "
            f"they were trained with, or start afresh with train.init=imagenet ({one_line(error):.160})"
        ) from error
