import json
import runpy
import socket
import subprocess
import sys
from http.client import HTTPConnection

import numpy as np
import pytest

from runtime.geometry import pairwise_iou


@pytest.fixture
def service(root):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with subprocess.Popen([sys.executable, root / "examples/service.py", str(port)], stderr=subprocess.PIPE) as server:
        try:
            assert any(f"running on http://127.0.0.1:{port}".encode() in line for line in server.stderr)
            yield port
        finally:
            server.terminate()


@pytest.mark.slow
def test_the_fastapi_service(service, refiner, photo, photo_file):
    def post(query, body):
        connection = HTTPConnection("127.0.0.1", service)
        connection.request("POST", f"/refine?{query}", body)
        response = connection.getresponse()
        return response.status, json.load(response)

    image = photo_file.read_bytes()
    bad = ["", "box=1,2,3", "box=a,b,c,d", "box=9,9,1,1", "box=1,2,3,4&units=cm", "box=1,2,3,4&box=1", "box=1,2,nan,4"]
    assert [post(query, image)[0] for query in bad] == [422] + [400] * 6
    assert "cut short" in post("box=1,2,3,4", image[:999])[1]["detail"]
    assert post("box=1,2,3,4", iter([bytes(1_000_000)] * 20 + [b"!"]))[0] == 413  # In chunks, with no stated length.
    status, answer = post("box=60,60,330,460", image)
    assert status == 200
    np.testing.assert_allclose(answer["boxes"], refiner.refine(photo, [[60, 60, 330, 460]]).boxes, atol=0.5)


def test_a_detectors_boxes_get_tighter(root, coins, tmp_path):
    example, (image, truth) = runpy.run_path(f"{root}/examples/tighten_detections.py"), coins
    before, after = example["detect"](image), example["main"](tmp_path / "out.png")
    fits = [pairwise_iou(truth, each.xyxy).max(axis=1).mean() for each in (before, after)]
    assert fits[1] > max(0.85, fits[0] + 0.1)
    np.testing.assert_array_equal(after.confidence, before.confidence)
