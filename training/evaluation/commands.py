"""`tightbox evaluate`. A refiner's bundle is scored without PyTorch."""

from __future__ import annotations

import json
from importlib.resources import files
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from runtime import Detector, InputError, Refiner
from runtime.bundles.manifest import MANIFEST, DetectorBundle, read_any_bundle
from runtime.bundles.registry import SHIPPED_BUNDLE
from runtime.cli.options import MODEL, PATH, BackendSettings, backend_options, exif_option, images_option
from runtime.datasets import Sample
from runtime.datasets.alignment import Orientation
from runtime.datasets.coco.results import read_results
from runtime.datasets.formats import open_dataset
from runtime.errors import require_extra

from ..data.source import Source
from .refiner_scores import describe_scores, score_refiner
from .trials import ERROR_KINDS, make_trials, run_trials

_DETECTOR_OPTIONS, _REFINER_OPTIONS = ("proposals", "refine"), ("max_boxes", "seed")


@click.command()
@click.argument("model", metavar="[MODEL|RESULTS.json]", type=MODEL, required=False)
@click.option("--data", type=PATH, required=True, help="Annotations of any format that hold the true boxes.")
@images_option
@exif_option
@click.option(
    "--max-boxes",
    type=click.IntRange(1),
    default=500,
    show_default=True,
    help="For a refiner: the most boxes to score. From a larger set, they are drawn at random.",
)
@click.option(
    "--seed",
    type=click.IntRange(0),
    default=0,
    show_default=True,
    help="For a refiner: the random seed that chooses the boxes and their errors.",
)
@click.option(
    "--proposals",
    metavar="selective-search|FILE.npz",
    help="For a detector: the candidate boxes that it scores, from Selective Search or from a file that "
    "'tightbox propose' wrote. Default: the detector finds its own.",
)
@click.option("--refine", is_flag=True, help="For a detector: tighten its boxes with the shipped refiner first.")
@backend_options
def evaluate(
    model: Path | None,
    data: Path,
    images: Path | None,
    exif: Orientation | None,
    max_boxes: int,
    seed: int,
    proposals: str | None,
    refine: bool,
    backend_settings: BackendSettings,
) -> None:
    """Score a refiner or a detector on your annotations.

    For a refiner, MODEL is a bundle, a run's folder or a checkpoint. Leave it out for the shipped refiner. Your boxes
    are taken as true and given six kinds of error, and the refiner has to restore them. It prints the mean IoU before
    and after, by kind of error and by class: as JSON on stdout, and as tables on stderr.

    For a detector, give its bundle or its name, and it is run on the images. Or give a COCO results file of detections.
    It prints JSON, in percent: VOC 2007's mAP, COCO's AP, and CorLoc, which is how often the best box for a class in an
    image hits an object of that class.

    \b
    Examples:
      tightbox evaluate --data annotations.json
      tightbox evaluate runs/mine --data test.json --max-boxes 2000
      tightbox evaluate my-detector --data annotations.json
      tightbox evaluate results.json --data annotations.json
    """
    source = Source(data, images, exif)
    if model is None:
        model = SHIPPED_BUNDLE
    if model.is_file() and model.suffix.lower() == ".json":
        _refuse(_DETECTOR_OPTIONS, "a bundle, not for results")
        _refuse(_REFINER_OPTIONS, "a refiner, not for results")
        scores = _score_results(model, source)
    elif not _is_checkpoint(model) and isinstance(read_any_bundle(model), DetectorBundle):
        _refuse(_REFINER_OPTIONS, "a refiner, and this model is a detector")
        scores = _score_detector(Detector(model, threads=1, **backend_settings), source, proposals, refine)
    else:
        refiner = _open_refiner(model, backend_settings)
        trials = make_trials(_read_truth(source), ERROR_KINDS, max_boxes, seed)
        scores = score_refiner(trials, run_trials(trials, refiner))
        click.echo(describe_scores(scores), err=True)
    click.echo(json.dumps(scores, indent=2))


def _refuse(options: tuple[str, str], purpose: str) -> None:
    """Raise an error if the user gave either option."""
    if any(click.get_current_context().get_parameter_source(name) != ParameterSource.DEFAULT for name in options):
        names = " and ".join(f"--{name.replace('_', '-')}" for name in options)
        raise click.UsageError(f"{names} are for {purpose}; leave them out")


def _is_checkpoint(model: Path) -> bool:
    """Whether it names weights and not a bundle. This must be told without PyTorch, which a bundle does not need."""
    if model.is_dir():
        return not (model / MANIFEST).exists() and any(model.glob("*.safetensors"))
    return model.suffix == ".safetensors" or (files("training") / "weights" / f"{model}.safetensors").is_file()


def _open_refiner(model: Path, backend_settings: BackendSettings) -> Refiner:
    if not _is_checkpoint(model):
        _refuse(_DETECTOR_OPTIONS, "a detector's bundle, and this model is a refiner")
        return Refiner(model, threads=1, **backend_settings)
    with require_extra("train"):
        from ..engine.checkpoint_paths import find_checkpoint
        from ..engine.tensor_files import holds_detector
        from ..ubbr.checkpoint import load_checkpoint
        from ..ubbr.live_refiner import live_refiner

    path = find_checkpoint(str(model.absolute() if model.exists() else model))
    if holds_detector(path):
        raise InputError(f"{str(model)!r} holds a detector's weights; run 'tightbox export', then give the bundle")
    _refuse(_DETECTOR_OPTIONS, "a detector's bundle, and this model is a refiner")
    for options in (("backend", "precision"), ("device", "engines")):
        _refuse(options, "a bundle, and a checkpoint runs in PyTorch")
    checkpoint = load_checkpoint(path)
    return live_refiner(checkpoint.model, checkpoint.recipe)


def _read_truth(source: Source) -> list[Sample]:
    samples = source.read()
    if all(sample.difficult.all() for sample in samples):
        raise InputError(f"{str(source.annotations)!r} holds no box to score against; give annotations with true boxes")
    return samples


def _score_results(results: Path, source: Source) -> dict[str, Any]:
    with require_extra("train"):
        from .scores import score

    samples = _read_truth(source)
    classes = open_dataset(source.annotations, source.images, boxes=False).classes
    return score(samples, read_results(results, samples, classes))


def _score_detector(detector: Detector, source: Source, proposals: str | None, refine: bool) -> dict[str, Any]:
    with require_extra("train"):
        from ..data.proposals import ProposalSource
        from .scores import detect_all, of_known_classes, score

    samples = of_known_classes(_read_truth(source), detector.labels)
    return score(samples, detect_all(detector, samples, ProposalSource(proposals) if proposals else None, refine))
