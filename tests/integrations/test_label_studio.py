"""The real Label Studio drives `tightbox serve`. Run it with `make test-label-studio`."""

import io
import os
import socket
import subprocess
import time
from contextlib import contextmanager

import httpx2
import numpy as np
import pytest
from PIL import Image
from servers import serving

from runtime.serving.label_studio.predictions import MAX_BATCH_TASKS

pytestmark = pytest.mark.slow

EMAIL, PASSWORD, LEGACY_TOKEN = "test@example.com", "tight-boxes-1", "0123456789abcdef"
SETTINGS = {
    "COLLECT_ANALYTICS": "false",
    "SENTRY_DSN": "",
    "FRONTEND_SENTRY_DSN": "",
    "LATEST_VERSION_CHECK": "false",
    "ML_BLOCK_LOCAL_IP": "false",
    # The defaults are 1 to 3 s, which a busy machine can miss.
    **dict.fromkeys(["ML_CONNECTION_TIMEOUT", "ML_TIMEOUT_HEALTH", "ML_TIMEOUT_SETUP"], "60"),
}
CONFIG = """<View>
  <Image name="image" value="$image"/>
  <RectangleLabels name="label" toName="image"><Label value="block"/></RectangleLabels>
</View>"""
KEYS = ("x", "y", "width", "height")
ROUGH, TIGHT = [10, 22, 45, 62], [15, 30, 35, 45]


@pytest.fixture(scope="module")
def studio(root, tmp_path_factory):
    """A client of a new Label Studio. Any answer but success raises an error."""
    folder = tmp_path_factory.mktemp("label-studio")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = f"start --no-browser --internal-host 127.0.0.1 --port {port} --enable-legacy-api-token"
    account = ["--username", EMAIL, "--password", PASSWORD, "--user-token", LEGACY_TOKEN]
    command = [root / ".venv-label-studio/bin/label-studio", *options.split(), *account, "--data-dir", folder]
    environment = {"PATH": os.environ["PATH"], "HOME": str(folder), **SETTINGS}

    def check(response):
        if response.is_error:
            raise AssertionError(response.read().decode())

    client = httpx2.Client(
        base_url=f"http://127.0.0.1:{port}",
        headers={"Authorization": f"Token {LEGACY_TOKEN}"},
        event_hooks={"response": [check]},
        timeout=300,
        trust_env=False,
    )
    with (
        open(folder / "log.txt", "w") as log,
        subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log) as process,
        client,
    ):
        try:
            while not is_up(client):
                assert process.poll() is None, (folder / "log.txt").read_text()
                time.sleep(0.5)
            yield client
        finally:
            process.kill()


def is_up(client):
    try:
        return client.get("/health/").is_success
    except httpx2.ConnectError:
        return False


@contextmanager
def connected_project(studio, executable, api_key):
    """The ids of a new project and of its model, which is a server that needs a token."""
    options = ("--label-studio", studio.base_url, "--token", "secret", "--threads", 1)
    with serving(executable, *options, LABEL_STUDIO_API_KEY=api_key) as (_, url):
        project = studio.post("/api/projects/", json={"title": "Blocks", "label_config": CONFIG}).json()["id"]
        login = {"auth_method": "BASIC_AUTH", "basic_auth_user": "tightbox", "basic_auth_pass": "secret"}
        settings = {"project": project, "url": url, "title": "tightbox", "is_interactive": True, **login}
        # As the guide says: Label Studio saves the model, and then refuses its own webhook to a local address.
        with pytest.raises(AssertionError, match="reserved network address"):
            studio.post("/api/ml/", json=settings)
        (model,) = studio.get("/api/ml/", params={"project": project}).json()
        assert model["state"] == "CO"
        yield project, model["id"]


def upload(studio, project, count=1):
    """Adds tasks, and returns their ids. The image is stored on its side, and upright it has a block at TIGHT."""
    image, file, exif = Image.new("RGB", (800, 400), "lightgrey"), io.BytesIO(), Image.Exif()
    image.paste("darkred", (120, 120, 400, 300))
    exif[0x0112] = 6
    image.transpose(Image.Transpose.ROTATE_90).save(file, "JPEG", exif=exif)
    files = {f"{number}.jpg": (f"{number}.jpg", file.getvalue()) for number in range(count)}
    return studio.post(f"/api/projects/{project}/import?return_task_ids=true", files=files).json()["task_ids"]


def rectangle(region, rotation=0):
    value = dict(zip(KEYS, ROUGH, strict=True), rotation=rotation, rectanglelabels=["block"])
    names = {"id": region, "type": "rectanglelabels", "from_name": "label", "to_name": "image"}
    return {**names, "original_width": 800, "original_height": 400, "value": value}


def assert_tight(result):
    np.testing.assert_allclose([result["value"][key] for key in KEYS], TIGHT, atol=2)
    assert result["value"]["rectanglelabels"] == ["block"]


def test_interactive_with_a_personal_access_token(studio, executable):
    with connected_project(studio, executable, studio.post("/api/token/").json()["token"]) as (project, model):
        (task,) = upload(studio, project)
        request = {"task": task, "context": {"result": [rectangle("drawn")]}}
        (result,) = studio.post(f"/api/ml/{model}/interactive-annotating", json=request).json()["data"]["result"]
    assert_tight(result)


@pytest.mark.parametrize("count", [3, MAX_BATCH_TASKS + 1])
def test_a_batch_adds_predictions_and_keeps_the_annotations(studio, executable, count):
    given = [rectangle("upright"), rectangle("turned", rotation=30)]
    with connected_project(studio, executable, LEGACY_TOKEN) as (project, _):
        first, *_, last = upload(studio, project, count)
        for task in (first, last):
            studio.post(f"/api/tasks/{task}/annotations/", json={"result": given})
        action = {"id": "retrieve_tasks_predictions", "project": project}
        studio.post("/api/dm/actions", params=action, json={"selectedItems": {"all": True, "excluded": []}})
    predictions = studio.get("/api/predictions/", params={"project": project}).json()
    assert sorted(each["task"] for each in predictions) == [first, last]
    for prediction in predictions:
        upright, turned = prediction["result"]
        assert_tight(upright)
        assert turned == given[1]
        assert 0.5 < prediction["score"] <= 1
        assert [each["result"] for each in studio.get(f"/api/tasks/{prediction['task']}/annotations/").json()] == [
            given
        ]
