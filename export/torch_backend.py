"""A bundle's `Refiner` or `Detector` on eager PyTorch: the reference for parity checks and the baseline for speed."""

from __future__ import annotations

import os
from dataclasses import replace

from runtime import Detector, InputError, Refiner
from runtime.bundles.manifest import read_detector_bundle
from training.engine.torch_backend import TorchBackend
from training.ts2c.checkpoint import DetectorCheckpoint
from training.ubbr.checkpoint import load_checkpoint


def torch_refiner(
    bundle: str | os.PathLike[str] | None,
    checkpoint: str | os.PathLike[str],
    device: str = "cpu",
    compiled: bool = False,
) -> Refiner:
    """A `Refiner` with a bundle's settings that runs PyTorch, on the checkpoint that the bundle was exported from."""
    loaded = load_checkpoint(checkpoint)
    refiner = Refiner(bundle, TorchBackend(loaded.model.graphs(), device, compiled))
    if refiner.bundle.provenance.get("history") != loaded.history:
        raise InputError(
            f"this bundle was not exported from {os.fspath(checkpoint)!r}; name the checkpoint that it was"
        )
    if closeup := refiner.bundle.closeup:  # The model takes crops, whichever format the bundle has.
        refiner.bundle = replace(refiner.bundle, closeup=replace(closeup, takes_tiles=False))
    return refiner


def torch_detector(
    bundle: str | os.PathLike[str],
    checkpoint: DetectorCheckpoint,
    device: str = "cpu",
    compiled: bool = False,
    threads: int | None = None,
) -> Detector:
    """As `torch_refiner`, for a `Detector`. The refiner inside it still runs on ONNX Runtime."""
    provenance = read_detector_bundle(bundle).provenance
    if provenance.get("history") != checkpoint.history:
        raise InputError("this bundle was not exported from that checkpoint; name the one that it was")
    return Detector(bundle, TorchBackend(checkpoint.graphs(provenance["retrained"]), device, compiled), threads)
