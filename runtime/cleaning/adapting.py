"""The commands that adapt the model to a dataset that it cannot judge, and then clean that dataset again."""

from __future__ import annotations

import os
import re
import shlex
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import metadata
from importlib.util import find_spec
from itertools import count
from pathlib import Path
from typing import Any

from ..datasets.dataset import Dataset
from .worker import Task

_MINUTES = 5
_INSTALL = 'pip install "tightbox[{}]"'
_TRAINING_OPTIONS = ("--images", "--exif", "--class", "--exclude-class")
_PLACEHOLDERS = {"--images": "IMAGES", "--out": "OUT", "--report": "REPORT.html"}

Options = Mapping[str, Sequence[Any]]
"""A command's options, each with all of its values. A flag that is set has the value True."""


@dataclass(frozen=True)
class Adaptation:
    """How to adapt the model to one dataset."""

    note: str = ""
    """The words that introduce the commands, or that say why there are none."""
    commands: list[str] = field(default_factory=list)
    """For a POSIX shell, from the current folder."""
    anonymous: list[str] = field(default_factory=list)
    """The same with placeholders for the user's paths, for a report that may be passed on."""


def as_options(**arguments: object) -> Options:
    """Python arguments as the options of the same name. None leaves an option out, and a collection repeats it."""

    def values(value: object) -> Sequence[object]:
        if isinstance(value, Collection) and not isinstance(value, str):
            return sorted(map(str, value))
        return [] if value is None else [value]

    return {f"--{name.strip('_').replace('_', '-')}": values(value) for name, value in arguments.items()}


def plan_adaptation(
    dataset: Dataset, tasks: Sequence[Task], skipped: int, annotations: Path, options: Options
) -> Adaptation:
    """`options` are those of the `refine-dataset` command that could not judge the set. `skipped` counts its images."""
    splits = Counter(task.sample.split or "train" for task in tasks if len(task.rows))
    if not splits["train"]:
        return Adaptation(
            "Fine-tuning never learns from a val or test split, and these boxes are in no other. "
            "To learn from one, give 'tightbox train' that split's own file or folder."
        )
    if splits["train"] + splits["val"] < 2:
        return Adaptation("Fine-tuning needs more images than this: some to learn from, and some to check it on.")

    folder, outputs = _free_names(_work_folder(dataset), options)
    real = _commands(annotations, {**options, **outputs}, folder)
    placeholders = {option: [text] for option, text in _PLACEHOLDERS.items() if options[option]}
    anonymous = _commands(Path("ANNOTATIONS"), {**options, **placeholders}, Path("adapted"))
    # Exporting needs ONNX Runtime. Its two builds overwrite each other, so either will do.
    extras = ["train"] if find_spec("onnxruntime") else ["cpu", "train"]
    missing = ",".join(extra for extra in extras if not _has_extra(extra))
    first = "restore or remove the images that were skipped, as training refuses them. Then " if skipped else ""
    return Adaptation(
        f"To adapt the model to this set, {first}run these commands. Training ends by saying whether it helped.",
        [*([_INSTALL.format(missing)] if missing else []), *real],
        [_INSTALL.format("train"), *anonymous],
    )


def _commands(annotations: Path, options: Options, folder: Path) -> list[str]:
    run, bundle, shared = folder / "run", folder / "bundle", {each: options[each] for each in _TRAINING_OPTIONS}
    return [
        _command(
            ["train", "ubbr-finetune"], {"--data": [annotations], **shared, "--minutes": [_MINUTES], "--out": [run]}
        ),
        _command(["export", run], {"--out": [bundle]}),
        _command(["refine-dataset", annotations], {**options, "--model": [bundle]}),
    ]


def _command(words: list[object], options: Options) -> str:
    for option, values in options.items():
        for value in values:
            words += [option] if value is True else [option, value]
    return shlex.join(["tightbox", *(_path_text(each) if isinstance(each, Path) else str(each) for each in words)])


def _path_text(path: Path) -> str:
    """A path that starts with a dash would be read as an option."""
    return os.path.join(os.curdir, path) if str(path).startswith("-") else str(path)


def _work_folder(dataset: Dataset) -> Path:
    """The current folder, unless new files in it would become part of the dataset."""
    here = Path.cwd()
    around = [folder for folder in map(Path.resolve, dataset.folders) if here.is_relative_to(folder)]
    return min(around).parent if around else Path()


def _free_names(parent: Path, options: Options) -> tuple[Path, dict[str, list[Path]]]:
    """A new folder for the model, and new paths for the outputs, so that no command replaces anything."""
    for number in count(1):
        tag = "adapted" if number == 1 else f"adapted-{number}"
        outputs = {each: [_tagged(Path(path), tag) for path in options[each]] for each in ("--out", "--report")}
        if not any(map(os.path.lexists, [parent / tag, *outputs["--out"], *outputs["--report"]])):
            break
    return parent / tag, outputs


def _tagged(path: Path, tag: str) -> Path:
    path = path.resolve() if path.name in ("", "..") else path
    is_file = path.suffix.lower() in (".json", ".xml", ".html", ".htm")
    return path.with_stem(f"{path.stem}-{tag}") if is_file else path.with_name(f"{path.name}-{tag}")


def _has_extra(extra: str) -> bool:
    """Whether the packages of one of tightbox's extras are installed. None of them is imported."""
    try:
        wanted = [each for each in metadata.requires("tightbox") or () if f'extra == "{extra}"' in each]
        for requirement in wanted:
            metadata.distribution(re.split(r"[^\w.-]", requirement)[0])
    except metadata.PackageNotFoundError:
        return False
    return bool(wanted)
