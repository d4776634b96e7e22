"""A pytest plugin that decides which tests are slow, gives them more time, and starts the longest files first.

A test is slow if it is marked `slow`, lies in one of SLOW_FOLDERS, or uses one of SLOW_FIXTURES.
`pytest --fast` leaves out the slow tests, and does not even import a file in which every test is slow.
"""

import ast
import sys
from importlib.machinery import ModuleSpec

import pytest

SLOW_FOLDERS = ("ubbr", "ts2c", "evaluation", "exporting")
SLOW_FIXTURES = {"tiny_run", "run_benchmark", "browser"}  # A fixture that uses one of these is slow too.
SLOW_TIMEOUT_SECONDS = 900  # The other tests get the `timeout` in pyproject.toml.

# A worker takes a whole file at a time. If a long file started last, the other workers would sit idle until it ended.
# `pytest --durations=40` shows what belongs here.
LONGEST_FILES = (
    "ubbr/test_fit.py",
    "project/test_benchmarks.py",
    "api/test_detector.py",
    "cleaning/test_adapting.py",
    "ts2c/test_fit.py",
    "project/test_install.py",
    "bundles/test_shipped.py",
    "backends/test_conformance.py",
    "exporting/test_export.py",
)


def pytest_addoption(parser):
    parser.addoption("--fast", action="store_true", help="Leave out the slow tests, and fail any that imports torch.")


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: trains, exports, builds an engine, needs a browser or Ray, or takes long")
    if config.getoption("fast"):
        sys.meta_path.insert(0, _RefuseTorch())


def pytest_ignore_collect(collection_path, config):
    if config.getoption("fast") and (_in_slow_folder(collection_path, config) or _is_slow_file(collection_path)):
        return True
    return None  # False would overrule pytest's own reasons to ignore a path.


@pytest.hookimpl(tryfirst=True)  # Before `-m slow` reads the marks.
def pytest_collection_modifyitems(config, items):
    for item in items:
        if _in_slow_folder(item.path, config) or SLOW_FIXTURES.intersection(item.fixturenames):
            item.add_marker(pytest.mark.slow)
        if _is_slow(item) and not item.get_closest_marker("timeout"):
            item.add_marker(pytest.mark.timeout(SLOW_TIMEOUT_SECONDS))
    if config.getoption("fast"):
        config.hook.pytest_deselected(items=[item for item in items if _is_slow(item)])
        items[:] = [item for item in items if not _is_slow(item)]

    # LONGEST_FILES, then the other files that have a slow test, then the rest. Each file keeps its own order.
    ranks = {item.path: len(LONGEST_FILES) for item in items if _is_slow(item)}
    ranks |= {config.rootpath / "tests" / name: rank for rank, name in enumerate(LONGEST_FILES)}
    items.sort(key=lambda item: ranks.get(item.path, len(LONGEST_FILES) + 1))


def _is_slow(item):
    return item.get_closest_marker("slow") is not None


def _in_slow_folder(path, config):
    return any(path.is_relative_to(config.rootpath / "tests" / folder) for folder in SLOW_FOLDERS)


def _is_slow_file(path):
    """Whether the file's `pytestmark` includes `slow`. It is parsed, as importing it could load torch."""
    if not path.match("test_*.py"):
        return False
    try:
        statements = ast.parse(path.read_bytes()).body
    except SyntaxError:
        return False  # pytest reports it, with the line.
    lines = (ast.unparse(each) for each in statements if isinstance(each, ast.Assign))
    return any(line.startswith("pytestmark = ") and "mark.slow" in line for line in lines)


class _RefuseTorch:
    """An import hook that fails the test which imports torch. Asking whether torch is installed is still allowed."""

    def find_spec(self, name, path=None, target=None):
        return ModuleSpec(name, self) if name == "torch" else None

    def create_module(self, spec):
        pytest.fail("a fast test must not import torch; mark the test, or its whole file, as slow")

    def exec_module(self, module):
        """Python requires this method, though `create_module` never lets it run."""
