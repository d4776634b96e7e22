"""/refine, /propose, /detect and /metrics, and the scene cache behind them."""

import asyncio
import io
import json
import threading

import pytest
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families

from runtime import Detector, Refiner
from runtime.serving.limits import Limits
from runtime.serving.scenes import SceneCache
from runtime.serving.workers import Models, Workers

BOX = "[[60, 60, 330, 460]]"


def metrics_of(client):
    families = text_string_to_metric_families(client.get("/metrics").text)
    return {(each.name, *each.labels.values()): each.value for family in families for each in family.samples}


def png(size, shade=0):
    file = io.BytesIO()
    Image.new("L", size, shade).save(file, "PNG")
    return file.getvalue()


@pytest.mark.parametrize(
    ("boxes", "options"),
    [
        ([[60, 60, 330, 460], [600, 600, 700, 700]], {}),
        ([], {}),
        ([[0.1, 0.1, 0.5, 0.8]], {"box_format": "xywh", "units": "normalized", "prior": "loose", "margin": 3}),
        ([[60, 60, 330, 460], [70, 50, 340, 470]], {"iterations": 1, "independent": True}),
        ([[60, 60, 330, 460]], {"max_move": 0.01}),
    ],
)
def test_refine_gives_the_refiners_result(start, refiner, jpeg, boxes, options):
    response = start().post("/refine", files={"image": jpeg}, data={"boxes": json.dumps(boxes), **options})
    assert response.json() == refiner.refine(jpeg, boxes, **options).to_dict()


def test_a_requests_options_win_over_the_servers(start, refiner, jpeg):
    client = start(defaults={"margin": 5})
    for data, margin in (({}, 5), ({"margin": ""}, 5), ({"margin": 0}, 0)):
        response = client.post("/refine", files={"image": jpeg}, data={"boxes": BOX, **data})
        assert response.json() == refiner.refine(jpeg, json.loads(BOX), margin=margin).to_dict()


def test_propose(start, refiner, jpeg):
    response = start().post("/propose", files={"image": jpeg}, data={"top_k": 3, "units": "normalized"})
    assert response.json() == refiner.propose(jpeg, 3, units="normalized").to_dict()


def test_detect(start, root, jpeg):
    assert "--detector" in start().post("/detect", files={"image": jpeg}).json()["detail"]
    detector = Detector(root / "tests/stored/v3/detector/bundle", "onnxruntime", threads=1)
    answer = start(detector=detector).post("/detect", files={"image": jpeg}, data={"min_score": 0, "top_k": 2}).json()
    assert len(answer["labels"]) == 2
    assert answer == detector.detect(jpeg, 0, top_k=2).to_dict()


def test_a_bad_request_is_told_the_cause(start, jpeg):
    client, image = start(max_pixels=300_000), {"image": jpeg}
    cases = [
        (image, {}, 422, "boxes is missing"),
        ({"photo": jpeg}, {"boxes": BOX}, 422, "image is missing"),
        ({"image": (None, "/etc/hostname")}, {"boxes": BOX}, 422, "image must be a file"),
        (image | {"boxes": BOX.encode()}, {}, 422, "boxes must be text"),
        (image, {"boxes": BOX, "box-format": "xywh"}, 422, "box-format is not a field"),
        (image, {"boxes": BOX, "margin": "wide"}, 422, "margin"),
        (image, {"boxes": BOX, "margin": "nan"}, 400, "margin"),
        (image, {"boxes": BOX, "units": "cm"}, 400, "units must be one of"),
        (image, {"boxes": BOX, "prior": "tests/stored/v4/prior.json"}, 400, "prior must be one of"),
        (image, {"boxes": [BOX, BOX]}, 400, "2 times"),
        (image, {"boxes": "60,60,330,460"}, 400, "not JSON"),
        (image, {"boxes": "[" * 100_000}, 400, "not JSON"),
        (image, {"boxes": "[60, 60, 330, 460]"}, 400, "in a list"),
        (image, {"boxes": '{"a": 1}'}, 400, "boxes must"),
        (image, {"boxes": "null"}, 400, "boxes must"),
        (image, {"boxes": "[[1, 2, NaN, 4]]"}, 400, "NaN"),
        (image, {"boxes": "[[9, 9, 1, 1]]"}, 400, "x2 < x1"),
        (image, {"boxes": json.dumps([[1, 2, 3, 4]] * 5001)}, 400, "over the limit"),
        ({"image": b""}, {"boxes": BOX}, 400, "not an image"),
        ({"image": jpeg[:999]}, {"boxes": BOX}, 400, "cut short"),
        ({"image": png((600, 501))}, {"boxes": BOX}, 413, "--max-megapixels"),
    ]
    for files, data, status, cause in cases:
        response = client.post("/refine", files=files, data=data)
        assert (response.status_code, cause in response.json()["detail"]) == (status, True), response.text
    assert "multipart" in client.post("/refine", json={"boxes": []}).json()["detail"]
    assert "in the address" in client.post("/refine?units=0-1000", files=image, data={"boxes": BOX}).json()["detail"]


def test_a_body_over_the_limit_is_refused_whether_or_not_it_states_its_length(start, jpeg):
    client = start(max_body_bytes=10_000)
    stated = client.build_request("POST", "/refine", files={"image": jpeg}, data={"boxes": BOX})
    chunked = client.post(
        "/refine", content=iter([stated.read()]), headers={"Content-Type": stated.headers["Content-Type"]}
    )
    for response in (client.send(stated), chunked):
        assert (response.status_code, "--max-body" in response.json()["detail"]) == (413, True)


def test_a_second_box_on_an_image_finds_its_scene(start, jpeg):
    client = start()
    answers = [client.post("/refine", files={"image": jpeg}, data={"boxes": BOX}).json() for _ in range(2)]
    client.get("/no/such/page")
    assert answers[0] == answers[1]
    metrics = metrics_of(client)
    assert metrics["tightbox_scene_cache_hits_total",] == metrics["tightbox_scene_cache_misses_total",] == 1
    assert metrics["tightbox_requests_total", "/refine", "200"] == 2
    assert metrics["tightbox_requests_total", "other", "404"] == 1


def test_the_cache_drops_the_least_recently_used_to_stay_in_its_limit(refiner):
    cache = SceneCache([refiner], Limits(cache_bytes=15_000_000))
    a, b, c = (png((1000, 1000), shade) for shade in range(3))
    scenes = [cache.scene(file, refiner) for file in (a, b, a, c, png((2000, 2000)), a, b)]
    assert scenes[0] is scenes[2] is scenes[5]
    assert scenes[1] is not scenes[6]
    assert 2 * 4 * 1000 * 1000 < cache.bytes <= 15_000_000


def test_a_lone_call_gets_every_cpu_and_overlapping_calls_get_one_each(monkeypatch, jpeg):
    monkeypatch.setattr("runtime.serving.workers.usable_cpus", lambda: 2)
    workers = Workers(lambda threads: Models(Refiner(backend="onnxruntime", threads=threads)), Limits())

    both_running = threading.Barrier(2, timeout=30)

    def threads_of(chosen, scene):
        assert chosen.scene_of(scene, "rgb") is scene
        return chosen.threads

    def read_when_both_run():
        both_running.wait()
        return jpeg

    async def calls():
        lone = await workers.with_refiner(lambda: jpeg, threads_of)
        return lone, await asyncio.gather(*(workers.with_refiner(read_when_both_run, threads_of) for _ in range(2)))

    lone, (_, second) = asyncio.run(calls())
    workers.close()
    assert (lone, second, workers.cache.misses) == (2, 1, 1)
