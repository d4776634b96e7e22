"""The C++ program and the web page must give a packed file's test vectors. Run this with `make test-examples`."""

import json
import shutil
import subprocess
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

pytestmark = pytest.mark.slow
VECTORS = ("shapes", "tall", "no-boxes")
PATIENCE_MS = 120_000


@pytest.fixture(scope="module")
def site(root, tightbox, tmp_path_factory):
    """The page's folder, as the guide makes it. It also holds the test vectors."""
    folder = shutil.copytree(root / "examples/web", tmp_path_factory.mktemp("examples") / "web")
    (folder / "node_modules").symlink_to(root / ".venv-web/node_modules")
    tightbox("pack", "--out", folder / "refine.onnx", "--test-vectors")
    assert {each.stem for each in folder.glob("refine.vectors/*.json")} == set(VECTORS)
    return folder


def vector(site, name):
    return json.loads((site / f"refine.vectors/{name}.json").read_text())


def assert_matches(expected, refined, quality, changed):
    np.testing.assert_allclose(np.reshape(refined, (-1, 4)), np.reshape(expected["refined"], (-1, 4)), rtol=0, atol=0.1)
    np.testing.assert_allclose(quality, expected["quality"], rtol=0, atol=0.01)
    assert list(changed) == expected["changed"]


@pytest.fixture(scope="module")
def program(root, site):
    prefix, built = root / ".venv-cpp", site.parent / "refine"
    includes = ["-isystem", prefix / "include/onnxruntime/core/session"]
    libraries = [f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-lonnxruntime"]
    source = root / "examples/cpp/refine.cpp"
    subprocess.run(["g++", "-std=c++17", "-Wall", "-Werror", *includes, source, *libraries, "-o", built], check=True)
    return lambda *args: subprocess.run([built, site / "refine.onnx", *args], capture_output=True, text=True)


@pytest.mark.parametrize("name", VECTORS)
def test_the_program_gives_the_test_vectors(program, site, name):
    expected = vector(site, name)
    done = program(site / f"refine.vectors/{name}.ppm", *(",".join(map(str, box)) for box in expected["boxes"]))
    assert (done.returncode, done.stderr) == (0, "")
    rows = np.array(done.stdout.split(), float).reshape(-1, 6)
    assert_matches(expected, rows[:, :4], rows[:, 4], rows[:, 5] == 1)


def test_the_program_reads_a_comment_and_explains_bad_input(program, site, tmp_path):
    whole = (site / "refine.vectors/no-boxes.ppm").read_bytes()
    (tmp_path / "comment.ppm").write_bytes(whole.replace(b"P6\n", b"P6\n# From an editor\n", 1))
    (tmp_path / "short.ppm").write_bytes(whole[:-9])
    assert program(tmp_path / "comment.ppm", "5,5,30,30").stdout.count("\n") == 1
    for arguments, cause in [
        ([tmp_path / "short.ppm"], "cut short"),
        ([tmp_path / "gone.ppm"], "cannot open"),
        ([site / "refine.vectors/shapes.png"], "not an 8-bit binary PPM"),
        ([tmp_path / "comment.ppm", "1,2,3"], "not a box"),
        ([tmp_path / "comment.ppm", "9,9,1,1"], "not a box"),
    ]:
        done = program(*arguments)
        assert (done.returncode, done.stderr.count("\n"), cause in done.stderr) == (1, 1, True), done.stderr


@pytest.fixture
def server(site):
    """A plain file server. `requests` has the line of each request that it got."""

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            running.requests.append(self.requestline)

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=site)) as running:
        running.requests, running.url = [], f"http://127.0.0.1:{running.server_port}/"
        threading.Thread(target=running.serve_forever, daemon=True).start()
        yield running
        running.shutdown()


@pytest.fixture
def page(browser):
    with browser.new_page(viewport={"width": 1200, "height": 760}, reduced_motion="reduce") as opened:
        opened.set_default_timeout(PATIENCE_MS)
        errors = []
        opened.on("pageerror", errors.append)
        yield opened
        assert errors == []


