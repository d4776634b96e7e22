"""TensorRT engines on disk. Each is a plain file with JSON metadata beside it, and is rebuilt when it is stale."""

from __future__ import annotations

import hashlib
import json
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ..bundles.graphs import PRECISIONS
from ..bundles.manifest import AnyBundle, Bundle, DetectorBundle, read_any_bundle
from ..errors import BackendError, InputError, one_line
from ..system.atomic_write import write_atomically
from ..system.cache import cache_folder
from ..system.replacing import check_unnamed_file, folder_path
from .driver import Cuda, open_cuda
from .tensorrt_api import import_tensorrt, is_rtx, lacks_fp32, version_of

# Increase it when the ONNX passes, the input shapes or the plugin's fields change, so that old engines are rebuilt.
_BUILD_VERSION = 3


class UnusableEngines(Exception):
    """The engines must be built again, for the reason in the message. It never reaches the user as an exception."""


@dataclass(frozen=True)
class Engines:
    """The engines of one bundle, for one TensorRT, GPU and precision."""

    bundle: AnyBundle
    trt: Any
    precision: str
    gpu: Cuda | int
    """A GPU in this machine, or a compute capability, such as 89, to build for without a GPU."""
    out: Path | None = None
    """The user's folder for the engines. None is the cache."""
    plugin: bool = True
    """Whether RoI-Align is our plugin. Otherwise it is GridSample."""

    def __post_init__(self) -> None:
        if self.precision not in PRECISIONS:
            raise InputError(f"precision must be one of {', '.join(PRECISIONS)}, not {self.precision!r}")
        if self.precision == "fp32" and lacks_fp32(self.trt, self.sm):
            raise BackendError(
                "TensorRT-RTX has no fp32 for GPUs of compute capability 7.5; "
                'use fp16, or run: pip install "tightbox[tensorrt]"'
            )

    @property
    def sm(self) -> int:
        return self.gpu if isinstance(self.gpu, int) else self.gpu.sm

    @property
    def identity(self) -> dict[str, Any]:
        """Everything that an engine depends on. A TensorRT-RTX engine runs on any GPU of its compute capability."""
        closeup = self.bundle.closeup if isinstance(self.bundle, Bundle) else None
        return {
            "model": {name: checksum for name, (_, checksum) in self.bundle.graphs.items()},
            "preprocessing": [*vars(self.bundle.resizing).values(), closeup and closeup.size],
            "tensorrt": version_of(self.trt),
            "gpu": f"sm_{self.sm}" if is_rtx(self.trt) or isinstance(self.gpu, int) else self.gpu.name,
            "system": sys.platform,
            "precision": self.precision,
            "RoI-Align": "plugin" if self.plugin else "GridSample",
            "recipe": _BUILD_VERSION,
        }

    @property
    def folder(self) -> Path:
        return self.out or cache_folder("engines") / _digest(self.identity)

    def path(self, graph: str) -> Path:
        return self.folder / f"{graph}{'' if self.plugin else '.gridsample'}.{self.precision}.engine"

    @property
    def runtime_cache_path(self) -> Path:
        """Where TensorRT-RTX's compiled kernels go. Unlike its engines, they fit only one model of GPU."""
        return self.folder / f"kernels-{_digest([self.identity, getattr(self.gpu, 'name', None)])}.cache"

    def read(self) -> dict[str, bytes]:
        """Each graph's serialised engine. Raises `UnusableEngines` if any is missing, stale or damaged."""
        return {graph: self._read_engine(self.path(graph)) for graph in self.bundle.graphs}

    def _read_engine(self, path: Path) -> bytes:
        try:
            metadata = json.loads(_metadata_path(path).read_bytes())
            engine = path.read_bytes()
            differing = [key for key, value in self.identity.items() if metadata.get(key) != value]
        except FileNotFoundError as error:
            raise UnusableEngines("there are none yet") from error
        except (AttributeError, OSError, ValueError) as error:
            raise UnusableEngines(f"{path.name} or its metadata cannot be read: {one_line(error)}") from error
        if differing:
            raise UnusableEngines(f"they were built for another {differing[0]}")
        if metadata.get("sha256") != hashlib.sha256(engine).hexdigest():
            raise UnusableEngines(f"{path.name} fails its checksum")
        return engine

    def build(self, progress: bool = False) -> dict[str, bytes]:
        """Build, store and return each graph's engine.

        Two processes may build at once: each file is replaced atomically, and a checksum ties it to its metadata.
        """
        if not find_spec("onnx"):
            raise BackendError('building engines needs onnx, which is missing; run: pip install "tightbox[tensorrt]"')
        self._check_folder()
        timings = cache_folder("timings") / _digest([self.identity["tensorrt"], self.identity["gpu"]])
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(prefix=".building-", dir=self.folder) as scratch:
                self._run_builder(Path(scratch).absolute(), timings, progress)
                engines = {graph: Path(scratch, graph).read_bytes() for graph in self.bundle.graphs}
                device_bytes = json.loads(Path(scratch, "device_bytes.json").read_bytes())
                if measured := Path(scratch, "timings").read_bytes():
                    write_atomically(timings, measured)
            self._check_folder()  # Again, since minutes may have passed.
            for graph, engine in engines.items():
                checksum = hashlib.sha256(engine).hexdigest()
                metadata = {**self.identity, "device_bytes": device_bytes[graph], "sha256": checksum}
                write_atomically(_metadata_path(self.path(graph)), json.dumps(metadata, indent=2).encode())
                write_atomically(self.path(graph), engine)  # Second, so that no engine is left without its metadata.
        except OSError as error:
            raise BackendError(
                f"cannot write engines to {str(self.folder)!r} ({one_line(error)}); "
                "choose another folder, or point TIGHTBOX_CACHE at one that can be written"
            ) from error
        return engines

    def _check_folder(self) -> None:
        """In the user's folder, refuse to replace a file unless our metadata shows that we wrote it."""
        if self.out is None:
            return
        for graph in self.bundle.graphs:
            for path in (self.path(graph), _metadata_path(self.path(graph))):
                check_unnamed_file(path, "folder for the engines", _has_metadata)

    def _run_builder(self, scratch: Path, timings: Path, progress: bool) -> None:
        job = {
            "bundle": str(self.bundle.folder),
            "rtx": is_rtx(self.trt),
            "precision": self.precision,
            "plugin": self.plugin,
            "sm": self.sm,
            "device": 0 if isinstance(self.gpu, int) else self.gpu.device,
            "out": str(scratch),
            "timings": str(timings),
            "progress": progress,
        }
        environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
        if is_rtx(self.trt):
            _link_rtx_library(scratch, environment)
        command = [sys.executable, "-P", "-c", f"from {__package__}.builder import main; main()", json.dumps(job)]
        stderr = None if progress and sys.stderr.isatty() else subprocess.PIPE  # The progress bar needs the terminal.
        done = subprocess.run(command, env=environment, stdout=subprocess.PIPE, stderr=stderr, errors="replace")
        if (scratch / "error.txt").exists():
            raise BackendError((scratch / "error.txt").read_text(encoding="utf-8"))
        if done.returncode:
            last_line = (done.stderr or "").strip().rpartition("\n")[2]
            raise BackendError(
                f"TensorRT's builder died with status {done.returncode} ({last_line:.300}); try another version"
            )


