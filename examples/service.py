"""A FastAPI service. It listens on loopback only, as it has no login: put it behind your own proxy.

pip install fastapi uvicorn && python examples/service.py
curl --data-binary @photo.jpg 'http://127.0.0.1:8000/refine?box=60,60,330,460&box=385,25,505,330'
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
pool = ThreadPoolExecutor(refiner.workers)  # A few lasting threads, which also bound how many images are decoded.


@app.post("/refine")
async def refine(
    request: Request,
    box: Annotated[list[str], Query(max_length=MAX_BOXES)],
    box_format: str = "xyxy",
    units: str = "pixels",
    prior: str | None = None,
) -> dict[str, Any]:
    """The body is the image file."""
    image = bytearray()
    async for part in request.stream():  # Counted as it comes, since a client need not state its length.
        image += part
        if len(image) > MAX_BYTES:
            raise HTTPException(413, f"the image is over the limit of {MAX_BYTES:,} bytes; send a smaller one")
    try:
        boxes = [[float(number) for number in each.split(",")] for each in box]
        result = await asyncio.wrap_future(pool.submit(refiner.refine, image, boxes, box_format, units, prior=prior))
    except ValueError as error:  # InputError is one.
        raise HTTPException(400, str(error)) from error
    return {name: values.tolist() for name, values in vars(result).items()}


if __name__ == "__main__":
    uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[1]) if sys.argv[1:] else 8000, limit_concurrency=64)