def wait_for_status(page, text):
    expect(page.locator("#status")).to_contain_text(text, timeout=PATIENCE_MS)


def boxes_of(page, kind):
    script = "all => all.map(each => ['x', 'y', 'width', 'height'].map(name => Number(each.getAttribute(name))))"
    boxes = np.reshape(page.eval_on_selector_all(f"rect.{kind}", script), (-1, 4))
    return np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]])


def drag(page, box, size):
    frame = page.locator("#overlay").bounding_box()
    corners = np.reshape(box, (2, 2)) / size * (frame["width"], frame["height"]) + (frame["x"], frame["y"])
    page.mouse.move(*corners[1])
    page.mouse.down()
    page.mouse.move(*corners[0], steps=3)
    page.mouse.up()


def test_the_page_gives_the_test_vectors(page, server, site):
    page.goto(server.url)
    wait_for_status(page, "ready")
    for name in VECTORS:
        expected = vector(site, name)
        page.set_input_files("#file", site / f"refine.vectors/{name}.png")
        width, height = Image.open(site / f"refine.vectors/{name}.png").size
        expect(page.locator("#overlay")).to_have_attribute("viewBox", f"0 0 {width} {height}", timeout=PATIENCE_MS)
        found = page.evaluate("async boxes => (await import('./tightbox.js')).refine(boxes)", expected["boxes"])
        assert_matches(expected, *([each[key] for each in found] for key in ("box", "quality", "changed")))


def test_a_drawn_box_snaps_as_in_python_and_nothing_is_sent(page, server, site, refiner, tmp_path):
    upright, exif = Image.open(site / "refine.vectors/shapes.png"), Image.Exif()
    exif[0x0112] = 6  # Stored on its side, as a phone does.
    upright.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "photo.jpg", exif=exif, quality=95, subsampling=0)
    page.goto(server.url)
    wait_for_status(page, "ready")
    loaded, asked = list(server.requests), []
    page.context.on("request", lambda request: asked.append(request.url))

    dropped = page.evaluate_handle(
        "bytes => { const data = new DataTransfer(); data.items.add(new File([new Uint8Array(bytes)], 'a.jpg')); "
        "return data; }",
        list((tmp_path / "photo.jpg").read_bytes()),
    )
    page.dispatch_event("#stage", "drop", {"dataTransfer": dropped})
    wait_for_status(page, "Drag a rough box")
    drawn = np.array([[35, 100, 290, 365], [340, 180, 590, 420]])
    for count, box in enumerate(drawn, 1):
        drag(page, box, upright.size)
        expect(page.locator("tbody tr")).to_have_count(count, timeout=PATIENCE_MS)
    page.locator("#overlay").click()  # A click draws nothing.

    given = boxes_of(page, "rough")
    np.testing.assert_allclose(given, drawn, atol=1.5)
    expected = refiner.refine(tmp_path / "photo.jpg", given)
    assert expected.changed.all()
    np.testing.assert_allclose(boxes_of(page, "tight"), expected.boxes, atol=1)
    page.click("#undo")
    expect(page.locator("tbody tr")).to_have_count(1, timeout=PATIENCE_MS)
    page.click("#clear")
    expect(page.locator("rect")).to_have_count(0)
    assert (server.requests, asked) == (loaded, [])

    page.set_input_files("#file", {"name": "<b>a</b>.txt", "mimeType": "text/plain", "buffer": b"no image"})
    wait_for_status(page, "cannot read <b>a</b>.txt")


@pytest.mark.parametrize(("missing", "cure"), [("refine.onnx", "tightbox pack"), ("node_modules", "npm install")])
def test_the_page_says_what_is_missing(page, server, site, missing, cure):
    (site / missing).rename(site / "away")
    try:
        page.goto(server.url)
        wait_for_status(page, cure)
    finally:
        (site / "away").rename(site / missing)
