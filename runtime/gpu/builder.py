"""The TensorRT engine builder. It runs in a subprocess, because TensorRT aborts the process on some errors."""

from __future__ import annotations

import json
import re
import sys
from pathlib import Path
from typing import Any

import onnx
from tqdm import tqdm

from ..bundles.manifest import AnyBundle, read_any_bundle
from ..errors import BackendError, TightboxError
from .driver import open_cuda
from .onnx_passes import for_engine
from .plugin import NAME, register_plugin
from .profiles import Profile, profiles
from .tensorrt_api import Log, first_problem, import_tensorrt, is_rtx, logger_of

# After a logged problem with one of these words, TensorRT still returns an engine, but one that cannot run.
_FATAL_WORDS = ("exception", "plugin", "profile")
_MEMORY_NOTES = {"scratch": r"Total Activation Memory: (\d+)", "weights": r"Total Weights Memory: (\d+)"}


def main() -> None:
    """Run the JSON job that `Engines.build` passes as the one argument. It writes the engines, or else error.txt."""
    job = json.loads(sys.argv[1])
    out = Path(job["out"])
    try:
        trt, bundle = import_tensorrt(job["rtx"]), read_any_bundle(job["bundle"])
        if job["rtx"]:
            _build_all(trt, bundle, job, out)
        else:  # Full TensorRT times the kernels on the GPU while it builds, including the plugin's.
            with open_cuda(job["device"]).current():
                _build_all(trt, bundle, job, out)
    except TightboxError as error:
        (out / "error.txt").write_text(str(error), encoding="utf-8")
        sys.exit(1)


def _build_all(trt: Any, bundle: AnyBundle, job: dict[str, Any], out: Path) -> None:
    timings = Path(job["timings"]).read_bytes() if Path(job["timings"]).is_file() else b""
    shapes, device_bytes = profiles(bundle), {}
    for name in tqdm(bundle.graphs, "Building engines", disable=None if job["progress"] else True, leave=False):
        model = for_engine(bundle.read_graph(name), job["precision"], job["plugin"])
        with logger_of(trt).listening(all_threads=True) as log:
            engine, timings = build_engine(trt, log, name, model, shapes[name], job["sm"], timings)
        (out / name).write_bytes(engine)
        device_bytes[name] = _device_bytes(log)
    (out / "timings").write_bytes(timings)
    (out / "device_bytes.json").write_text(json.dumps(device_bytes), encoding="utf-8")


def _device_bytes(log: Log) -> dict[str, int | None]:
    """The memory that the builder says an engine needs, for its most demanding profile."""
    notes = "\n".join(log.notes)
    return {kind: max(map(int, re.findall(pattern, notes)), default=None) for kind, pattern in _MEMORY_NOTES.items()}


def fatal_problems(log: Log) -> list[str]:
    return [each for each in log.problems if any(word in each.lower() for word in _FATAL_WORDS)]


def build_engine(
    trt: Any, log: Log, name: str, model: onnx.ModelProto, shapes: list[Profile], sm: int, timings: bytes
) -> tuple[bytes, bytes]:
    """The serialised engine of one graph, and the updated timing cache."""

    def failure(step: str, causes: list[str]) -> BackendError:
        cause = first_problem(causes)
        return BackendError(
            f"TensorRT cannot {step} the {name} graph ({cause}); try another version, or another backend"
        )

    builder = trt.Builder(logger_of(trt))
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, logger_of(trt))
    log.problems.clear()  # With no GPU, creating the builder logs problems that do not matter.
    plugin_nodes = sum(node.op_type == NAME for node in model.graph.node)
    if plugin_nodes:
        register_plugin(trt).created = 0
    if not parser.parse(model.SerializeToString()):
        raise failure("parse", [" ".join(parser.get_error(n).desc().split()) for n in range(parser.num_errors)])
    # Without the plugin, the parser quietly expands the node's definition into the stock RoI-Align.
    if plugin_nodes and register_plugin(trt).created != plugin_nodes:
        raise failure("use our RoI-Align plugin in", log.problems)

    config = _configure(trt, builder, sm, timings)
    for ranges in shapes:
        profile = builder.create_optimization_profile()
        for tensor, shape_range in ranges.items():
            profile.set_shape(tensor, *shape_range)
        if config.add_optimization_profile(profile) < 0:
            raise failure("accept the input shapes of", log.problems)
    engine = builder.build_serialized_network(network, config)
    if engine is None or fatal_problems(log):
        raise failure("build", log.problems if engine is None else fatal_problems(log))
    return bytes(engine), b"" if is_rtx(trt) else bytes(config.get_timing_cache().serialize())


def _configure(trt: Any, builder: Any, sm: int, timings: bytes) -> Any:
    config = builder.create_builder_config()
    config.clear_flag(trt.BuilderFlag.TF32)  # Users who choose fp32 expect the CPU's results.
    if not is_rtx(trt):
        # Start with an empty timing cache if the stored one is damaged (None) or from another device (refused).
        for stored in (timings, b""):
            if (cache := config.create_timing_cache(stored)) is not None and config.set_timing_cache(cache, False):
                break
        return config
    # TensorRT-RTX times nothing while it builds: it compiles on the GPU that loads the engine.
    targets = trt.ComputeCapability.__members__
    if f"SM{sm}" not in targets:
        known = ", ".join(name[2:] for name in targets if name.startswith("SM"))
        raise BackendError(
            f"TensorRT-RTX builds for compute capabilities {known}, not {sm}; "
            'for others, run: pip install "tightbox[tensorrt]"'
        )
    config.set_flag(trt.BuilderFlag.REQUIRE_USER_ALLOCATION)  # CUDA graphs need it.
    config.num_compute_capabilities = 1
    if not config.set_compute_capability(targets[f"SM{sm}"], 0):
        raise BackendError(f"TensorRT-RTX refuses compute capability {sm}; try another version")
    return config
