"""A Refiner inside a FastAPI app of your own. It has no login, so it listens on loopback only.

For a ready-made server, with a token and metrics, use `tightbox serve`.

pip install fastapi uvicorn && python examples/service.py
curl --data-binary @examples/data/images/astronaut.jpg 'http://127.0.0.1:8000/refine?box=60,60,330,460'
"""

from __future__ import annotations

import asyncio
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, Any

import uvicorn
from fastapi import FastAPI, HTTPException, Query, Request

from runtime import Refiner

MAX_BYTES, MAX_BOXES = 20_000_000, 300

app = FastAPI(title="tightbox")
refiner = Refiner(threads=1)
# A few long-lived threads do the work. This also limits how many decoded images are in memory at once.
pool = ThreadPoolExecutor(refiner.workers)


@app.post("/refine")
async def refine(
    request: Request,
    box: Annotated[list[str], Query(max_length=MAX_BOXES)],
    box_format: str = "xyxy",
    units: str = "pixels",
    prior: str | None = None,
) -> dict[str, Any]:
    """Send the image file as the request body, and one `box` parameter for each box."""
    image = bytearray()
    async for chunk in request.stream():  # Count the bytes as they arrive, since a client need not state a length.
        image += chunk
        if len(image) > MAX_BYTES:
            raise HTTPException(413, f"the image is over the limit of {MAX_BYTES:,} bytes; send a smaller one")
    try:
        boxes = [[float(number) for number in text.split(",")] for text in box]
        result = await asyncio.wrap_future(pool.submit(refiner.refine, image, boxes, box_format, units, prior=prior))
    except ValueError as error:  # This includes tightbox's InputError.
        raise HTTPException(400, str(error)) from error
    return result.to_dict()


if __name__ == "__main__":
    port = int(sys.argv[1]) if len(sys.argv) > 1 else 8000
    uvicorn.run(app, host="127.0.0.1", port=port, limit_concurrency=64)
