"""The model backend, against stand-ins. tests/integrations has the real Label Studio."""

import base64
import io
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
from PIL import Image

from runtime import InputError
from runtime.serving.label_studio.fetching import ImageFetcher
from runtime.serving.label_studio.tasks import ImageTags, Task
from runtime.serving.limits import Limits

CONFIG = '<View><Image name="img" value="$photo"/><RectangleLabels name="label" toName="img"/></View>'
KEYS = ("x", "y", "width", "height")
ROUGH, TIGHT = [10, 22, 45, 62], [15, 30, 35, 45]


def drawing(orientation=1):
    """A data URL of an image that upright is 400 x 200, with a block at TIGHT."""
    image, file, exif = Image.new("RGB", (400, 200), "white"), io.BytesIO(), Image.Exif()
    image.paste("darkred", (60, 60, 200, 150))
    exif[0x0112] = orientation
    (image.transpose(Image.Transpose.ROTATE_90) if orientation == 6 else image).save(file, "JPEG", exif=exif)
    return "data:image/jpeg;base64," + base64.b64encode(file.getvalue()).decode()


def rectangle(region, box=ROUGH, rotation=0, **others):
    value = dict(zip(KEYS, box, strict=True), rotation=rotation, rectanglelabels=["block"])
    return {"id": region, "type": "rectanglelabels", "from_name": "label", "to_name": "img", "value": value, **others}


def box_of(result):
    return [result["value"][key] for key in KEYS]


def task(*results, photo=None, **others):
    return {"id": 1, "data": {"photo": photo or drawing()}, "annotations": [{"result": results}], **others}


def predict(client, *tasks, drawn=None):
    context = None if drawn is None else {"result": drawn}
    return client.post("/predict", json={"tasks": tasks, "label_config": CONFIG, "params": {"context": context}})


@pytest.mark.parametrize(("orientation", "box"), [(1, ROUGH), (6, ROUGH), (1, [55, 84, -45, -62])])
def test_a_drawn_rectangle_comes_back_tight(start, orientation, box):
    drawn = rectangle("a", box, original_width=400, original_height=200)
    (prediction,) = predict(start(), task(photo=drawing(orientation)), drawn=[drawn]).json()["results"]
    (result,) = prediction["result"]
    np.testing.assert_allclose(box_of(result), TIGHT, atol=2)
    assert (result["id"], result["value"]["rectanglelabels"]) == ("a", ["block"])
    assert 0.5 < result["score"] == prediction["score"] <= 1


def test_finished_regions_stay_and_waiting_ones_are_suggested_again(start):
    client, by_hand, turned = start(), rectangle("hand", [70, 10, 20, 20]), rectangle("turned", rotation=30)

    def suggested(*drawn):
        return {each["id"]: each for each in predict(client, task(), drawn=drawn).json()["results"][0]["result"]}

    first = suggested(by_hand, rectangle("a"))
    assert list(first) == ["a"]
    second = suggested(by_hand, rectangle("a"), turned)
    assert (second["a"], second["turned"]["value"], len(second)) == (first["a"], turned["value"], 2)
    assert list(suggested(by_hand, first["a"], rectangle("b", [80, 60, 10, 20]))) == ["b"]


def test_a_batch_changes_only_the_upright_rectangles(start, caplog):
    shape = rectangle("a", type="rectangle", meta={"text": ["note"]})
    choice = {"id": "a", "type": "choices", "to_name": "img", "value": shape["value"] | {"choices": ["occluded"]}}
    others = [
        rectangle("turned", rotation=30),
        {"id": "point", "type": "keypoint", "to_name": "img", "value": {"x": 1, "y": 2, "width": 0.3}},
        {"type": "relation", "from_id": "a", "to_id": "point"},
    ]
    annotations = [
        {"result": [shape, choice, *others], "updated_at": "2026-02"},
        {"result": [rectangle("older")], "updated_at": "2026-01"},
        {"result": [], "updated_at": "2026-03", "was_cancelled": True},
    ]
    ours = {"result": [rectangle("ours")], "model_version": "tightbox-0"}
    detected = task(annotations=[], predictions=[{"result": [rectangle("detected")]}, ours])
    tasks = task(annotations=annotations), task(), task(rectangle("a"), photo="data:,text", id=7), detected
    labelled, empty, broken, from_detector = predict(start(), *tasks).json()["results"]
    np.testing.assert_allclose(box_of(labelled["result"][0]), TIGHT, atol=2)
    assert box_of(labelled["result"][1]) == box_of(labelled["result"][0])
    assert (labelled["result"][0]["meta"], labelled["result"][1]["value"]["choices"]) == (shape["meta"], ["occluded"])
    assert labelled["result"][2:] == others
    assert empty == broken == []
    assert "Task 7 gets no prediction" in caplog.text
    assert "1 rotated" in caplog.text
    assert from_detector["result"][0]["id"] == "detected"


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (task(rectangle("a"), photo="/data/upload/1/a.jpg"), "--label-studio"),
        (task(rectangle("a"), photo="file:///etc/hostname"), "not a web address"),
        (task(rectangle("a"), photo="http://[bad"), "cannot be read"),
        (task(rectangle("a"), data={}), "no 'photo'"),
        (task(rectangle("a", to_name="other")), "no <Image>"),
        (task(rectangle("a", [1, 2, None, 4])), "needs a number"),
        (task(rectangle("a", value=None)), "needs a number"),
        (task(rectangle("a", original_width=200, original_height=400), photo=drawing(6)), "EXIF rotation"),
    ],
)
def test_a_task_that_cannot_be_used_is_told_the_cause(start, bad, cause):
    response = predict(start(), bad)
    assert response.status_code == 400
    assert cause in response.json()["detail"]