def _metadata_path(engine: Path) -> Path:
    return engine.with_suffix(".json")


def _has_metadata(path: Path) -> bool:
    try:
        return {"model", "tensorrt", "recipe", "sha256"} <= json.loads(_metadata_path(path).read_bytes()).keys()
    except (AttributeError, OSError, RecursionError, ValueError):
        return False


def _link_rtx_library(folder: Path, environment: dict[str, str]) -> None:
    """Put a link named libtensorrt_rtx.so on the builder's library path.

    TensorRT-RTX's parser opens that name at a plugin node, and aborts without it. The wheel has only a versioned name.
    """
    spec = find_spec("tensorrt_rtx_libs")
    if spec is None or spec.origin is None:
        return
    if library := next(Path(spec.origin).parent.glob("libtensorrt_rtx.so.*"), None):
        (folder / "libtensorrt_rtx.so").symlink_to(library)
        search_path = [str(folder), environment.get("LD_LIBRARY_PATH")]
        environment["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, search_path))


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:20]


def build_engines(
    model: str | os.PathLike[str] | None = None,
    precision: str = "fp16",
    sm: int | None = None,
    out: str | os.PathLike[str] | None = None,
    device: int = 0,
    progress: bool = False,
    plugin: bool = True,
) -> list[Path]:
    """Build a bundle's TensorRT engines, and return their paths.

    Args:
        model: A bundle folder. None is the shipped one. For a detector, it also builds the shipped refiner.
        precision: "fp16" or "fp32". Boxes are fp32 in both.
        sm: Build for this compute capability, such as 89, with no GPU. It needs TensorRT-RTX.
        out: A folder to pass to `Refiner` as `engines`. None is the cache, where `Refiner` looks by default.
        device: The GPU to build for, if there is no `sm`.
        progress: Show a progress bar on stderr, if it is a terminal.
        plugin: False builds the engines of the backend "tensorrt-gridsample", which do without our RoI-Align plugin.
    """
    folder = None if out is None else folder_path(out, "--out")
    bundle = read_any_bundle(model)
    try:
        gpu = open_cuda(device) if sm is None else int(sm)
    except BackendError as error:
        raise BackendError(f"{error}; or build with no GPU by naming its compute capability, as in --sm 89") from error
    trt = import_tensorrt(rtx_only=sm is not None)  # After the driver has been checked.
    paths: list[Path] = []
    bundles = [bundle, read_any_bundle()] if isinstance(bundle, DetectorBundle) else [bundle]
    for each in bundles:
        engines = Engines(each, trt, precision, gpu, folder, plugin)
        paths += map(engines.path, engines.build(progress))
    return paths
