"""Rounding weights to values that fp16 holds exactly, so that fp16 and fp32 engines differ only in arithmetic.

Such weights are stored in half the space.
"""

from __future__ import annotations

import copy
from collections.abc import Iterator
from itertools import pairwise
from typing import TypeVar

import torch
from torch import Tensor, nn

_ROUNDING_ERROR = 3e-7  # Of float32, which a GPU and a CPU may round differently.
_Model = TypeVar("_Model", bound=nn.Module)


@torch.no_grad()
def rounded_for_fp16(model: _Model) -> _Model:
    """A copy of the model with rounded weights.

    Export folds each batch norm into the convolution before it, so for such a pair it is the folded values that are
    rounded.
    """
    model = copy.deepcopy(model)
    unfolded = set(model.parameters())
    for _, conv, _, norm in _folded_pairs(model):
        assert norm.running_mean is not None
        scale = _scale(norm.weight, norm.running_var, norm.eps)
        shift = scale.flatten() * ((0 if conv.bias is None else conv.bias) - norm.running_mean)
        conv.weight.copy_(torch.where(scale == 0, conv.weight, _rounded(conv.weight * scale) / scale))
        norm.bias.copy_(_rounded(norm.bias + shift) - shift)
        unfolded -= {*conv.parameters(), *norm.parameters()}
    for parameter in unfolded:
        parameter.copy_(_rounded(parameter))
    return model


@torch.no_grad()
def compact_state(model: nn.Module) -> dict[str, Tensor]:
    """The model's state, with each tensor in fp16 if that holds it exactly, as it is or folded with its batch norm."""
    state = model.state_dict()
    for name, conv, _, norm in _folded_pairs(model):
        scale = _scale(norm.weight, norm.running_var, norm.eps)
        folded = (conv.weight * scale).half()
        if torch.allclose(folded / scale, conv.weight, rtol=_ROUNDING_ERROR, atol=0):
            del state[f"{name}.weight"]
            state[f"{name}.folded_weight"] = folded
    exact = {name for name, each in state.items() if each.is_floating_point() and torch.equal(each.half(), each)}
    return {name: each.half() if name in exact else each for name, each in state.items()}


def expanded_state(model: nn.Module, stored: dict[str, Tensor]) -> dict[str, Tensor]:
    """The inverse of `compact_state`, given a model of the same recipe. Any other state comes back as it is."""
    state = {name: each.float() if each.dtype == torch.float16 else each for name, each in stored.items()}
    for name, _, norm_name, norm in _folded_pairs(model):
        if {f"{name}.folded_weight", f"{norm_name}.weight", f"{norm_name}.running_var"} <= state.keys():
            scale = _scale(state[f"{norm_name}.weight"], state[f"{norm_name}.running_var"], norm.eps)
            state[f"{name}.weight"] = state.pop(f"{name}.folded_weight") / scale
    return state


def _folded_pairs(model: nn.Module) -> Iterator[tuple[str, nn.Conv2d, str, nn.BatchNorm2d]]:
    """Each convolution that a batch norm follows, and that batch norm, with their names."""
    layers = [each for each in model.named_modules() if next(each[1].parameters(recurse=False), None) is not None]
    for (name, conv), (norm_name, norm) in pairwise(layers):
        if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d) and conv.out_channels == norm.num_features:
            yield name, conv, norm_name, norm


def _scale(weight: Tensor, variance: Tensor | None, eps: float) -> Tensor:
    """(channels, 1, 1, 1): what a batch norm multiplies each channel by."""
    assert variance is not None
    return (weight / (variance + eps).sqrt())[:, None, None, None]


def _rounded(values: Tensor) -> Tensor:
    return torch.where(values.half().isinf(), values, values.half().float())
