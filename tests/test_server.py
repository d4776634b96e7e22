import json
import runpy
import threading
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection

import numpy as np


def test_the_example_server_answers_many_at_once_and_names_bad_input(root, refiner, photo, photo_file):
    server = runpy.run_path(root / "examples/threaded_server.py")["make_server"](0)
    threading.Thread(target=server.serve_forever, daemon=True).start()

    def post(box, body):
        connection = HTTPConnection(*server.server_address)
        connection.request("POST", f"/?box={box}", body)
        response = connection.getresponse()
        return response.status, json.load(response)

    try:
        with ThreadPoolExecutor(4) as pool:
            answers = list(pool.map(post, ["60,60,330,460"] * 4, [photo_file.read_bytes()] * 4))
        refusals = [post("1,2,3", photo_file.read_bytes()), post("1,2,3,4", b"text"), post("1,2,3,4", b"")]
    finally:
        server.shutdown()
        server.server_close()
    for status, answer in answers:
        assert status == 200
        np.testing.assert_allclose(answer["boxes"], refiner.refine(photo, [[60, 60, 330, 460]]).boxes, atol=0.5)
    assert [status for status, _ in refusals] == [400] * 3
    assert "not an image" in refusals[1][1]["error"]
