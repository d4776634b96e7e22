"""Opening the close-up weights of checkpoint formats 2 and 3, which have two kinds of error and one layer fewer."""

from __future__ import annotations

import torch
from torch import Tensor

from runtime.priors import IS_EARLY, KINDS, LATER_KINDS, MOVING

_EARLY_KINDS: list[str] = [kind for kind in KINDS if kind not in LATER_KINDS]
_STAND_IN = "shaky"  # A new kind's outputs start as copies of this kind's.


def is_early(tensors: dict[str, Tensor]) -> bool:
    """Whether a checkpoint's or a training state's tensors hold such a close-up stage."""
    return any(name.endswith("closeup.counts") and len(each) < len(MOVING) for name, each in tensors.items())


def migrated(stored: dict[str, Tensor], fresh: dict[str, Tensor]) -> dict[str, Tensor]:
    """Today's tensors, which give the same boxes. `fresh` is the state of a new model of the same recipe.

    The new kinds get no counts, so the runtime ignores them until they are trained.
    """
    kinds = torch.tensor([_EARLY_KINDS.index(_STAND_IN if kind in LATER_KINDS else kind) for kind in KINDS])
    moving, trained = kinds[1:] - 1, torch.from_numpy(IS_EARLY[1:, None])
    early_moving, tensors = len(_EARLY_KINDS) - 1, dict(stored)
    for part in ("weight", "bias"):
        name = f"closeup.lines.kinds.2.{part}"
        tensors[name] = stored[name][kinds]
        name = f"closeup.lines.sides.{part}"
        tensors[name] = stored[name].unflatten(0, (early_moving, -1))[moving].flatten(0, 1)
    tensors["closeup.counts"] = stored["closeup.counts"][moving] * trained

    name, length = "closeup.lines.verdict.0.weight", stored["closeup.lines.position"].shape[-1]
    at_own_side, by_kind = stored[name].tensor_split([-early_moving * length], dim=1)
    by_kind = by_kind.unflatten(1, (early_moving, length))[:, moving] * trained
    tensors[name] = torch.cat([at_own_side, by_kind.flatten(1)], dim=1)
    tensors["closeup.lines.shared.weight"] = torch.zeros_like(fresh["closeup.lines.shared.weight"])
    return tensors
