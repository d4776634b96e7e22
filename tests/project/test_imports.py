"""The order of the layers, and what `runtime` may import."""

import ast
import graphlib
import os
import shutil
import subprocess
import sys
from importlib.util import resolve_name

import pytest

# Each list runs from the top layer down. A module may import from its own line and from the lines below it.
# An import counts wherever it stands: at the top of a file, in a function, or under TYPE_CHECKING.
PACKAGES = ["benchmarks", "export", "training", "runtime"]
LAYERS = {
    "runtime": [
        "cli",
        "__init__",  # It only re-exports, so nothing below may import from it.
        "review serving fiftyone_plugin packing",
        "cleaning web",
        "refiner detector session doctor drawing",
        "video",
        "pipeline",
        "backends",
        "gpu",
        "bundles",
        "datasets",
        "inputs",
        "priors results",
        "system",
        "errors geometry",
    ],
    "training": [
        "__init__ commands",
        "evaluation",
        "ubbr ts2c",  # These two may not import each other either.
        "recipes engine ops data",
    ],
}
MAX_TOP_LEVEL_FILES = 18
RUNTIME_DEPENDENCIES = {
    *("PIL", "click", "numpy", "tqdm", "yaml"),
    *("cuda", "onnx", "onnxruntime", "openvino", "pycuda", "ray"),
    *("fastapi", "fastapi_offline", "prometheus_client", "pydantic", "python_multipart", "starlette", "uvicorn"),
    *("fiftyone", "huggingface_hub"),
}


def import_statements(path):
    return [node for node in ast.walk(ast.parse(path.read_bytes())) if isinstance(node, ast.Import | ast.ImportFrom)]


def imported_names(statement, package):
    """Full dotted names: in the package `a`, `from .b import c` gives `a.b.c`."""
    if isinstance(statement, ast.Import):
        return [alias.name for alias in statement.names]
    source = resolve_name("." * statement.level + (statement.module or ""), package)
    return [f"{source}.{alias.name}" for alias in statement.names]


@pytest.fixture(scope="module")
def imports(root):
    """Maps each of our modules to those of ours that it imports. A package is named as in `runtime.__init__`."""
    paths = [path for package in PACKAGES for path in (root / package).rglob("*.py")]
    modules = {".".join(path.relative_to(root).with_suffix("").parts): path for path in paths}

    def module_of(name):
        if name.split(".")[0] == "harness":  # The benchmark scripts find it beside themselves.
            name = f"benchmarks.{name}"
        parent = name.rpartition(".")[0]
        return next(
            (each for each in (name, f"{name}.__init__", parent, f"{parent}.__init__") if each in modules), None
        )

    graph = {}
    for module, path in modules.items():
        package = module.rpartition(".")[0]
        names = [name for statement in import_statements(path) for name in imported_names(statement, package)]
        graph[module] = set(map(module_of, names)) - {None}
    assert "runtime.refiner" in graph["runtime.__init__"]
    assert "runtime.__init__" in graph["benchmarks.latency"]
    return graph


def imports_between(imports, upper, lower):
    """Each import that a module under the name `upper` makes of a module under the name `lower`."""
    return [
        f"{module} imports {imported}"
        for module in imports
        if f"{module}.".startswith(f"{upper}.")
        for imported in imports[module]
        if f"{imported}.".startswith(f"{lower}.")
    ]


def upward_imports(imports, lines):
    """The imports that break the order of `lines`, each of which is a list of dotted names."""
    found, above = [], []
    for line in lines:
        found += [each for name in line for higher in above for each in imports_between(imports, name, higher)]
        above += line
    return found


def test_no_package_imports_one_above_it(imports):
    assert upward_imports(imports, [[package] for package in PACKAGES]) == []


@pytest.mark.parametrize("package", LAYERS)
def test_no_layer_imports_one_above_it(imports, package):
    lines = [[f"{package}.{name}" for name in line.split()] for line in LAYERS[package]]
    assert upward_imports(imports, lines) == []


@pytest.mark.parametrize("package", LAYERS)
def test_the_table_names_every_file_and_folder(imports, package):
    present = {module.split(".")[1] for module in imports if module.startswith(f"{package}.")}
    assert present == set(" ".join(LAYERS[package]).split())


def test_the_two_models_do_not_import_each_other(imports):
    assert imports_between(imports, "training.ubbr", "training.ts2c") == []
    assert imports_between(imports, "training.ts2c", "training.ubbr") == []


def test_no_imports_form_a_circle(imports):
    try:
        graphlib.TopologicalSorter(imports).prepare()
    except graphlib.CycleError as error:
        pytest.fail(" imports ".join(reversed(error.args[1])))


def test_few_files_lie_at_the_top(root):
    files = [path for package in LAYERS for path in (root / package).iterdir() if path.is_file()]
    assert len(files) <= MAX_TOP_LEVEL_FILES


def test_runtime_imports_itself_relatively_and_nothing_heavy(root):
    statements = [each for path in (root / "runtime").rglob("*.py") for each in import_statements(path)]
    absolute = [each for each in statements if isinstance(each, ast.Import) or each.level == 0]
    libraries = {name.split(".")[0] for each in absolute for name in imported_names(each, "runtime")}
    assert "numpy" in libraries
    assert libraries - sys.stdlib_module_names <= RUNTIME_DEPENDENCIES


def test_a_refiner_needs_only_numpy_pillow_and_a_backend(root):
    program = """
import sys
sys.modules.update(dict.fromkeys(["click", "yaml", "tqdm", "sqlite3"]))  # Importing any of them now fails.
import numpy
from runtime import Refiner
image = numpy.zeros((90, 90), "uint8")
image[20:60, 20:60] = 255
assert Refiner(threads=1).refine(image, [[12, 12, 70, 70]]).changed[0]
layers = {name.split(".")[1] for name in sys.modules if name.startswith("runtime.")}
assert not layers & {"cli", "cleaning", "datasets"}, layers
"""
    done = subprocess.run([sys.executable, "-c", program], cwd=root, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_a_vendored_runtime_works_without_torch_and_leaves_no_trace(root, tmp_path):
    shutil.copytree(root / "runtime", tmp_path / "app/vendored")
    (tmp_path / "home").mkdir()
    program = """
import sys, numpy
from app.vendored import Refiner
assert "onnxruntime" not in sys.modules
assert Refiner().refine(numpy.zeros((90, 90), "uint8"), [[9, 9, 60, 60]], iterations=1).changed[0]
assert not {"torch", "onnx", "cuda", "ray", "supervision", "runtime", "training", "export"} & set(sys.modules)
"""
    # ONNX Runtime's telemetry, if it were left on, would store a device id under HOME.
    environment = {"HOME": str(tmp_path / "home"), "PATH": os.environ["PATH"]}
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, env=environment, capture_output=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")
    assert not list((tmp_path / "home").iterdir())
