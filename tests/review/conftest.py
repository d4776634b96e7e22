"""A cleaned set to review. A stand-in for the model moves each side in by two pixels, so every box is known."""

import re
import subprocess
from contextlib import ExitStack, closing, contextmanager

import numpy as np
import pytest
from starlette.testclient import TestClient

from runtime import refine_dataset
from runtime.cleaning import job
from runtime.cleaning.worker import Finding, open_task, stamp_of
from runtime.errors import InputError
from runtime.review.app import create_app
from runtime.review.opening import open_moves
from runtime.review.session import Review


@pytest.fixture
def clean(refiner, sets, images, tmp_path, monkeypatch):
    """Quality rises with a box's place in the dataset, so the most doubtful come first there too."""

    def run(kind="COCO", step=2, out=None, **options):
        def examine(_refiner, plan, task):
            try:
                _, alignment, given = open_task(task, plan.orientation, refiner.bundle)
            except InputError as error:
                return Finding(task.number, "", str(error))
            quality = 0.3 + 0.02 * (2 * task.number + task.rows)
            tight = given[task.rows] + np.array([1, 1, -1, -1]) * step
            table = np.column_stack([tight, quality + 0.2, quality, np.zeros((len(tight), 2))])
            return Finding(task.number, stamp_of(task.sample.path), "", alignment.frame, table)

        monkeypatch.setattr(job, "examine", examine)
        out = out or tmp_path / "out" / ("tight.json" if kind == "COCO" else "tight")
        return refine_dataset(sets[kind], images, out, prior="loose", refiner=refiner, **options)

    return run


@pytest.fixture
def open_review():
    with ExitStack() as stack:

        def open_one(cleaned, out=None, overwrite=False, **source):
            return stack.enter_context(closing(Review(open_moves(cleaned, **source), out, overwrite)))

        yield open_one


@pytest.fixture
def review(clean, open_review):
    return open_review(clean().out)


@pytest.fixture
def client_of():
    return lambda review: TestClient(create_app(review), f"http://127.0.0.1/api/{review.id}")


@pytest.fixture
def serving(executable):
    """Runs the command, and provides its process and its address. At the end it is killed, with no chance to tidy."""

    @contextmanager
    def serve(out, *options, port=0):
        command = [executable, "review", out, "--port", str(port), *options]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            try:
                line = process.stderr.readline()
                assert "http://127.0.0.1:" in line, line
                yield process, re.search(r"http\S+", line)[0]
            finally:
                process.kill()

    return serve
