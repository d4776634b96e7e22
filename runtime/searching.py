"""What `propose`, `discover` and `detect` share: one image, a folder or a dataset in, and results out."""

from __future__ import annotations

import json
import logging
import os
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any, TypeVar

import click
from PIL import Image
from tqdm import tqdm

from .commands import PATH, as_typed, check_picture_path, save_picture
from .datasets import Sample
from .datasets.files import IMAGE_SUFFIXES, files_below, short_names
from .datasets.reading import is_annotations, open_dataset
from .errors import InputError
from .results import Detections, Proposals
from .streaming import in_order
from .writing import write_atomically

logger = logging.getLogger("tightbox")
_Found = TypeVar("_Found")


def search_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in (
        click.argument("source", metavar="IMAGE|FOLDER|ANNOTATIONS", type=PATH),
        click.option("--images", type=PATH, metavar="DIR", help="The annotations' images, if not in a usual place."),
        click.option("--draw", type=PATH, metavar="OUT.png|DIR", help="Draw the best boxes; for many, in a folder."),
        click.option("--overwrite", is_flag=True, help="Replace an earlier --out."),
        click.option("--threads", type=int, help="Default: the CPUs that this process may use."),
    )[::-1]:
        command = option(command)
    return command


class Search:
    """The images of one command, each with the id that its results get, and where those results go."""

    def __init__(
        self, source: Path, images: Path | None, out: Path | None, draw: Path | None, overwrite: bool, *suffixes: str
    ) -> None:
        self.source, self.out, self.draw = source, out, draw
        self.one = not source.is_dir() and not is_annotations(source)
        self.category: Any = 1
        self.classes: Mapping[str, Any] = {}
        self.samples, files = self._open(images)
        self.names = short_names([sample.path for sample in self.samples])
        if out is not None and out.suffix.lower() not in suffixes:
            raise InputError(f"--out {str(out)!r} must end in {' or '.join(suffixes)}")
        self._check_outputs(overwrite, [*files, *(sample.path for sample in self.samples)])

    def threads(self, asked: int | None) -> int | None:
        """Many images go through side by side, with a thread each."""
        return asked if self.one or asked is not None else 1

    def run(
        self, find: Callable[[Image.Image], _Found], draw: Callable[[Image.Image, _Found], Image.Image], workers: int
    ) -> dict[int, _Found]:
        """By each sample's number. Of many images, one that cannot be read is named and skipped."""

        def search(number: int) -> _Found | InputError:
            try:
                image = self.samples[number].read_image()
            except InputError as error:
                if self.one:
                    raise
                return error
            found = find(image)
            if self.draw is not None:
                save_picture(draw(image, found), self.draw if self.one else self.draw / f"{self.names[number]}.jpg")
            return found

        results = {}
        with closing(in_order(search, range(len(self.samples)), workers)) as stream:
            bar = tqdm(stream, total=len(self.samples), unit="image", leave=False, disable=self.one or None)
            for number, found in enumerate(bar):
                if isinstance(found, InputError):
                    bar.clear()
                    logger.warning("Skipped: %s", found)
                else:
                    results[number] = found
        if not results:
            raise InputError(
                f"no image of {str(self.source)!r} could be read; check them, or name their folder with --images"
            )
        return results

    def report(self, results: Mapping[int, Proposals | Detections], ids: Mapping[str, Any] | None = None) -> None:
        """Plain JSON for one image, and otherwise COCO results. `ids` are those of detections' classes."""
        if self.one and self.out is None:
            fields = {"boxes": as_typed(results[0].boxes), "scores": as_typed(results[0].scores)}
            click.echo(
                json.dumps(fields | ({"labels": results[0].labels} if isinstance(results[0], Detections) else {}))
            )
        elif self.out is None:
            sys.stdout.buffer.writelines(self._coco_results(results, ids or {}))
        else:
            write_atomically(self.out, self._coco_results(results, ids or {}))
            click.echo(self.out)

    def _open(self, images: Path | None) -> tuple[list[Sample], list[Path]]:
        source = self.source
        if not self.one and not source.is_dir():
            dataset = open_dataset(source, images)
            dataset.refuse_doubts()
            if dataset.format == "COCO":
                self.category, self.classes = dataset.category, dataset.classes
                return dataset.samples, list(dataset.files)
            paths, files = [sample.path for sample in dataset.samples], list(dataset.files)
        else:
            paths, files = [source] if self.one else files_below(source, IMAGE_SUFFIXES), []
        if not paths:
            raise InputError(f"{str(source)!r} holds no image; they end in {', '.join(IMAGE_SUFFIXES)}")
        # COCO and VOC name a file by its id. Where that would give two images one id, their paths serve.
        ids = [int(path.stem) if path.stem.isdecimal() else path.stem for path in paths]
        counts = Counter(ids)
        unique = (key if counts[key] == 1 else name for key, name in zip(ids, short_names(paths), strict=True))
        return [Sample.of(path, None, [], id=key) for path, key in zip(paths, unique, strict=True)], files

    def _check_outputs(self, overwrite: bool, inputs: list[Path]) -> None:
        out, draw, source = self.out, self.draw, self.source
        if out is not None and out.exists():
            if any(os.path.exists(each) and out.samefile(each) for each in inputs):
                raise InputError(f"--out {str(out)!r} is the input; choose another name, so that it is not lost")
            if not overwrite:
                raise InputError(f"--out {str(out)!r} exists; choose another name, or pass --overwrite to replace it")
        if draw is not None and self.one:
            check_picture_path(draw, source)
        elif draw is not None:
            folder, homes = draw.resolve(), {each.absolute().parent for each in inputs if not is_annotations(each)}
            inside = source.is_dir() and folder.is_relative_to(source.resolve())
            if inside or any(home.resolve().is_relative_to(folder) for home in homes):
                raise InputError(
                    f"--draw {str(draw)!r} would mix pictures with the images; choose a folder apart from them"
                )

    def _coco_results(self, results: Mapping[int, Proposals | Detections], ids: Mapping[str, Any]) -> Iterator[bytes]:
        """In parts, as the text is many times the size of the arrays."""
        separator = b"\n"
        yield b"["
        for number, found in results.items():
            image = {"image_id": self.samples[number].id, "file_name": self.names[number]}
            classes: Iterable[dict[str, Any]] = [{"category_id": self.category}] * len(found.boxes)
            if isinstance(found, Detections):
                classes = ({"category_id": ids[label], "label": label} for label in found.labels)
            for (x1, y1, x2, y2), score, named in zip(
                found.boxes.tolist(), as_typed(found.scores), classes, strict=True
            ):
                box = [round(each, 3) for each in (x1, y1, x2 - x1, y2 - y1)]
                yield separator + json.dumps({**image, **named, "bbox": box, "score": score}).encode()
                separator = b",\n"
        yield b"\n]\n"
