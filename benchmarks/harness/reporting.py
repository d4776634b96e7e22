"""Benchmark output: Markdown tables on stdout, and a JSON file that also describes the machine."""

from __future__ import annotations

import json
import platform
import re
from collections.abc import Iterable, Sequence
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

from runtime.system.atomic_write import write_atomically
from runtime.system.cpus import usable_cpus

_PACKAGES = ("tightbox", "numpy", "pillow", "onnxruntime", "onnxruntime-gpu", "openvino", "torch")


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    cells = [list(header), *([str(cell) for cell in row] for row in rows)]
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    print(f"\n{title}\n")
    for row in cells:
        print("| " + " | ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)) + " |")


def format_cell(value: float | None, spec: str) -> str:
    """A missing value is an empty cell."""
    return "" if value is None else format(value, spec)


def save_json(path: Path, results: dict[str, Any]) -> None:
    write_atomically(path, json.dumps({"machine": machine(), **results}, indent=2).encode())


def machine() -> dict[str, Any]:
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    return {
        "cpu": model[1] if model else platform.processor(),
        "usable_cpus": usable_cpus(),
        "python": platform.python_version(),
        **{name: each.version for name in _PACKAGES for each in distributions(name=name)},
    }
