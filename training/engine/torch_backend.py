"""Eager PyTorch as a runtime backend. It is the reference for parity checks and the baseline for speed."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from runtime.backends import Backend, DeviceTensor
from runtime.bundles.graphs import MAX_BATCH_SIZE, outputs_of


class TorchBackend(Backend):
    """Runs a model in eval mode, with each child module as the graph of that name. It uses PyTorch's thread count."""

    name = "pytorch"

    def __init__(self, model: nn.Module, device: str = "cpu", compiled: bool = False) -> None:
        self._device = torch.device(device)
        self.device_type = self._device.type
        self._graphs: dict[str, Any] = dict(model.to(self._device).named_children())
        self._outputs = outputs_of(self._graphs)
        if compiled:
            self._graphs = {name: torch.compile(each, dynamic=True) for name, each in self._graphs.items()}
        if self.device_type == "cuda":
            self.batch_size = MAX_BATCH_SIZE

    def run(self, graph: str, **inputs: NDArray[Any] | DeviceTensor) -> dict[str, DeviceTensor]:
        tensors = {
            name: torch.tensor(each, device=self._device) if isinstance(each, np.ndarray) else each
            for name, each in inputs.items()
        }
        with torch.inference_mode():
            outputs = self._graphs[graph](**tensors)
        if self.device_type == "cuda":
            torch.cuda.synchronize(self._device)
        return dict(zip(self._outputs[graph], outputs if isinstance(outputs, tuple) else [outputs], strict=True))

    def download(self, tensor: DeviceTensor) -> NDArray[Any]:
        array: NDArray[Any] = tensor.cpu().numpy()
        return array
