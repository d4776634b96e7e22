"""The report's HTML: one file with no script, whose size has a bound whatever the dataset's."""

from __future__ import annotations

import base64
import html
import io
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from string import Template

import numpy as np
from PIL import Image

from ..datasets.alignment import Alignment, open_aligned
from ..drawing import crop_around, draw_boxes
from ..errors import InputError
from ..geometry import box_sizes, iou
from ..system.ordered_map import ordered_map
from .outcomes import MOVED, OUTCOME_NAMES, Outcomes, most_doubtful_first
from .summary import Summary

_CARDS = 30  # In each gallery.
_ROWS = 200  # In each table.
_CELL = 160
_LONGEST_TEXT = 400
_QUOTED = re.compile(r"""(?<!\w)(['"])(.*?)\1(?!\w)""")


def render_html(
    outcomes: Outcomes, summary: Summary, commands: Sequence[str], names: Sequence[str], workers: int
) -> bytes:
    """`commands` stand in for the summary's, which show where the set is kept."""
    moved, judged = np.flatnonzero(outcomes.codes == MOVED), np.flatnonzero(~np.isnan(outcomes.quality))
    held = np.flatnonzero((outcomes.codes != MOVED) & (outcomes.moves > 0))
    first_held = held[most_doubtful_first(outcomes.codes[held], outcomes.trust()[held])[:_CARDS]].tolist()
    largest = moved[np.argsort(-outcomes.moves[moved], kind="stable")[:_CARDS]].tolist()
    lowest = judged[np.argsort(outcomes.quality[judged], kind="stable")[:_CARDS]].tolist()
    shown = sorted({*first_held, *largest, *lowest})
    cards = dict(zip(shown, ordered_map(lambda index: _card(outcomes, index, names), shown, workers), strict=True))
    skipped = [(names[number], _without_folders(reason)) for number, reason in sorted(outcomes.skipped.items())]
    page = Template(Path(__file__).with_name("report.html").read_text(encoding="utf-8")).substitute(
        summary=html.escape(summary.counts())
        + (" This was a dry run: no annotations were written." if summary.out is None else ""),
        prior=_text(summary.prior) if summary.prior is not None and summary.prior.boxes else "",
        notes="".join(f"<p><b>{html.escape(note)}</b></p>" for note in summary.notes),
        commands=_commands(commands),
        held="".join(cards[index] for index in first_held) or "<p>No move was held.</p>",
        more_held=f"<p>And {len(held) - _CARDS:,} more, which the CSV lists.</p>" if len(held) > _CARDS else "",
        largest="".join(cards[index] for index in largest) or "<p>No box moved.</p>",
        lowest="".join(cards[index] for index in lowest) or "<p>No box was scored.</p>",
        classes=_table(
            ("class", "boxes", "moved", "IoU of old and new", "quality before", "after"), _by_class(outcomes)
        ),
        skipped=_table(("image", "why"), skipped) if skipped else "<p>None.</p>",
    )
    return page.encode(errors="backslashreplace")


def _commands(commands: Sequence[str]) -> str:
    if not commands:
        return ""
    lines = html.escape("\n".join(commands))
    return f'<pre>{lines}</pre><p class="note">Put your own paths in place of the words in capitals.</p>'


def _without_folders(message: str) -> str:
    """People pass a report on, so it does not show where the set is kept. Messages quote each path."""
    return _QUOTED.sub(lambda quoted: quoted[1] + re.split(r"[/\\]", quoted[2])[-1] + quoted[1], message)


def _text(value: object) -> str:
    text = str(value)
    return html.escape(text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}…")


def _table(header: Sequence[str], rows: Sequence[Iterable[object]]) -> str:
    def line(tag: str, cells: Iterable[object]) -> str:
        return f"<tr>{''.join(f'<{tag}>{_text(cell)}</{tag}>' for cell in cells)}</tr>\n"

    more = f"<p>And {len(rows) - _ROWS:,} more, which the CSV holds.</p>" if len(rows) > _ROWS else ""
    return f"<table>{line('th', header)}{''.join(line('td', row) for row in rows[:_ROWS])}</table>{more}"


def _by_class(outcomes: Outcomes) -> list[tuple[str, ...]]:
    """The most common first."""
    known: dict[str, int] = {}
    labels = (known.setdefault(label, len(known)) for sample in outcomes.dataset.samples for label in sample.labels)
    classes, moved = np.fromiter(labels, np.intp), outcomes.codes == MOVED
    overlaps = np.where(moved, iou(outcomes.given, outcomes.tight), 1)
    means = []
    for values in (moved * 100.0, overlaps, outcomes.input_quality, outcomes.quality):
        totals, counts = (np.bincount(classes, each) for each in (np.nan_to_num(values), ~np.isnan(values)))
        means.append(np.divide(totals, counts, out=np.full(len(known), np.nan), where=counts > 0))
    rows = sorted(zip(known, np.bincount(classes), *means, strict=True), key=lambda row: -row[1])
    return [
        (name, f"{count:,}", f"{percent:.0f}%", *("" if np.isnan(each) else f"{each:.2f}" for each in figures))
        for name, count, percent, *figures in rows
    ]


def _card(outcomes: Outcomes, index: int, names: Sequence[str]) -> str:
    number, row = outcomes.locate(index)
    sample, outcome = outcomes.dataset.samples[number], outcomes.codes[index]
    shown = np.stack([outcomes.given[index], outcomes.tight[index]])

    def max_reduction(alignment: Alignment) -> float:
        return float(box_sizes(alignment.on_image(shown[0])).max()) / _CELL

    try:
        image, framed = open_aligned(sample, outcomes.plan.orientation or "upright", max_reduction)
    except InputError as error:  # It was there a moment ago.
        figure = f"<p>{_text(_without_folders(str(error)))}</p>"
    else:
        crop, boxes = crop_around(image, framed.on_image(shown), _CELL)
        pair, encoded = Image.new("RGB", (2 * _CELL + 4, _CELL), "white"), io.BytesIO()
        pair.paste(draw_boxes(crop, boxes[:1], boxes[:0]))
        pair.paste(draw_boxes(crop, boxes[:0], boxes[1:]), (_CELL + 4, 0))
        pair.save(encoded, "JPEG", quality=80)
        source = f"data:image/jpeg;base64,{base64.b64encode(encoded.getvalue()).decode()}"
        figure = f'<img alt="The box as given, and tightened" width="{pair.width}" height="{_CELL}" src="{source}">'
    facts = [OUTCOME_NAMES[outcome], *([f"a side by {outcomes.moves[index]:.0%}"] if outcomes.moves[index] else [])]
    if not np.isnan(outcomes.quality[index]):
        after = f" → {outcomes.quality[index]:.2f}" if outcome == MOVED else ""
        facts.append(f"quality {outcomes.input_quality[index]:.2f}{after}")
    where = f"{_text(names[number])}, id {_text(outcomes.dataset.row_id(number, row))}"
    caption = f"<b>{_text(sample.labels[row])}</b> {', '.join(facts)}<br><span>{where}</span>"
    return f"<figure>{figure}<figcaption>{caption}</figcaption></figure>\n"
