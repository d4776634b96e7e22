"""`tightbox train`. PyTorch is imported only once it runs, so that --help is quick and works without it."""

from __future__ import annotations

import json
import logging
import shlex
import warnings
from pathlib import Path

import click

from runtime.cli.options import PATH, exif_option
from runtime.datasets import Sample
from runtime.datasets.alignment import Orientation
from runtime.errors import InputError, require_extra

from .data.source import Source


@click.command()
@click.argument("recipe_name", metavar="RECIPE")
@click.option(
    "--data",
    type=PATH,
    multiple=True,
    required=True,
    help="Annotations of any format. A detector also takes a CSV of files and labels, or a folder with a "
    "subfolder for each class. Repeat the option for more datasets.",
)
@click.option(
    "--images",
    type=PATH,
    multiple=True,
    help="The folder of the images, if they are not found beside the annotations. Give one for all --data, or one "
    "for each.",
)
@click.option(
    "--val",
    type=PATH,
    multiple=True,
    help="Annotations to validate a refiner on. Default: the val split of --data, or else a tenth of its images.",
)
@click.option(
    "--val-images",
    type=PATH,
    multiple=True,
    help="The folder of the images of --val. Default: --images, if you gave only one.",
)
@exif_option
@click.option("--out", type=PATH, help="The folder for weights, logs and the state to resume. Default: runs/RECIPE.")
@click.option("--class", "classes", multiple=True, help="Train only on this class. Repeat the option for more.")
@click.option(
    "--exclude-class", "exclude_classes", multiple=True, help="Leave this class out. Repeat the option for more."
)
@click.option(
    "--minutes", type=float, help="The most minutes to train, counting those before a resume. Default: the recipe's."
)
@click.option(
    "--steps", type=int, help="The most steps to train; for a detector, in each stage. Default: the recipe's."
)
@click.option("--seed", type=int, help="The random seed. Default: the recipe's.")
@click.option(
    "--proposals",
    type=PATH,
    metavar="FILE.npz",
    help="For a detector: candidate boxes from 'tightbox propose', in place of those that the recipe names.",
)
@click.option(
    "--mined-boxes",
    type=PATH,
    metavar="FILE.json",
    help="For a detector: also write the boxes that it finds in the training images, as COCO annotations.",
)
@click.option(
    "--set",
    "overrides",
    multiple=True,
    metavar="SECTION.KEY=VALUE",
    help="Change one setting of the recipe, as in train.lr=1e-4. Repeat the option for more.",
)
@click.option(
    "--accelerator",
    type=click.Choice(["auto", "cpu", "cuda"]),
    default="auto",
    show_default=True,
    help="Where to train. auto uses CUDA if PyTorch sees a GPU.",
)
@click.option(
    "--devices",
    type=click.IntRange(1),
    help="For a refiner: GPUs, or CPU processes, on each machine. Default: every GPU, or one CPU process.",
)
@click.option(
    "--nodes",
    type=click.IntRange(1),
    default=1,
    show_default=True,
    help="For a refiner: machines that train together, with Lightning's DDP.",
)
@click.option(
    "--precision",
    type=click.Choice(["auto", "32-true", "bf16-mixed", "16-mixed"]),
    default="auto",
    show_default=True,
    help="auto is 32-true on a CPU. On a GPU it is bf16-mixed where that is supported, and else 16-mixed.",
)
@click.option(
    "--workers",
    type=click.IntRange(0),
    help="For a refiner: data-loading processes for each device. Default: 0 on a CPU, and up to 16 for a GPU.",
)
def train(
    recipe_name: str,
    data: tuple[Path, ...],
    images: tuple[Path, ...],
    val: tuple[Path, ...],
    val_images: tuple[Path, ...],
    exif: Orientation | None,
    out: Path | None,
    classes: tuple[str, ...],
    exclude_classes: tuple[str, ...],
    minutes: float | None,
    steps: int | None,
    seed: int | None,
    proposals: Path | None,
    mined_boxes: Path | None,
    overrides: tuple[str, ...],
    accelerator: str,
    devices: int | None,
    nodes: int,
    precision: str,
    workers: int | None,
) -> None:
    """Train a refiner from boxes, or a detector from labels.

    RECIPE says what to train and how. ubbr-finetune adapts the shipped refiner to your boxes, and ts2c-voc07 trains a
    detector from images that have labels but no boxes. You can also give another built-in name, or a YAML file.

    It prints the path of the weights, which 'tightbox export' turns into a bundle. To resume after an interruption,
    run the same command again.

    Fine-tuning ends by measuring its gain over the shipped model on the validation images, and says if there is none.
    A detector's training ends by reporting what can be measured without boxes.

    \b
    Examples:
      tightbox train ubbr-finetune --data annotations.json --out runs/mine
      tightbox train ts2c-voc07 --data labels.csv --out runs/detector
    """
    with require_extra("train"):
        from .engine.hardware import Hardware
        from .evaluation.finetuning import is_finetuning
        from .recipes.loader import load_recipe
        from .recipes.ubbr_schema import RefinerRecipe
        from .ts2c.fit import fit_detector
        from .ubbr.fit import fit

    shortcuts = {
        "train.minutes": minutes,
        "train.steps": steps,
        "train.seed": seed,
        "data.classes": classes or None,
        "data.exclude_classes": exclude_classes or None,
        "data.proposals": proposals and str(proposals),
    }
    shortcut_overrides = [
        f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in shortcuts.items() if value is not None
    ]
    recipe = load_recipe(recipe_name, [*overrides, *shortcut_overrides])
    training = _sources(data, images, "--images", exif)
    if not val_images and len(images) == 1:
        val_images = images
    validation = _sources(val, val_images, "--val-images", exif)
    _quieten_libraries()
    hardware = Hardware(accelerator, devices, nodes, precision, workers)
    out = out or Path("runs", recipe.name)
    if isinstance(recipe, RefinerRecipe):
        if mined_boxes:
            raise click.UsageError("--mined-boxes is for a detector's recipe, such as ts2c-voc07; leave it out")
        if (trained := fit(recipe, training, out, validation, hardware)) is None:
            return
        weights = trained.weights
        verdicts = _report_gain(weights, recipe.train.init, trained.held_out) if is_finetuning(recipe) else {}
    elif val:
        raise click.UsageError("a detector trains with no --val; score it afterwards with 'tightbox evaluate'")
    elif exif:
        raise click.UsageError("--exif says where boxes lie, and a detector trains on none; leave it out")
    elif (devices or 1) * nodes > 1:
        raise click.UsageError("a detector trains on one device; leave out --devices and --nodes")
    elif workers is not None:
        raise click.UsageError("a detector trains with no data-loading processes; leave out --workers")
    else:
        weights, verdicts = fit_detector(recipe, training, out, hardware, mined_boxes), {}
    click.echo(f"Next: {_next_step(shlex.quote(str(weights)), verdicts)}", err=True)
    click.echo(weights)


