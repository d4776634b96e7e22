"""`tightbox serve` as a process, on real sockets."""

import json
import signal
import socket
import sys
from contextlib import closing
from http.client import HTTPConnection

import numpy as np
import pytest
from servers import serving

from runtime.cli.main import run
from runtime.cli.serve import serve

HEAD = b'--b\r\nContent-Disposition: form-data; name="boxes"\r\n\r\n[[60, 60, 330, 460]]\r\n--b\r\n'
HEAD += b'Content-Disposition: form-data; name="image"; filename="a.jpg"\r\n\r\n'
TOKEN = {"Authorization": "Bearer secret"}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--host 0.0.0.0", "needs a token"),
        ("--label-studio localhost:8080", "must look like http://"),
        ("--image-origin http://images.test/mine", "takes no path"),
        ("--margin -1", "margin must be"),
        ("--prior lose --threads 1", "prior must be one of"),
    ],
)
def test_a_bad_option_is_refused_at_the_start(options, cause, capsys, monkeypatch):
    monkeypatch.delenv("TIGHTBOX_TOKEN", raising=False)
    monkeypatch.setattr("runtime.web.running.run", lambda *_: pytest.fail("it started"))
    assert run(serve, options.split()) == 1
    assert cause in capsys.readouterr().err


@pytest.mark.slow
def test_overload_is_refused_at_once_and_sigterm_finishes_the_call(executable, refiner, jpeg):
    body = HEAD + jpeg + b"\r\n--b--\r\n"
    headers = TOKEN | {"Content-Type": "multipart/form-data; boundary=b", "Content-Length": str(len(body))}
    with serving(executable, "--max-queue", 1, TIGHTBOX_TOKEN="secret") as (process, url):
        address = url.removeprefix("http://")

        def ask(method, path, headers):
            with closing(HTTPConnection(address)) as connection:
                connection.request(method, path, headers=headers)
                return connection.getresponse()

        first = HTTPConnection(address)
        first.request("POST", "/refine", headers=headers | {"Expect": "100-continue"})
        assert first.sock.recv(100, socket.MSG_PEEK).startswith(b"HTTP/1.1 100")  # It now has the only place.
        refused = ask("POST", "/refine", headers)  # Its body is never sent.
        assert (refused.status, refused.headers["Retry-After"]) == (503, "1")
        assert (ask("GET", "/health", TOKEN).status, ask("GET", "/health", {}).status) == (200, 401)

        idle = HTTPConnection(address)
        idle.request("GET", "/health", headers=TOKEN)
        idle.getresponse().read()
        process.send_signal(signal.SIGTERM)
        assert idle.sock.recv(1) == b""  # The server has begun to stop.
        first.send(body)
        boxes = json.load(first.getresponse())["boxes"]
        np.testing.assert_allclose(boxes, refiner.refine(jpeg, [[60, 60, 330, 460]]).boxes, atol=0.5)
        assert (process.wait(30), process.stderr.read()) == (0, "")


@pytest.mark.slow
def test_the_openapi_page_works_with_no_network(executable, browser, root):
    with serving(executable, "--threads", 1, "--token", "secret") as (_, url):
        page = browser.new_page()
        page.route(lambda address: not address.startswith(url), lambda route: route.abort())
        page.goto(f"{url}/?token=secret")
        page.get_by_role("button", name="POST /refine").first.click()
        page.locator("input[type=file]").set_input_files(root / "examples/data/images/astronaut.jpg")
        with page.expect_response(f"{url}/refine") as answer:
            page.get_by_role("button", name="Execute").click()
        assert answer.value.json().get("changed") == [True], answer.value.text()


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_benchmark_gets_the_boxes_of_refine_many(run_benchmark):
    results = run_benchmark("serving", "--size", "320x240", "--boxes", 2, "--requests", 6, "--rounds", 1)
    assert results["throughput"]["largest difference in a box, px"] < 0.1
    assert results["overload"][0]["mb"] > 0
