"""Downloading a backbone from a stand-in for the hub, on loopback. The hub's client reads its settings at import."""

import json
import os
import re
import shutil
import socket
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runtime import BundleError
from runtime.bundles.gaps import cut_gaps, fill_gaps
from runtime.bundles.manifest import read_detector_bundle

BUNDLE = Path(__file__).parents[1] / "stored/v6/detector/bundle"
BACKBONE = read_detector_bundle(BUNDLE).backbone
WEIGHTS = (Path(__file__).parents[1] / "stored/v3/trunk/model.safetensors").read_bytes()
URL_PATH = f"/{BACKBONE.repo}/resolve/{BACKBONE.revision}/{BACKBONE.file}"


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self, length=None):
        self.send_response(200 if self.path == URL_PATH else 404)
        self.send_header("X-Repo-Commit", BACKBONE.revision)
        self.send_header("ETag", BACKBONE.sha256)
        self.send_header("Content-Length", str(len(WEIGHTS) if length is None else length))
        self.end_headers()
        self.server.requests += [self.command] * (self.path == URL_PATH)

    def do_GET(self):
        body = self.server.body if self.path == URL_PATH else b""
        self.do_HEAD(len(body))
        self.wfile.write(body[:1000])
        if body:
            self.server.started.set()
            self.server.may_finish.wait()
            self.wfile.write(body[1000:])

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    server.body, server.requests, server.handle_error = WEIGHTS, [], lambda *_: None
    server.started, server.may_finish = threading.Event(), threading.Event()
    server.may_finish.set()
    for name in [name for name in os.environ if re.match(r"HF_|HUGGING_?FACE|\w+_proxy", name, re.IGNORECASE)]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hub"))
    monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
    threading.Thread(target=server.serve_forever, args=[0.01]).start()
    yield server
    server.may_finish.set()
    server.shutdown()
    server.server_close()


@pytest.fixture
def start(executable, photo_file):
    command = [executable, "detect", photo_file, "--model", BUNDLE, "--min-score", "0", "--threads", "1"]
    return lambda: subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def finish(process, fails=False):
    """Its messages."""
    output, messages = process.communicate()
    assert (process.returncode, "Traceback" in messages) == (int(fails), False), messages
    assert output == "" if fails else json.loads(output)["labels"]
    return messages


@pytest.mark.slow
def test_two_processes_at_once_share_one_download_and_a_later_one_asks_nothing(hub, start):
    hub.may_finish.clear()
    first = start()
    assert hub.started.wait(60)
    second = start()
    assert "Downloading the backbone" in second.stderr.readline()
    hub.may_finish.set()
    finish(first), finish(second)
    assert hub.requests.count("GET") == 1
    hub.requests.clear()
    assert (finish(start()), hub.requests) == ("", [])


@pytest.mark.slow
def test_no_killed_short_or_wrong_download_is_taken_for_the_file(hub, start):
    hub.may_finish.clear()
    with start() as killed:
        assert hub.started.wait(60)
        killed.kill()
    hub.may_finish.set()
    hub.body = WEIGHTS[:-1]
    assert "cannot download the backbone" in finish(start(), fails=True)
    hub.body = WEIGHTS[:-1] + bytes([WEIGHTS[-1] ^ 1])
    assert "the server sent a file that fails its checksum" in finish(start(), fails=True)
    hub.body = WEIGHTS
    assert "so it is downloaded again" in finish(start())


@pytest.mark.slow
def test_with_no_network_the_error_says_what_to_fetch_and_where_to_put_it(hub, start, monkeypatch):
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{refusing.getsockname()[1]}")
        url, path = re.fullmatch(r"Error: .* fetch (\S+) .* save it as '(.*)'\n", finish(start(), fails=True)).groups()
        assert url.endswith(URL_PATH)
        Path(path).parent.mkdir(parents=True)
        Path(path).write_bytes(WEIGHTS[:-1])
        assert "the cached copy fails its checksum" in finish(start(), fails=True)
        Path(path).write_bytes(WEIGHTS)
        assert finish(start()) == ""


@pytest.mark.parametrize("edit", [{"revision": "main"}, {"file": "../x"}, {"repo": "../.."}, {"sha256": 1}, {"a": 1}])
def test_a_manifest_must_pin_its_backbone(edit, tmp_path):
    file = shutil.copytree(BUNDLE, tmp_path / "bundle") / "manifest.json"
    manifest = json.loads(file.read_text())
    file.write_text(json.dumps(manifest | {"backbone": manifest["backbone"] | edit}))
    with pytest.raises(BundleError, match=r"damaged manifest\.json"):
        read_detector_bundle(file.parent)


@given(st.lists(st.tuples(st.binary(), st.binary())), st.binary())
def test_filling_gaps_undoes_cutting_them(pairs, tail):
    graph = b"".join(kept + weight for kept, weight in pairs) + tail
    other_file = b"".join(weight for _, weight in reversed(pairs))
    stored = cut_gaps(graph, [(weight, other_file.index(weight)) for _, weight in pairs])
    assert len(stored.partition(b"\n")[2]) == len(graph) - len(other_file)
    assert fill_gaps(stored, other_file) == graph
