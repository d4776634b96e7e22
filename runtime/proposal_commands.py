"""`tightbox propose` and `tightbox discover`."""

from __future__ import annotations

import json
import logging
import os
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import click
from tqdm import tqdm

from .box_formats import MAX_BOXES
from .commands import PATH, as_typed, check_picture_path, model_options, save_picture
from .datasets import Sample
from .datasets.files import IMAGE_SUFFIXES, files_below, short_names
from .datasets.proposals import SavedProposals, image_key
from .datasets.reading import is_annotations, open_dataset
from .drawing import draw_ranked
from .errors import InputError
from .proposing import METHODS
from .refiner import Refiner
from .results import Proposals
from .streaming import in_order
from .writing import write_atomically

logger = logging.getLogger("tightbox")
_DRAWN = 10


class _Source(NamedTuple):
    samples: list[Sample]
    """Each has the id that its results get."""
    category: Any
    files: list[Path]


def _options(command: Callable[..., None]) -> Callable[..., None]:
    for option in (
        click.argument("source", metavar="IMAGE|FOLDER|ANNOTATIONS", type=PATH),
        click.option("--images", type=PATH, metavar="DIR", help="The annotations' images, if not in a usual place."),
        click.option("--method", type=click.Choice(list(METHODS)), help="Default: objectness, if the model has it."),
        click.option("--out", type=PATH, metavar="FILE", help="COCO results (.json), or all for training (.npz)."),
        click.option(
            "--draw", type=PATH, metavar="OUT.png|DIR", help=f"Draw the best {_DRAWN}; for many, in a folder."
        ),
        click.option("--overwrite", is_flag=True, help="Replace an earlier --out."),
        click.option("--threads", type=int, help="Default: the CPUs that this process may use."),
    )[::-1]:
        command = option(command)
    return command


@click.command()
@_options
@click.option("--top-k", type=click.IntRange(0, MAX_BOXES), default=100, show_default=True, help="Boxes an image.")
@model_options
def propose(top_k: int, **options: Any) -> None:
    """Find likely objects of any kind, best first.

    For one image it prints JSON with "boxes" (xyxy) and "scores". For many, or with --out, it gives COCO results.
    """
    _run(lambda refiner, image, method: refiner.propose(image, top_k, method), **options)


@click.command()
@_options
@model_options
def discover(**options: Any) -> None:
    """Find the one main object of each image.

    For one image it prints JSON with "boxes" (xyxy) and "scores". For many, or with --out, it gives COCO results.
    """
    _run(Refiner.discover, **options)


def _run(
    find: Callable[[Refiner, Any, str | None], Proposals],
    source: Path,
    images: Path | None,
    method: str | None,
    out: Path | None,
    draw: Path | None,
    overwrite: bool,
    threads: int | None,
    model: Path | None,
    backend: str,
    precision: str | None,
) -> None:
    one = not source.is_dir() and not is_annotations(source)
    samples, category, files = _open(source, images, one)
    names = short_names([sample.path for sample in samples])
    _check_outputs(out, draw, overwrite, one, [*files, *(sample.path for sample in samples)], source)
    refiner = Refiner(model, backend, threads if one or threads is not None else 1, precision=precision)
    method = refiner.find_method(method)

    def search(number: int) -> Proposals | InputError:
        try:
            image = samples[number].read_image()
        except InputError as error:
            if one:
                raise
            return error
        found = find(refiner, image, method)
        if draw is not None:
            picture = draw_ranked(image, found.boxes[:_DRAWN], found.scores[:_DRAWN])
            save_picture(picture, draw if one else draw / f"{names[number]}.jpg")
        return found

    results: dict[int, Proposals] = {}
    with closing(in_order(search, range(len(samples)), refiner.workers)) as stream:
        bar = tqdm(stream, total=len(samples), unit="image", leave=False, disable=one or None)
        for number, found in enumerate(bar):
            if isinstance(found, InputError):
                bar.clear()
                logger.warning("Skipped: %s", found)
            else:
                results[number] = found
    if not results:
        raise InputError(f"no image of {str(source)!r} could be read; check them, or name their folder with --images")

    if one and out is None:
        click.echo(json.dumps({"boxes": as_typed(results[0].boxes), "scores": as_typed(results[0].scores)}))
        return
    text = _coco_results(results, samples, names, category)
    if out is None:
        sys.stdout.buffer.writelines(text)
        return
    if out.suffix.lower() == ".npz":
        made_by = f"tightbox, {refiner.bundle.provenance.get('recipe', {}).get('name')}, method {method}"
        SavedProposals(made_by, {image_key(samples[at].path): found for at, found in results.items()}).save(out)
    else:
        write_atomically(out, text)
    click.echo(out)


def _open(source: Path, images: Path | None, one: bool) -> _Source:
    if not one and not source.is_dir():
        dataset = open_dataset(source, images)
        dataset.refuse_doubts()
        if dataset.format == "COCO":
            return _Source(dataset.samples, dataset.category, list(dataset.files))
        paths, files = [sample.path for sample in dataset.samples], list(dataset.files)
    else:
        paths, files = [source] if one else files_below(source, IMAGE_SUFFIXES), []
    if not paths:
        raise InputError(f"{str(source)!r} holds no image; they end in {', '.join(IMAGE_SUFFIXES)}")
    # COCO and VOC name a file by its id. Where that would give two images one id, their paths serve.
    ids = [int(path.stem) if path.stem.isdecimal() else path.stem for path in paths]
    counts = Counter(ids)
    unique = (key if counts[key] == 1 else name for key, name in zip(ids, short_names(paths), strict=True))
    return _Source([Sample.of(path, None, [], id=key) for path, key in zip(paths, unique, strict=True)], 1, files)


def _check_outputs(
    out: Path | None, draw: Path | None, overwrite: bool, one: bool, inputs: list[Path], source: Path
) -> None:
    if out is not None:
        if out.suffix.lower() not in (".json", ".npz"):
            raise InputError(f"--out {str(out)!r} must end in .json or .npz")
        if out.exists() and any(os.path.exists(each) and out.samefile(each) for each in inputs):
            raise InputError(f"--out {str(out)!r} is the input; choose another name, so that it is not lost")
        if out.exists() and not overwrite:
            raise InputError(f"--out {str(out)!r} exists; choose another name, or pass --overwrite to replace it")
    if draw is not None and one:
        check_picture_path(draw, source)
    elif draw is not None:
        folder, homes = draw.resolve(), {each.absolute().parent for each in inputs if not is_annotations(each)}
        inside = source.is_dir() and folder.is_relative_to(source.resolve())
        if inside or any(home.resolve().is_relative_to(folder) for home in homes):
            raise InputError(
                f"--draw {str(draw)!r} would mix pictures with the images; choose a folder apart from them"
            )


def _coco_results(
    results: dict[int, Proposals], samples: list[Sample], names: list[str], category: Any
) -> Iterator[bytes]:
    """In parts, as the text is many times the size of the arrays."""
    separator = b"\n"
    yield b"["
    for number, found in results.items():
        image = {"image_id": samples[number].id, "file_name": names[number], "category_id": category}
        for (x1, y1, x2, y2), score in zip(found.boxes.tolist(), as_typed(found.scores), strict=True):
            box = [round(each, 3) for each in (x1, y1, x2 - x1, y2 - y1)]
            yield separator + json.dumps({**image, "bbox": box, "score": score}).encode()
            separator = b",\n"
    yield b"\n]\n"
