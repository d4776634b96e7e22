"""`tightbox doctor`."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import click

from ..doctor import examine
from ..errors import BackendError
from .options import device_option, engines_option, model_option


@click.command()
@model_option
@device_option
@engines_option
@click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")
def doctor(model: Path | None, device: int, engines: Path | None, as_json: bool) -> None:
    """Check the installation, and show which backends work here.

    It lists the GPU and the installed packages, and runs the model on a test image with each backend. For a backend
    that cannot run, it says why. The exit status is 1 if none can.

    \b
    Example:
      tightbox doctor
    """
    report = examine(model, device, engines)
    click.echo(json.dumps(report, indent=2) if as_json else _as_text(report))
    if not any(result["works"] for result in report["backends"].values()):
        raise BackendError('no backend works; for the CPU, run: pip install "tightbox[cpu]"')


def _as_text(report: dict[str, Any]) -> str:
    lines = [f"Python: {report['python']}", f"GPU: {report['gpu']}", f"Cache: {report['cache']}", "", "Packages"]
    lines += [f"  {name} {version}" for name, version in report["packages"].items()]
    lines += [f"  Clash: {clash}" for clash in report["clashes"]]
    lines += ["", "Backends"]
    for name, result in report["backends"].items():
        lines.append(f"  {name}: works" if result["works"] else f"  {name}: cannot run: {result['cause']}")
    return "\n".join(lines)
