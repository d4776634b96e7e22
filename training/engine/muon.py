"""The Muon optimiser (Jordan et al., 2024), which moves a weight matrix along its orthogonalised momentum.

PyTorch's own takes only 2-D weights and computes in bfloat16, which most CPUs emulate slowly.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

_MOMENTUM = 0.95
_MIN_RANK = 16
_ADAM_RMS = 0.2  # Updates are scaled to the size of AdamW's (Liu et al., 2025), so that one learning rate serves both.


class Muon(torch.optim.AdamW):
    """Muon for linear layers and convolutions, and AdamW for biases, norms and whatever else is too thin for it."""

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure() if closure else None
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is not None and _is_matrix(weight):
                    self._step_matrix(weight, weight.grad, group["lr"], group["weight_decay"])
                    weight.grad = None  # So that AdamW passes over it.
        super().step()
        return loss

    @torch.no_grad()
    def _step_matrix(self, weight: Tensor, gradient: Tensor, lr: float, weight_decay: float) -> None:
        state = self.state[weight]
        if not state:  # AdamW expects a step count in every state that it loads.
            state.update(step=torch.zeros(()), momentum=torch.zeros_like(weight))
        momentum = state["momentum"].lerp_(gradient, 1 - _MOMENTUM)
        update = orthogonalised(gradient.lerp(momentum, _MOMENTUM).flatten(1))
        weight.mul_(1 - lr * weight_decay).sub_(update.view_as(weight), alpha=lr * _ADAM_RMS * max(update.shape) ** 0.5)


def _is_matrix(weight: Tensor) -> bool:
    return weight.ndim >= 2 and min(weight.shape[:2]) >= _MIN_RANK


def orthogonalised(matrix: Tensor) -> Tensor:
    """The matrix with its singular values brought near 1, by five Newton-Schulz steps."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalised(matrix.T).T.contiguous()
    matrix = matrix / (matrix.norm() + 1e-12)
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), matrix, beta=3.4445)
    return matrix
