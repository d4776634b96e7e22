"""Eager PyTorch behind the runtime's backend interface: the reference for parity, and the peer for speed."""

from __future__ import annotations

import os
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from runtime import InputError, Refiner
from runtime.backends import Backend, DeviceTensor
from training.checkpoint import load_checkpoint
from training.ubbr import UBBR


class TorchBackend(Backend):
    """Runs a model in eval mode, on the CPU, with the threads that `torch.set_num_threads` has set."""

    name = "pytorch"

    def __init__(self, model: UBBR) -> None:
        self._graphs = {"encoder": (model.encoder, "features"), "head": (model.head, "refined")}

    def run(self, graph: str, **inputs: NDArray[Any] | DeviceTensor) -> dict[str, DeviceTensor]:
        module, output = self._graphs[graph]
        tensors = {name: torch.tensor(each) if isinstance(each, np.ndarray) else each for name, each in inputs.items()}
        with torch.inference_mode():
            return {output: module(**tensors)}

    def download(self, tensor: DeviceTensor) -> NDArray[Any]:
        array: NDArray[Any] = tensor.numpy()
        return array


def torch_refiner(bundle: str | os.PathLike[str] | None, checkpoint: str | os.PathLike[str]) -> Refiner:
    """A `Refiner` for a bundle that runs, in its place, the checkpoint that it was exported from."""
    loaded = load_checkpoint(checkpoint)
    refiner = Refiner(bundle, TorchBackend(loaded.model))
    if refiner.bundle.provenance.get("history") != loaded.history:
        raise InputError(
            f"this bundle was not exported from {os.fspath(checkpoint)!r}; name the checkpoint that it was"
        )
    return refiner
