"""One Refiner behind many threads, with the standard library alone. It listens on loopback only.

curl --data-binary @photo.jpg 'http://127.0.0.1:8000/?box=60,60,330,460&box=385,25,505,330'
"""

from __future__ import annotations

import json
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

from runtime import Refiner

MAX_BYTES = 50_000_000


def make_server(port: int, workers: int = 4) -> ThreadingHTTPServer:
    refiner = Refiner(threads=1)
    # The server starts a thread for each request. On a GPU a thread's first call is slow, so lasting ones refine.
    pool = ThreadPoolExecutor(workers)

    class Handler(BaseHTTPRequestHandler):
        timeout = 30

        def do_POST(self) -> None:
            try:
                length = int(self.headers.get("Content-Length", 0))
                if not 0 < length <= MAX_BYTES:
                    raise ValueError(f"send an image of up to {MAX_BYTES:,} bytes as the body")
                image, texts = self.rfile.read(length), parse_qs(urlsplit(self.path).query).get("box", [])
                result = pool.submit(
                    refiner.refine, image, [list(map(float, each.split(","))) for each in texts]
                ).result()
            except ValueError as error:  # InputError is one.
                self.reply(400, {"error": str(error)})
            else:
                self.reply(200, {"boxes": result.boxes.tolist(), "quality": result.quality.tolist()})

        def reply(self, status: int, answer: dict[str, object]) -> None:
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

    return ThreadingHTTPServer(("127.0.0.1", port), Handler)


if __name__ == "__main__":
    make_server(8000).serve_forever()
