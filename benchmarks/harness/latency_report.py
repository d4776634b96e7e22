"""The tables and the plot of latency.py."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .reporting import format_cell, print_table
from .stages import STAGES

Row = dict[str, Any]

_MIN_CALLS_FOR_P99 = 100
_CASE_HEADER = ["image", "boxes", "backend"]


def show(rows: Sequence[Row], start_up: Sequence[Row]) -> None:
    _show_calls(rows)
    _show_stages(rows)
    print_table(
        "Start-up of a new process, in ms",
        ["backend", "import runtime", "open the model", "first call", "total"],
        (
            [_label(row), *(f"{row[key]:.0f}" for key in ("import_ms", "open_ms", "first_call_ms", "total_ms"))]
            for row in start_up
        ),
    )


def _show_calls(rows: Sequence[Row]) -> None:
    columns = {
        "concurrency": ("concurrency", "d"),
        "calls": ("calls", "d"),
        "median ms": ("median_ms", ".1f"),
        "p99 ms": ("p99_ms", ".1f"),
        "calls/s": ("calls_per_second", ".1f"),
        "peak MB": ("peak_mb", ".0f"),
        "speed-up over PyTorch": ("speed_over_pytorch", ".1f"),
        "Selective Search ms": ("selective_search_ms", ".0f"),
    }
    columns = {name: column for name, column in columns.items() if any(row.get(column[0]) for row in rows)}
    cells = ([*_case(row), *(format_cell(row.get(key), spec) for key, spec in columns.values())] for row in rows)
    print_table("Whole calls", [*_CASE_HEADER, *columns], cells)
    if any(row["calls"] < _MIN_CALLS_FOR_P99 for row in rows):
        print(f"\nIn a row with under {_MIN_CALLS_FOR_P99} calls, p99 is about the slowest. Raise --repeats for more.")


def _show_stages(rows: Sequence[Row]) -> None:
    """The rows that differ only in their concurrency have the same stages."""
    cases = {tuple(_case(row)): row["stages_ms"] for row in rows}
    names = [name for name in STAGES if any(name in stages for stages in cases.values())]
    print_table(
        "Stages of a call that runs alone, in mean ms",
        [*_CASE_HEADER, *names, "total"],
        (
            [*case, *(f"{stages.get(name, 0):.1f}" for name in names), f"{sum(stages.values()):.1f}"]
            for case, stages in cases.items()
        ),
    )


def _label(row: Row) -> str:
    return f"{row['backend']} {row['precision']}"


def _case(row: Row) -> list[str]:
    return [row["size"], "own proposals" if row["boxes"] is None else f"{round(row['boxes'], 1):g}", _label(row)]


def plot(rows: Sequence[Row], path: Path) -> None:
    """The time of a call against its number of boxes, at the lowest concurrency."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import LogLocator

    rows = [row for row in rows if row["boxes"] and row["concurrency"] == rows[0]["concurrency"]]
    sizes, labels = list(dict.fromkeys(row["size"] for row in rows)), dict.fromkeys(map(_label, rows))
    figure = Figure(figsize=(1.5 + 3.2 * len(sizes), 3.6), layout="constrained")
    panels = figure.subplots(1, len(sizes), sharey=True, squeeze=False)[0]
    for panel, size in zip(panels, sizes, strict=True):
        for label in labels:
            line = [row for row in rows if (row["size"], _label(row)) == (size, label)]
            counts, medians, p99s = ([row[key] for row in line] for key in ("boxes", "median_ms", "p99_ms"))
            panel.loglog(counts, medians, marker="o", label=label)
            panel.fill_between(counts, medians, p99s, alpha=0.25)
        panel.set(title=size, xlabel="boxes")
        panel.grid(alpha=0.3)
        for axis in (panel.xaxis, panel.yaxis):
            axis.set_major_formatter("{x:g}")
        panel.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        panel.minorticks_off()
    panels[0].set_ylabel("ms a call (median to p99)")
    panels[0].legend()
    figure.savefig(path, dpi=110)
