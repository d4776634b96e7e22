"""Compare `tightbox serve` with `refine_many` on the same JPEGs, then watch its memory under ten times the clients.

The clients are threads of this process, so they share the CPUs with the server. The rounds of the two alternate. No
image is sent twice, so the scene cache fills but never helps, except where the table says "same image". It needs Linux.

\b
Example:
  python benchmarks/serving.py --size 640x480 --boxes 10 --clients 8
"""

from __future__ import annotations

import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from itertools import count
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import click
import numpy as np
from harness import script
from harness.measuring import resident_megabytes
from harness.reporting import format_cell, print_table, save_json
from harness.workload import as_jpeg, random_boxes, sample_images

from runtime import Refiner, TightboxError
from runtime.cli.main import run
from runtime.geometry import Boxes
from runtime.web.addresses import TOKEN_VARIABLE

Pair = tuple[bytes, Boxes]
_BOUNDARY = "d41d8cd98f00b204e9800998ecf8427e"
_OVERLOAD = 10


class Answer(NamedTuple):
    status: int
    seconds: float
    body: bytes


@script.command(__doc__)
@script.model_option
@click.option("--size", default="640x480", help="The width and height of the images.")
@click.option("--boxes", "box_count", type=click.IntRange(1), default=10, help="Boxes on each image.")
@click.option("--clients", type=click.IntRange(1), default=8, help="Clients that send requests at once.")
@click.option("--requests", type=click.IntRange(1), default=200, help="Requests in each round.")
@click.option("--rounds", type=click.IntRange(1), default=5, help="Rounds of each measurement.")
@script.out_option("serving.json")
def main(model: Path | None, size: str, box_count: int, clients: int, requests: int, rounds: int, out: Path) -> None:
    if resident_megabytes() is None:
        raise TightboxError("this benchmark reads /proc, so it needs Linux")
    if not (sides := re.fullmatch(r"([1-9]\d*)x([1-9]\d*)", size)):
        raise TightboxError(f"--size must look like 640x480, not {size!r}")
    pairs = _endless_pairs((int(sides[1]), int(sides[2])), box_count)

    def take(number: int) -> list[Pair]:
        return [next(pairs) for _ in range(number)]

    with _server(model) as address:
        throughput = _throughput(Refiner(model, threads=1), address, [take(requests) for _ in range(rounds)], clients)
        lone = take(min(requests, 30))
        twice = _send(address, [pair for pair in lone for _ in range(2)], 1)
        latency = {"new image": _median_ms(twice[::2]), "same image": _median_ms(twice[1::2])}
        overload = []
        for _ in range(rounds):
            answers = _send(address, take(2 * requests), _OVERLOAD * clients)
            refused = [answer for answer in answers if answer.status == 503]
            refusal_ms = _median_ms(refused) if refused else None
            overload.append({"refused": len(refused), "refusal_ms": refusal_ms, "mb": _megabytes(address)})

    figures = [[name, f"{value:.3g}"] for name, value in throughput.items()]
    print_table(f"Throughput with {clients} clients", ["figure", "value"], figures)
    print_table("A request on its own", ["request", "ms"], [[name, f"{ms:.1f}"] for name, ms in latency.items()])
    print_table(
        f"{_OVERLOAD * clients} clients, {2 * requests} images a round",
        ["round", "503s", "ms for a 503", "resident MB"],
        [
            [number, row["refused"], format_cell(row["refusal_ms"], ".1f"), f"{row['mb']:.0f}"]
            for number, row in enumerate(overload, 1)
        ],
    )
    save_json(out / "serving.json", {"throughput": throughput, "lone_ms": latency, "overload": overload})


def _endless_pairs(size: tuple[int, int], box_count: int) -> Iterator[Pair]:
    """A number after the end of each JPEG makes it a new file to the server."""
    files, rng = [as_jpeg(image, size) for image in sample_images()], np.random.default_rng(0)
    for number in count():
        yield files[number % len(files)] + number.to_bytes(8), random_boxes(box_count, size, rng).round(1)


