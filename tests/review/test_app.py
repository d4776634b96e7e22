"""The web app's answers: its crops, and what it refuses."""

import io
import json

import httpx2
import numpy as np
import pytest
from PIL import Image

from runtime.inputs.images import read_image
from runtime.review import crops

WHOLE = {"x1": 0, "y1": 0, "x2": 160, "y2": 128, "max_side": 1000}


def crop(client, number, **query):
    return Image.open(io.BytesIO(client.get(f"/images/{number}", params=WHOLE | query).raise_for_status().content))


@pytest.mark.parametrize("exif", ["upright", "stored"])
def test_a_crop_has_the_pixels_that_the_boxes_were_drawn_on(clean, open_review, client_of, images, exif):
    rotated, deep, tag = Image.open(images / "0.png").copy(), Image.open(images / "1.png").convert("L"), Image.Exif()
    tag[0x0112] = 3
    rotated.save(images / "0.png", exif=tag)
    Image.fromarray(np.asarray(deep).astype(np.uint16) * 16).save(images / "1.png")
    client = client_of(open_review(clean("YOLO", exif=exif).out))
    shown = crop(client, 0, x1=10, y2=50)
    np.testing.assert_array_equal(shown, (rotated.rotate(180) if exif == "upright" else rotated).crop((10, 0, 160, 50)))
    assert not shown.getexif()
    np.testing.assert_array_equal(crop(client, 1), read_image(images / "1.png"))
    assert crop(client, 2, max_side=40).size == (40, 32)


def test_few_images_stay_in_memory(review, monkeypatch):
    monkeypatch.setattr(crops, "_MAX_KEPT_PIXELS", 2 * 160 * 128)
    opened, open_aligned, source = [], crops.open_aligned, crops.Crops(review.moves)
    monkeypatch.setattr(crops, "open_aligned", lambda *args: opened.append(args[0].path.stem) or open_aligned(*args))
    for number in (0, 1, 0, 2, 0, 1):
        source.encode(number, (0, 0, 9, 9), 9)
    assert opened == ["0", "1", "2", "1"]


def test_a_box_with_no_image_or_an_odd_name_can_still_be_reached(clean, open_review, client_of, sets, images):
    document = json.loads(sets["COCO"].read_text())
    document["categories"][0]["name"] = "half \ud83d"
    sets["COCO"].write_text(json.dumps(document))
    client = client_of(open_review(clean().out))
    (images / "0.png").unlink()
    boxes = [client.get(f"/boxes/{index}").json() for index in range(4)]
    assert [("problem" in each, each["decidable"]) for each in boxes] == [(True, False)] * 2 + [(False, True)] * 2
    assert {each["label"] for each in boxes} == {"half \ud83d", "disc"}
    assert boxes[2]["neighbours"] == {"given": [boxes[3]["given"]], "written": [boxes[3]["tight"]]}


def test_a_bad_request_gets_its_cause_and_changes_nothing(review, client_of):
    client, decision = client_of(review), {"verdict": "accepted", "seen": 0}
    not_finite = '{"verdict": "edited", "seen": 0, "box": [0, 0, NaN, 9]}'
    for response, status, words in [
        (client.get("/boxes/-1"), 400, "no box -1"),
        (client.post("/boxes/6", json=decision), 400, "no box 6"),
        (client.get("/images/-1", params=WHOLE), 400, "no image -1"),
        (client.get("/images/train.json", params=WHOLE), 422, "number"),
        (client.get("/images/0", params=WHOLE | {"x2": 10**6}), 400, "not inside"),
        (client.get("/images/0", params=WHOLE | {"max_side": 10**6}), 422, "max_side"),
        (client.get("http://127.0.0.1/static/..%2Fapp.py"), 404, "Not Found"),
        (client.post("/boxes/0", json=decision | {"verdict": "maybe"}), 422, "verdict"),
        (client.post("/boxes/0", content=not_finite, headers={"Content-Type": "application/json"}), 422, "finite"),
        (client.post("/select", json={"filter": {"order": "any"}}), 422, "order"),
        (client.post("/select", json={"filter": {"image": "x" * 20_000}}), 413, "at most"),
        (client.post("/sample", json={"filter": {"label": 7}, "size": 5}), 400, "no box in this filter"),
        (client.post("/undo", json={"action": 1}), 409, "cannot be undone"),
        (client.post("http://127.0.0.1/api/other/boxes/0", json=decision), 409, "another review"),
    ]:
        assert (response.status_code, words in response.json()["detail"]) == (status, True), response.text
    assert review.progress()["revision"] == 0


@pytest.mark.slow
def test_the_command_is_guarded_and_stops_cleanly(clean, serving):
    with serving(clean().out, "--token", "secret") as (process, url), httpx2.Client(trust_env=False) as client:
        assert client.get(f"{url}api").status_code == 401
        client.headers["Authorization"] = "Bearer secret"
        box = f"{url}api/{client.get(f'{url}api').json()['id']}/boxes/0"
        decision = {"verdict": "rejected", "seen": 0}
        assert client.post(box, json=decision, headers={"Origin": "http://other.invalid"}).status_code == 403
        assert client.post(box, json=decision).json()["box"]["verdict"] == "rejected"
        process.terminate()
        assert (process.wait(), "not applied yet" in process.stderr.read()) == (0, True)
