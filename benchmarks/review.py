"""Time `tightbox review` on a large dataset, in a real browser.

It writes a COCO file with random boxes and made-up moves, so no model runs. It then starts the command, and works
through the page by keyboard. A time runs from the key press until the browser has drawn the next box. Nearly every box
is on another image than the one before. It needs Playwright, and Chromium on the PATH.

\b
Example:
  python benchmarks/review.py --boxes 100000 --size 1920x1080
"""

from __future__ import annotations

import json
import re
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import click
import numpy as np
from harness import script
from harness.measuring import seconds_for
from harness.reporting import print_table, save_json
from harness.workload import as_jpeg, random_boxes, sample_images

from runtime import TightboxError
from runtime.cleaning.outcomes import MOVED, BoxResults
from runtime.cleaning.output import digest_of_output
from runtime.cleaning.publishing import write_boxes
from runtime.cleaning.saved_moves import SavedMoves
from runtime.cli.main import run
from runtime.datasets.formats import open_dataset
from runtime.errors import require_extra
from runtime.geometry import Size, enlarged

_BOXES_PER_IMAGE, _CLASSES = 10, 80
_LOOK_MS = 400  # How long the fastest of people look at a box.
_SHOWN = "#panes[data-index]:not(.loading)"
# Resolves `window.shown` to the milliseconds from the next key until the frame after another box is drawn.
_START_CLOCK = """() => {
  const panes = document.getElementById("panes"), before = panes.dataset.index;
  let start;
  addEventListener("keydown", (event) => (start = event.timeStamp), { once: true, capture: true });
  window.shown = new Promise((resolve) => {
    const observer = new MutationObserver(() => {
      if (panes.dataset.index === before) return;
      observer.disconnect();
      requestAnimationFrame(() => setTimeout(() => resolve(performance.now() - start)));
    });
    observer.observe(panes, { attributes: true });
  });
}"""


def write_cleaned_set(folder: Path, count: int, size: Size) -> Path:
    """The files that a review needs of a run of refine-dataset. The images are links to three files."""
    rng, numbers = np.random.default_rng(0), range(-(-count // _BOXES_PER_IMAGE))
    (folder / "images").mkdir()
    for number, image in enumerate(sample_images()):
        (folder / f"{number}.jpg").write_bytes(as_jpeg(image, size))
    for number in numbers:
        (folder / f"images/{number}.jpg").hardlink_to(folder / f"{number % 3}.jpg")
    given = random_boxes(count, size, rng).round(2)
    bboxes = np.hstack([given[:, :2], given[:, 2:] - given[:, :2]]).round(2).tolist()
    document = {
        "images": [{"id": each, "file_name": f"{each}.jpg", "width": size[0], "height": size[1]} for each in numbers],
        "annotations": [
            {"id": index, "image_id": index // _BOXES_PER_IMAGE, "category_id": index % _CLASSES, "bbox": bbox}
            for index, bbox in enumerate(bboxes)
        ],
        "categories": [{"id": each, "name": f"class {each}"} for each in range(_CLASSES)],
    }
    annotations, out = folder / "boxes.json", folder / "tight.json"
    annotations.write_text(json.dumps(document))
    dataset, quality, moves = open_dataset(annotations), rng.uniform(0.4, 0.9, count), rng.uniform(0.01, 0.15, count)
    tight = enlarged(given, 1 - 2 * moves[:, None])
    results = BoxResults(np.full(count, MOVED, np.uint8), tight, quality, quality, quality + 0.1, moves)
    write_boxes(dataset, out, tight)
    saved = SavedMoves.of(dataset, annotations, None, out, "upright", results)
    replace(saved, output_digest=digest_of_output(out)).save()
    return out


def time_key(page: Any, key: str) -> float:
    page.wait_for_timeout(_LOOK_MS)
    page.evaluate(_START_CLOCK)
    page.keyboard.press(key)
    return float(page.evaluate("window.shown"))


def time_jump(page: Any, position: int) -> float:
    page.fill("#position", str(position))
    return time_key(page, "Enter")


def time_click(page: Any, opening_key: str, button: str, until: str) -> float:
    page.keyboard.press(opening_key)
    page.wait_for_selector(button)
    return 1000 * seconds_for(lambda: (page.dispatch_event(button, "click"), page.wait_for_selector(until)))


def measure(browser: Any, cleaned: Path, count: int, repeats: int) -> dict[str, list[float]]:
    """Milliseconds for each step."""
    times: dict[str, list[float]] = {}
    command = [str(shutil.which("tightbox", path=Path(sys.executable).parent)), "review", str(cleaned), "--port", "0"]
    for opening in ("open, from starting the command", "open again, with every box decided"):
        page, start = browser.new_page(viewport={"width": 1366, "height": 657}), time.perf_counter()
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
            try:
                line = server.stderr.readline() if server.stderr else ""
                if not (address := re.search(r"http\S+", line)):
                    raise TightboxError(f"tightbox review did not start: {line}")
                page.goto(address[0] + ("#decision=" if times else ""))
                page.wait_for_selector(_SHOWN)
                times[opening] = [1000 * (time.perf_counter() - start)]
                if len(times) == 1:
                    times |= _work_through(page, count, repeats)
            finally:
                page.close()
                server.terminate()
    return times


def _work_through(page: Any, count: int, repeats: int) -> dict[str, list[float]]:
    positions = np.random.default_rng(0).choice(np.arange(2 * repeats + 2, count), repeats, replace=False)
    return {
        "next box": [time_key(page, "ArrowRight") for _ in range(repeats)],
        "accept, save, and next box": [time_key(page, "a") for _ in range(repeats)],
        "jump to a box that is not prefetched": [time_jump(page, position) for position in positions],
        "accept all the rest": [time_click(page, "b", "#bulk [value=accepted]", "#notice:not([hidden])")],
        "apply": [time_click(page, "p", "#write", "#apply-result.accepted")],
    }


@script.command(__doc__)
@click.option("--boxes", "count", type=click.IntRange(200), default=100_000, help="How many boxes the dataset has.")
@click.option("--size", default="1920x1080", metavar="WxH", help="The size of its images.")
@click.option("--repeats", type=click.IntRange(1, 60), default=40, help="How often each key is timed.")
@script.out_option("review.json")
def main(count: int, size: str, repeats: int, out: Path) -> None:
    with require_extra("dev"):
        from playwright.sync_api import sync_playwright
    if not (sides := re.fullmatch(r"([1-9]\d+)x([1-9]\d+)", size)):
        raise TightboxError(f"--size must be like 1920x1080, not {size!r}")
    chromium = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if chromium is None:
        raise TightboxError("this benchmark needs Chromium; install it, and put it on the PATH")
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        cleaned = write_cleaned_set(Path(folder).resolve(), count, (int(sides[1]), int(sides[2])))
        times = measure(playwright.chromium.launch(executable_path=chromium), cleaned, count, repeats)
    rows = [
        [step, f"{np.median(each):.0f}", f"{np.percentile(each, 95):.0f}" if len(each) > 1 else ""]
        for step, each in times.items()
    ]
    print_table(f"Reviewing {count:,} boxes on images of {size}", ["step", "median ms", "95th percentile"], rows)
    save_json(out / "review.json", {"boxes": count, "size": size, "ms": times})


if __name__ == "__main__":
    sys.exit(run(main))
