"""Starting a close-up stage from the weights of one that has another crop size or margin, or takes no neighbours."""

from __future__ import annotations

import math

import numpy as np
import torch
from torch import Tensor

from runtime.priors import MOVING

from .model.closeup import CloseUpNet


def transferred(old: CloseUpNet, new: CloseUpNet) -> dict[str, Tensor]:
    """A state for `new`. Weights that stand for a place in the crop are resampled at the same places in the box."""
    state = {name: each for name, each in old.state_dict().items() if not name.startswith("neighbourhood.")}
    if new.neighbourhood is not None:
        state |= (old.neighbourhood or new.neighbourhood).state_dict(prefix="neighbourhood.")
    if (old.size, old.context) == (new.size, new.context):
        return state

    tokens = _interpolation(*(each.cells[: math.isqrt(len(each.cells)), 0] for each in (old, new)))
    lines = _interpolation(*(each.bins.view(each.lines.length, -1).mean(dim=1) for each in (old, new)))
    state["position"] = torch.kron(tokens, tokens).T @ state["position"]
    state["lines.position"] = state["lines.position"] @ lines
    at_own_side, by_kind = state["lines.verdict.0.weight"].tensor_split([-len(MOVING) * old.lines.length], dim=1)
    by_kind = by_kind.unflatten(1, (len(MOVING), -1)) @ lines
    state["lines.verdict.0.weight"] = torch.cat([at_own_side, by_kind.flatten(1)], dim=1)
    state["counts"] = state["counts"] @ _interpolation(new.bins, old.bins).T
    return state


def _interpolation(old: Tensor, new: Tensor) -> Tensor:
    """(old, new): the matrix that interpolates values at the increasing positions `old` to the positions `new`."""
    return torch.tensor(np.stack([np.interp(new, old, row) for row in np.eye(len(old))]), dtype=torch.float32)
