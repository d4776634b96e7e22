"""The page, in a real browser."""

import json
import shutil
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

NAMES = ['<img src=x onerror="document.title=1">&amp;', "白血球 عملة " + "long name " * 40 + "end"]


@pytest.fixture
def open_page(browser):
    """A laptop's window. The page may ask only its own server for anything, and its scripts may not fail."""
    faults = []

    def open_one(url):
        page = browser.new_page(viewport={"width": 1366, "height": 657})
        page.on("pageerror", faults.append)
        page.on("request", lambda request: request.url.startswith(url) or faults.append(request.url))
        page.goto(url)
        return page

    yield open_one
    assert faults == []


def shows(page, index):
    page.wait_for_selector(f"#panes[data-index='{index}']:not(.loading)")


def press(page, key, then_shows):
    page.keyboard.press(key)
    shows(page, then_shows)


def bboxes(path):
    return [row["bbox"] for row in json.loads(path.read_text())["annotations"]]


def test_reject_drag_kill_restart_and_apply(clean, sets, serving, open_page):
    out = clean().out
    given, expected = bboxes(sets["COCO"]), json.loads(out.read_text())
    with serving(out) as (_, url):
        page = open_page(url)
        shows(page, 0)
        press(page, "r", 1)
        press(page, "a", 2)
        press(page, "r", 3)
        press(page, "r", 4)
        press(page, "u", 3)

        left, right = (page.locator(f"#after .handle.{side}").bounding_box() for side in ("left", "right"))
        scale = (right["x"] - left["x"] - 2) / (given[3][2] - 4)  # Each handle lies one screen pixel outside the box.
        x, y = right["x"] + right["width"] / 2, right["y"] + right["height"] / 3
        page.mouse.move(x, y)
        page.mouse.down()
        page.mouse.move(x - 5 * scale, y + 9, steps=3)
        page.mouse.up()
        expect(page.locator("#verdict")).to_have_text("Edited")
        press(page, "a", 4)
        for key in ("2", "ArrowDown", "Shift+ArrowDown", "ArrowUp", "ArrowUp"):
            page.keyboard.press(key)
        press(page, "a", 5)
        expect(page.locator("#counts")).to_have_text("5 of 6 decided")

    page.keyboard.press("r")  # The server was killed.
    expect(page.locator("#toast")).to_contain_text("Not saved. The server does not answer")
    expect(page.locator("#counts")).to_have_text("5 of 6 decided")
    assert json.loads(out.read_text()) == expected

    with serving(out, port=urlsplit(url).port):
        page.reload()
        shows(page, 5)
        page.keyboard.press("p")
        expect(page.locator("#write")).to_be_focused()
        page.keyboard.press("Enter")
        expect(page.locator("#apply-result")).to_have_text("Written. 4 boxes differ from your input.")

    rows, original = expected["annotations"], json.loads(sets["COCO"].read_text())["annotations"]
    rows[0], rows[2] = original[0], original[2]
    dragged = bboxes(out)[3][2]
    assert dragged == pytest.approx(rows[3]["bbox"][2] - 5, abs=0.25)
    rows[3]["bbox"][2] = dragged
    rows[4]["bbox"][1] += 9
    rows[4]["bbox"][3] -= 9
    for row in rows[3:5]:
        row["area"] = pytest.approx(row["bbox"][2] * row["bbox"][3])
    assert json.loads(out.read_text()) == expected


def test_names_two_tabs_a_sample_and_a_whole_filter(clean, sets, serving, open_page):
    document = json.loads(sets["COCO"].read_text())
    for category, name in zip(document["categories"], NAMES, strict=True):
        category["name"] = name
    sets["COCO"].write_text(json.dumps(document))
    with serving(clean().out) as (_, url):
        page, other = open_page(url), open_page(url)
        shows(other, 0)
        for index in (0, 1):
            shows(page, index)
            assert page.locator("#label").text_content() == NAMES[document["annotations"][index]["category_id"]]
            assert page.evaluate("[document.images.length, document.body.scrollWidth]") == [1, 1366]
            expect(page.locator("#next")).to_be_in_viewport(ratio=1)
            press(page, "r", index + 1)

        other.keyboard.press("a")
        expect(other.locator("#toast")).to_contain_text("decided in another tab")
        expect(other.locator("#verdict")).to_have_text("Rejected")

        with page.expect_response("**/images/1?x1=0&y1=0&x2=160&y2=128*"):
            page.keyboard.press("w")
        page.fill("[name=min_quality]", "0.55")
        press(page, "Enter", 3)
        page.keyboard.press("n")
        expect(page.locator("#sample-detail")).to_contain_text("3 of 3 boxes")
        page.wait_for_selector("#panes:not(.loading)")
        page.keyboard.press("a")
        expect(page.locator("#sample-detail")).to_contain_text("95% interval: 5% to 100%. You accepted 1 of 1.")
        page.keyboard.press("b")
        page.get_by_role("button", name="Accept 2").press("Enter")
        expect(page.locator("#counts")).to_have_text("5 of 6 decided")
        page.keyboard.press("u")
        expect(page.locator("#counts")).to_have_text("3 of 6 decided")

        page.fill("[name=min_quality]", "")
        page.keyboard.press("Enter")
        page.select_option("[name=label]", index=1)
        page.click("#draw-sample")
        expect(page.locator("#sample-detail")).to_contain_text("onerror")
        page.reload()
        expect(page.locator("#sample-detail")).to_contain_text("onerror")
        expect(page.locator("#label")).to_have_text(NAMES[0])


def test_the_benchmark_times_every_step(run_benchmark):
    if not any(map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))):
        pytest.skip("needs Chromium on the PATH")
    times = run_benchmark("review", "--boxes", 200, "--size", "320x240", "--repeats", 1)["ms"]
    assert (len(times), [step for step, each in times.items() if not each[0] > 0]) == (7, [])
