"""What makes a file a benchmark script: its command, and the options that several scripts share."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import click

from runtime import TightboxError
from runtime.cli.options import PATH
from runtime.errors import require_extra
from runtime.system.cpus import usable_cpus
from training.data.jitter import read_crowd_errors

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


def command(help_text: str) -> Callable[[Callable[..., Any]], click.Command]:
    settings = {"show_default": True, "help_option_names": ["-h", "--help"], "max_content_width": 100}
    return click.command(help=help_text, context_settings=settings)


@contextmanager
def exit_without_extra(extra: str) -> Iterator[None]:
    """`require_extra` for the imports at the top of a file, where nothing else would turn its error into one line."""
    try:
        with require_extra(extra):
            yield
    except TightboxError as error:
        sys.exit(f"Error: {error}")


model_option = click.option("--model", type=PATH, help="A bundle's folder. Default: the shipped refiner.")
checkpoint_option = click.option(
    "--checkpoint",
    help="The PyTorch weights that --model was exported from: a training run's folder, a file, or the name of shipped "
    "weights. Default: ubbr-fast for a refiner, and ts2c-voc07 for a detector.",
)
against_option = click.option(
    "--against",
    metavar="REVISION|DIR",
    default="813fd18",
    help="The earlier release: a git revision of this clone, or a folder with its source. The default is 0.3.0.",
)
images_option = click.option("--images", type=PATH, help="The image folder. Default: look beside the annotations.")
runs_option = click.option("--runs", type=PATH, default="runs", help="Each training run gets a folder inside this one.")
threads_option = click.option(
    "--threads",
    type=click.IntRange(1),
    default=usable_cpus,
    show_default="all usable CPUs",
    help="CPU threads for each model that is timed.",
)
crowd_errors_option = click.option(
    "--crowd-errors",
    type=PATH,
    callback=lambda _context, _option, path: path and read_crowd_errors(path),
    help="A CSV that pairs crowd workers' boxes with experts', in the columns crowd_x1 to crowd_y2 and expert_x1 to "
    "expert_y2. It adds the 'crowd' kind of input box, which has these errors.",
)


def skip_option(of: str = "the dataset") -> Decorator:
    help_text = f"Leave out this many images at the start of {of}, such as those that were used for tuning."
    return click.option("--skip", type=click.IntRange(0), default=0, help=help_text)


def limit_option(of: str = "the dataset", default: int | None = None) -> Decorator:
    return click.option(
        "--limit", type=click.IntRange(1), default=default, help=f"Use at most this many images of {of}."
    )


def precision_option(default: str, used_for: str) -> Decorator:
    help_text = f"The floating-point precision of {used_for}, such as 32-true or bf16-mixed, as in 'tightbox train'."
    return click.option("--precision", default=default, help=help_text)


def out_option(files: str) -> Decorator:
    return click.option("--out", type=PATH, default="out", help=f"The folder in which to write {files}.")
