"""Exporting a checkpoint as a bundle. The bundle is kept only if its outputs match PyTorch's."""

from __future__ import annotations

import logging
from dataclasses import asdict
from pathlib import Path

from runtime import InputError, Refiner
from runtime.backends import Options
from runtime.backends.onnx_runtime import OnnxRuntimeBackend
from runtime.bundles.manifest import INT8_TRUNK, read_detector_bundle, write_detector_bundle
from runtime.inputs.resizing import Resizing
from runtime.system.cpus import usable_cpus
from training.engine.torch_backend import TorchBackend
from training.recipes.loader import recipe_to_dict
from training.ts2c.checkpoint import DetectorCheckpoint
from training.ubbr.checkpoint import Checkpoint
from training.ubbr.live_refiner import write_refiner_bundle

from .draft import check_difference, draft_bundle, provenance_of
from .graphs import export_detector_graphs, export_graphs
from .hub_weights import pin_backbone, without_weights
from .int8 import in_int8
from .parity import (
    TOLERANCE_OF_INT8,
    TOLERANCE_OF_SCORES,
    TOLERANCE_PX,
    detector_differences,
    drawn_cases,
    feature_difference,
    largest_differences,
    proposer_difference,
)

logger = logging.getLogger("tightbox")


def export_bundle(checkpoint: Checkpoint, out: str | Path, overwrite: bool = False) -> float:
    """Write a refiner's bundle to the folder `out`, and return its largest difference from PyTorch in pixels."""
    model, recipe = checkpoint.model.eval(), checkpoint.recipe
    with draft_bundle(model, out, overwrite) as draft:
        provenance = provenance_of(recipe_to_dict(recipe), checkpoint.history, "timm")
        write_refiner_bundle(draft, export_graphs(model), model, recipe, provenance)
        reference, exported = Refiner(draft, TorchBackend(model.graphs())), Refiner(draft, "onnxruntime")
        difference = max(largest_differences(reference, exported, drawn_cases(), passes=3).same_start)
        check_difference(difference, TOLERANCE_PX, "px")
        if model.seeder is not None:
            check_difference(
                proposer_difference(reference, exported, drawn_cases()), TOLERANCE_OF_SCORES, "in proposing"
            )
    return difference


def export_detector(
    checkpoint: DetectorCheckpoint,
    out: str | Path,
    overwrite: bool = False,
    retrained: bool = True,
    with_backbone: bool = True,
) -> float:
    """Write a detector's bundle to the folder `out`, and return its largest difference from PyTorch in pixels.

    With `retrained=False`, it exports the OICR heads and not the Fast R-CNN that was trained on their boxes.
    With `with_backbone=False`, the bundle only names the frozen backbone's weights, and the runtime downloads them.
    """
    recipe, resizing, modules = checkpoint.recipe, checkpoint.resizing, checkpoint.graphs(retrained)
    if not (with_backbone or recipe.model.frozen):
        raise InputError("this detector trained its own backbone, so the hub lacks it; leave out --without-backbone")
    with draft_bundle(modules, out, overwrite) as draft:
        backbone = None if with_backbone else pin_backbone(recipe.model.trunk)
        provenance = provenance_of(
            recipe_to_dict(recipe), checkpoint.history, "transformers" if recipe.model.frozen else "timm"
        )
        provenance["retrained"] = retrained and "retrained" in checkpoint.parts
        graphs = export_detector_graphs(modules, resizing)
        if recipe.model.frozen:
            graphs |= _int8_if_accurate(graphs["trunk"], resizing, round_at_load=backbone is not None)
        if backbone:
            graphs |= {name: without_weights(data, backbone) for name, data in graphs.items() if name != "detector"}
        write_detector_bundle(draft, graphs, resizing, checkpoint.classes, asdict(recipe.detect), provenance, backbone)
        exported = OnnxRuntimeBackend(read_detector_bundle(draft), Options(usable_cpus()))
        box_error, score_error = detector_differences(TorchBackend(modules), exported, resizing, drawn_cases())
        check_difference(box_error, TOLERANCE_PX, "px")
        check_difference(score_error, TOLERANCE_OF_SCORES, "in score")
    return box_error


def _int8_if_accurate(trunk: bytes, resizing: Resizing, round_at_load: bool) -> dict[str, bytes]:
    """The backbone's int8 graph by its name, or nothing. A backbone with a few huge activations does not stand int8."""
    graph = in_int8(trunk, round_at_load)
    if (error := feature_difference(trunk, graph, resizing, drawn_cases())) <= TOLERANCE_OF_INT8:
        return {INT8_TRUNK: graph}
    logger.warning("The bundle will run in fp32, as int8 would change the backbone's features by %.0f%%.", 100 * error)
    return {}