@contextmanager
def _server(model: Path | None) -> Iterator[str]:
    program = "from runtime.cli.main import run; from runtime.cli.serve import serve; run(serve)"
    command = [sys.executable, "-c", program, "--port", "0", *(["--model", str(model)] if model else [])]
    with subprocess.Popen(command, env=os.environ | {TOKEN_VARIABLE: ""}, stderr=subprocess.PIPE) as process:
        try:
            assert process.stderr is not None
            line = b""
            for line in process.stderr:
                if address := re.match(rb"Serving on http://(\S+)", line):
                    yield address[1].decode()
                    return
            raise TightboxError(f"the server did not start: {line.decode().strip()}")
        finally:
            process.terminate()


def _throughput(refiner: Refiner, address: str, rounds: Sequence[list[Pair]], clients: int) -> dict[str, Any]:
    warm_up = [(file + b"warm", boxes) for file, boxes in rounds[0][: 2 * clients]]
    list(refiner.refine_many(warm_up))
    _send(address, warm_up, clients)
    direct, served, difference = [], [], 0.0
    for pairs in rounds:
        start = time.perf_counter()
        results = list(refiner.refine_many(pairs))
        middle = time.perf_counter()
        answers = _send(address, pairs, clients)
        served.append(len(pairs) / (time.perf_counter() - middle))
        direct.append(len(pairs) / (middle - start))
        for result, answer in zip(results, [each for each in answers if each.status == 200], strict=True):
            difference = max(difference, np.abs(np.float32(json.loads(answer.body)["boxes"]) - result.boxes).max())
    return {
        "refine_many, images/s": median(direct),
        "serve, images/s": median(served),
        "serve / refine_many": median(ours / theirs for ours, theirs in zip(served, direct, strict=True)),
        "largest difference in a box, px": float(difference),
    }


def _send(address: str, pairs: Sequence[Pair], clients: int) -> list[Answer]:
    """Every answer, in the order of the pairs. After a 503, a client waits as it is told to, and tries again."""
    waiting, answers = iter(list(enumerate(pairs))), [list[Answer]() for _ in pairs]

    def client(_: int) -> None:
        with closing(HTTPConnection(address)) as connection:
            for number, pair in waiting:
                while True:
                    body, start = _form(*pair), time.perf_counter()
                    connection.request(
                        "POST", "/refine", body, {"Content-Type": f"multipart/form-data; boundary={_BOUNDARY}"}
                    )
                    response = connection.getresponse()
                    text = response.read()
                    answers[number].append(Answer(response.status, time.perf_counter() - start, text))
                    if response.status == 200:
                        break
                    if response.status != 503:
                        raise TightboxError(f"the server answered {response.status}: {text.decode()}")
                    time.sleep(float(response.headers["Retry-After"]))

    with ThreadPoolExecutor(clients) as pool:
        list(pool.map(client, range(clients)))
    return [answer for tries in answers for answer in tries]


def _form(file: bytes, boxes: Boxes) -> bytes:
    part = f"--{_BOUNDARY}\r\nContent-Disposition: form-data; name="
    head = f'{part}"boxes"\r\n\r\n{json.dumps(boxes.tolist())}\r\n{part}"image"; filename="image.jpg"\r\n\r\n'
    return head.encode() + file + f"\r\n--{_BOUNDARY}--\r\n".encode()


def _median_ms(answers: Sequence[Answer]) -> float:
    return 1000 * median(answer.seconds for answer in answers)


def _megabytes(address: str) -> float:
    with closing(HTTPConnection(address)) as connection:
        connection.request("GET", "/metrics")
        found = re.search(rb"^process_resident_memory_bytes (\S+)", connection.getresponse().read(), re.MULTILINE)
    assert found is not None
    return float(found[1]) / 1e6


if __name__ == "__main__":
    sys.exit(run(main))