@pytest.mark.parametrize(
    ("tag", "data", "url"),
    [
        ('value="$a"', {"$undefined$": "u"}, "u"),
        ('value="$a.b[1]"', {"a": {"b": ["t", "u"]}}, "u"),
        ('value="http://images.test/$a"', {"a": 7}, "http://images.test/7"),
        ('valueList="$a"', {"a": ["t", "u"]}, "u"),
    ],
)
def test_where_the_configuration_says_the_image_is(tag, data, url):
    tags = ImageTags(f'<View><Image name="img" {tag}/></View>')
    assert tags.url(Task(data=data), {"to_name": "img", "item_index": 1}) == url


@pytest.fixture
def site():
    """Starts a server. `answer` takes a request and gives a status, and a body or a place to redirect to."""
    servers = []

    def start(answer):
        seen = []

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                seen.append((self.path, self.headers["Authorization"]))
                self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                status, text = answer(self)
                self.send_response(status)
                self.send_header("Location", text if status == 302 else "")
                self.end_headers()
                self.wfile.write(text.encode())

            do_POST = do_GET

        servers.append(HTTPServer(("127.0.0.1", 0), Handler))
        threading.Thread(target=servers[-1].serve_forever, args=[0.01], daemon=True).start()
        return f"http://127.0.0.1:{servers[-1].server_port}", seen

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


def test_only_named_origins_are_fetched_from_and_only_label_studio_gets_the_key(site):
    storage, storage_saw = site(lambda _: (200, "pixels"))
    studio, studio_saw = site(lambda _: (302, f"{storage}/signed"))
    other = storage.removeprefix("http://")
    for url in (f"{storage}/a", f"//{other}/a", f"{studio}@{other}/a", "/data/upload/a.jpg", "s3://bucket/a.jpg"):
        with pytest.raises(InputError, match=f"--image-origin {storage}"):
            ImageFetcher(Limits(), studio, "key").fetch(url, 5)
    assert storage_saw == []
    assert studio_saw[-1] == ("/tasks/5/resolve/?fileuri=czM6Ly9idWNrZXQvYS5qcGc%3D", "Token key")
    assert ImageFetcher(Limits(), studio, "key", [storage]).fetch("/data/upload/a é%20.jpg") == b"pixels"
    assert (studio_saw[-1], storage_saw) == (("/data/upload/a%20%C3%A9%20.jpg", "Token key"), [("/signed", None)])


def test_setup_cannot_name_an_origin(start, site):
    studio, seen = site(lambda _: (200, "pixels"))
    client = start()
    assert client.post("/setup", json={"hostname": studio, "access_token": "key"}).json()["model_version"]
    for photo in ("/data/upload/a.jpg", f"{studio}/a.jpg"):
        assert predict(client, task(rectangle("a"), photo=photo)).status_code == 400
    assert seen == []


def test_a_personal_access_token_is_traded_again_when_it_has_expired(site):
    valid = ["first"]

    def answer(request):
        if request.path == "/studio/api/token/refresh/":
            return (200, json.dumps({"access": valid[0]})) if b"a.b.c" in request.body else (401, "")
        return (200, "pixels") if request.headers["Authorization"] == f"Bearer {valid[0]}" else (401, "")

    studio, seen = site(answer)
    fetcher = ImageFetcher(Limits(), f"{studio}/studio", "a.b.c\n")
    assert fetcher.fetch("/a") == fetcher.fetch("/a") == b"pixels"
    assert len(seen) == 3
    valid[0] = "second"
    assert fetcher.fetch("/a") == b"pixels"
    with pytest.raises(InputError, match="LABEL_STUDIO_API_KEY"):
        ImageFetcher(Limits(), f"{studio}/studio", "x.y.z").fetch("/a")


@pytest.mark.parametrize(("answer", "cause"), [((302, "/a"), "redirects"), ((404, ""), "404"), ((200, "x" * 11), "MB")])
def test_a_fetch_that_fails_names_the_cause(site, answer, cause):
    studio, _ = site(lambda _: answer)
    with pytest.raises(InputError, match=cause):
        ImageFetcher(Limits(max_body_bytes=10), studio).fetch("/a")