def _report_gain(weights: Path, init: str, held_out: list[Sample]) -> dict[str, str]:
    """Measure, print and save the gain. Returns the verdict against each model that the weights were compared with."""
    from .evaluation.finetuning import GAIN_FILE, describe_gain, measure_gain, save_gain

    click.echo("Measuring the gain on the held-out images...", err=True)
    try:
        result = measure_gain(weights, init, held_out)
    except InputError as error:
        raise InputError(f"the weights are saved as {str(weights)!r}, but their gain is not known: {error}") from error
    click.echo(describe_gain(result), err=True)
    save_gain(result, weights.with_name(GAIN_FILE))
    return {name: gain["verdict"] for name, gain in result["gain_over"].items()}


def _next_step(weights: str, verdicts: dict[str, str]) -> str:
    """What to do with the weights, whose path is quoted for a shell."""
    if all(verdict == "better" for verdict in verdicts.values()):
        return f"tightbox export {weights} --out DIR"
    if "too few images" in verdicts.values():
        return f"compare it with the shipped model on more images: tightbox evaluate {weights} --data OTHER_ANNOTATIONS"
    kept = "the starting weights" if verdicts["shipped"] == "better" else "the shipped model"
    return f"keep {kept}. Or try again with more images, more careful boxes, or a higher --minutes and --steps."


def _sources(
    annotations: tuple[Path, ...], folders: tuple[Path, ...], option: str, exif: Orientation | None
) -> list[Source]:
    """Pair each annotation file with its folder of images. A single folder serves them all."""
    if len(folders) <= 1:
        return [Source(path, folders[0] if folders else None, exif) for path in annotations]
    if len(folders) != len(annotations):
        raise click.UsageError(f"give {option} once, or once for each of the {len(annotations)} annotation files")
    return [Source(path, folder, exif) for path, folder in zip(annotations, folders, strict=True)]


def _quieten_libraries() -> None:
    """Hide warnings that do not apply: batch norm is frozen on purpose, and resuming mid-epoch is exact here."""
    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    logging.getLogger("timm").setLevel(logging.ERROR)
    for words in ("many workers", "in eval mode", "before the epoch ended", "LeafSpec", "Grad strides"):
        warnings.filterwarnings("ignore", f".*{words}")
