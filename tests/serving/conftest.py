from contextlib import ExitStack

import pytest
from starlette.testclient import TestClient

from runtime.serving.app import create_app
from runtime.serving.label_studio.fetching import ImageFetcher
from runtime.serving.limits import Limits
from runtime.serving.workers import Models, Workers


@pytest.fixture(scope="session")
def jpeg(root):
    """The astronaut, 512 x 512."""
    return (root / "examples/data/images/astronaut.jpg").read_bytes()


@pytest.fixture
def start(refiner):
    """Starts the app in this process, and returns a client of it."""
    with ExitStack() as stack:

        def start(fetcher=None, defaults=None, detector=None, **limits):
            limits = Limits(**limits)
            workers = Workers(lambda _: Models(refiner, detector), limits, threads=1)
            app = create_app(workers, limits, fetcher or ImageFetcher(limits), defaults or {})
            return stack.enter_context(TestClient(app))

        yield start
