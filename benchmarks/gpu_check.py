"""Check tightbox's GPU code on this machine's GPU, and time the RoI-Align plugin beside GridSample.

It tests our kernels, and each GPU backend that is installed: with changing shapes, with 64 threads, and through its
destruction. It also runs the file of `tightbox pack`. It writes one file that you can send to us, and its exit status
is 1 if anything failed.

It needs PyTorch, cuda-bindings, onnx, ONNX Runtime and a GPU backend, and no network or data.

Example:
  python benchmarks/gpu_check.py out/gpu-check.json
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterator
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from harness.reporting import format_cell, print_table, save_json

from runtime.backends import BACKENDS
from runtime.doctor import examine

MAX_PART_SECONDS = 3600  # Full TensorRT may take minutes to build each engine.
Result = dict[str, Any]
"""A check's figures, and "passed": True, False, or None if it could not apply here. Then there is also a "cause"."""


class Part(NamedTuple):
    """Checks that run in a process of their own, so that a crash is recorded and the other parts go on."""

    module: str
    """Its `checks(*arguments)` yields the name of each check, and a function that returns the `Result`."""
    arguments: tuple[str, ...] = ()
    cuda_graphs: bool = False


def parts() -> dict[str, Part]:
    """Everything that is checked. To check more, write a module with a `checks` function, and list it here."""
    found = {"machine": Part("gpu_check"), "kernels": Part("harness.gpu_kernels")}
    for name, backend in BACKENDS.items():
        if backend.device_type == "cuda" and backend.is_available():
            found |= {f"{name} {each}": Part("harness.gpu_backends", (name, each)) for each in backend.precisions}
    if "tensorrt fp16" in found:
        found["tensorrt fp16, CUDA graphs"] = found["tensorrt fp16"]._replace(cuda_graphs=True)
    for name in ("tensorrt fp16", "tensorrt fp32", "onnxruntime-cuda fp32"):
        if name in found:
            found[f"packed file, {name}"] = found[name]._replace(module="harness.gpu_packed")
    return found


def checks() -> Iterator[tuple[str, Callable[[], Result]]]:
    """The part "machine": the report of `tightbox doctor`, and which GPU backends there are to check."""
    yield "doctor", lambda: {"passed": not (report := examine())["clashes"], "report": report}
    available = {name: each.is_available() for name, each in BACKENDS.items() if each.device_type == "cuda"}
    if not any(available.values()):
        yield "GPU backends", lambda: {"passed": False, "cause": "none is installed, or there is no GPU"}
        return
    for name in (name for name, is_available in available.items() if not is_available):
        yield name, lambda: {"passed": None, "cause": "it is not installed"}


def run_checks(part: Part, log: Path) -> None:
    """In the part's process. Each result is written at once, in case the next check crashes."""
    for name, check in import_module(part.module).checks(*part.arguments):
        try:
            result = check()
        except Exception as error:
            result = {"passed": False, "cause": repr(error), "traceback": traceback.format_exc()}
        with log.open("a", encoding="utf-8") as file:
            print(json.dumps([name, result]), file=file)


def run_part(part: Part) -> dict[str, Result]:
    """Its results, and as the last of them whether its process ended cleanly."""
    environment = {**os.environ, "TIGHTBOX_CUDA_GRAPHS": str(int(part.cuda_graphs))}
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "results")
        log.touch()
        command = [sys.executable, "-X", "faulthandler", __file__, str(log), "--part", json.dumps(part)]
        try:
            done = subprocess.run(
                command, env=environment, capture_output=True, errors="replace", timeout=MAX_PART_SECONDS
            )
            ending = {"passed": done.returncode == 0, "stderr": done.stderr[-8000:]}
            if done.returncode:
                ending["cause"] = f"status {done.returncode}: {''.join(done.stderr.splitlines()[-1:])}"
        except subprocess.TimeoutExpired:
            ending = {"passed": False, "cause": f"it hung for {MAX_PART_SECONDS} seconds"}
        results = dict(map(json.loads, log.read_text(encoding="utf-8").splitlines()))
    return results | {"runs to a clean exit": ending}


def print_results(results: dict[str, dict[str, Result]]) -> None:
    times = {name: part["speed"]["ms"] for name, part in results.items() if "ms" in part.get("speed", {})}
    if times:
        steps = dict.fromkeys(step for each in times.values() for step in each)
        rows = ([step, *(format_cell(each.get(step), ".2f") for each in times.values())] for step in steps)
        print_table("Milliseconds. Our plugin or GridSample runs in the head and the crop", ["step", *times], rows)
    words = {True: "passed", False: "FAILED", None: "not run"}
    rows = (
        [part_name, name, words[result["passed"]], _details(result)]
        for part_name, part in results.items()
        for name, result in part.items()
    )
    print_table("Checks", ["part", "check", "result", "details"], rows)


def _details(result: Result) -> str:
    figures = ", ".join(f"{name} {value:.3g}" for name, value in result.items() if isinstance(value, float))
    return f"{result.get('cause', figures):.120}"


def main(out: Path) -> int:
    results: dict[str, dict[str, Result]] = {}
    for name, part in parts().items():
        print(f"Checking: {name}", file=sys.stderr)
        results[name] = run_part(part)
        save_json(out, {"finished": False, "parts": results})
    failures = sum(result["passed"] is False for part in results.values() for result in part.values())
    save_json(out, {"finished": True, "failures": failures, "parts": results})
    print_results(results)
    print(f"\nFailures: {failures}. The file to send is {out}.")
    return int(failures > 0)


if __name__ == "__main__":
    # The other scripts use click, but this one must run in a clone that is not installed.
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "out", nargs="?", type=Path, default="out/gpu-check.json", help="The JSON file to write. Default: %(default)s"
    )
    parser.add_argument("--part", type=json.loads, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.part:
        run_checks(Part(*options.part), options.out)
    else:
        sys.exit(main(options.out))
