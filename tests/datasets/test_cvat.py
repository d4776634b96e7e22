"""CVAT XML, for images and for video."""

import logging

import pytest
from file_trees import tree
from hypothesis import given, settings
from hypothesis import strategies as st
from shapes import write_tree

from runtime import InputError
from runtime.datasets import read_dataset
from runtime.datasets.formats import open_dataset

OLD, NEW = 'xtl="10.00" ytl="12.50" xbr="50.00" ybr="40.00"', 'xtl="12.25" ytl="14.00" xbr="47.50" ybr="38.13"'
BOX, MOVED = [10, 12.5, 50, 40], [12.25, 14, 47.5, 38.126]
IMAGES = f"""<?xml version="1.0" encoding="utf-8"?>
<annotations>
  <version>1.1</version>
  <meta><task><size>2</size><mode>annotation</mode></task></meta>
  <!-- <box {OLD}> -->
  <image id="0" name="day 1/a.png" width="80" height="60">
    <tag label="sunny" source="manual"></tag>
    <box label="café &amp; tea" source="manual" occluded="1" {OLD} z_order="2" group_id="4">
      <attribute name="note">xtl="3"</attribute>
    </box>
    <box label="cup" {OLD} rotation="30.00"></box>
    <polygon label="cup" points="1.00,2.00;30.00,4.00;9.00,20.00"></polygon>
    <mask label="cup" rle="1, 2" left="3" top="4" width="5" height="6"></mask>
    <skeleton label="hand"><points label="thumb" points="3.00,4.00"></points></skeleton>
    <ellipse label="plate" cx="9" cy="9" rx="4" ry="4"></ellipse>
    <box label="cup" xtl="1" ytl="2" xbr="30" ybr="40" rotation="0.00"/>
  </image>
  <image id="1" name="b.png" width="80" height="60"></image>
</annotations>
"""
EXPORT = {"annotations.xml": IMAGES, "images/day 1/a.png": None, "images/b.png": None}


def tracks(meta, *frames, track=""):
    """One track. Its first box is a keyframe, its last marks the end, and the others are interpolated."""
    flags = ['keyframe="1" outside="0"', *['keyframe="0" outside="0"'] * (len(frames) - 2), 'keyframe="1" outside="1"']
    boxes = "".join(f'<box frame="{n}" {flag} {OLD}></box>\n' for n, flag in zip(frames, flags, strict=True))
    return f'<annotations><meta>{meta}</meta><track id="7" label="car" {track}>\n{boxes}</track></annotations>'


SIZE = "<original_size><width>80</width><height>60</height></original_size>"
VIDEO = f"<job><mode>interpolation</mode><start_frame>0</start_frame><stop_frame>3</stop_frame></job>{SIZE}"
FRAMES = {f"images/frame_{number:06d}.PNG": None for number in range(4)}


def first_row_of(*numbers):
    return lambda number: {0: MOVED} if number in numbers else {}


@pytest.mark.parametrize("entry", ["", "annotations.xml"])
def test_every_shape_is_read_with_the_reason_why_it_may_not_move(tmp_path, entry):
    first, second = read_dataset(write_tree(tmp_path, EXPORT) / entry)
    assert (first.path, second.path) == (tmp_path / "images/day 1/a.png", tmp_path / "images/b.png")
    assert first.labels == ("café & tea", "cup", "cup", "cup", "hand", "plate", "cup")
    assert first.shapes == ("", "rotation", "polygon", "polygon", "keypoints", "other shape", "")
    assert first.boxes[[0, 2, 3]].tolist() == [BOX, [1, 2, 30, 20], [3, 4, 8, 10]]


def test_an_export_is_copied_with_only_the_moved_numbers_changed(tmp_path):
    root = write_tree(tmp_path / "in", EXPORT)
    open_dataset(root).write(tmp_path / "out", first_row_of(0))
    expected = IMAGES.replace(f'occluded="1" {OLD}', f'occluded="1" {NEW}')
    assert tree(tmp_path / "out") == tree(root) | {"annotations.xml": expected.encode()}


@settings(max_examples=40)
@given(
    st.permutations(range(5)),
    st.sampled_from("\"'"),
    st.sampled_from([" ", "\r\n\t", "  "]),
    st.sampled_from(["=", " = "]),
    st.sampled_from(["a>b", " xtl=`5` ", "é/>", "日本"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-be"]),
)
def test_any_spelling_of_a_box_keeps_its_other_bytes(tmp_path_factory, order, quote, space, equals, label, encoding):
    def text(*numbers):
        names, values = ("label", "xtl", "ytl", "xbr", "ybr"), (label.replace("`", "\"'".replace(quote, "")), *numbers)
        box = f"<box{''.join(f'{space}{names[n]}{equals}{quote}{values[n]}{quote}' for n in order)}/>"
        return f'<annotations><image name="a.png">{box}{space}{box}</image></annotations>'.encode(encoding)

    folder = write_tree(tmp_path_factory.mktemp("cvat"), {"in.xml": text(*BOX)})
    open_dataset(folder / "in.xml").write(folder / "out.xml", lambda _: {1: MOVED, 0: MOVED})
    assert (folder / "out.xml").read_bytes() == text("12.25", "14.00", "47.50", "38.13")


def test_a_track_keeps_its_id_and_a_moved_box_becomes_a_keyframe(tmp_path, caplog):
    caplog.set_level(logging.INFO, "tightbox")
    text = tracks(VIDEO, 0, 1, 2, 3)
    root = write_tree(tmp_path / "in", {"annotations.xml": text, **FRAMES})
    dataset = open_dataset(root)
    assert [(each.path.name, each.size) for each in dataset.samples] == [
        (f"frame_00000{number}.PNG", (80, 60)) for number in range(3)
    ]
    assert dataset.row_id(1, 0) == "track 7"
    assert 'outside="1") are left alone: 1.' in caplog.text
    dataset.write(tmp_path / "out", first_row_of(1))
    expected = text.replace(f'"1" keyframe="0" outside="0" {OLD}', f'"1" keyframe="1" outside="0" {NEW}')
    assert expected != text
    assert tree(tmp_path / "out") == tree(root) | {"annotations.xml": expected.encode()}


def test_a_projects_subsets_have_their_own_folders_and_splits(tmp_path):
    images = "".join(f'<image name="frame_000000" subset="{name}"/>' for name in ("Train", "Validation"))
    files = {f"images/{name}/frame_000000.jpg": None for name in ("Train", "Validation")}
    samples = read_dataset(write_tree(tmp_path, {"annotations.xml": f"<annotations>{images}</annotations>", **files}))
    assert [(each.path, each.split) for each in samples] == list(
        zip(map(tmp_path.joinpath, files), ("train", "val"), strict=True)
    )


def test_a_projects_track_has_the_size_of_its_own_task(tmp_path):
    tasks = f"<task><id>1</id>{SIZE.replace('80', '800')}</task><task><id>2</id>{SIZE}</task>"
    text = tracks(f"<project><tasks>{tasks}</tasks></project>", 5, 6, track='task_id="2" subset="Test"')
    (sample,) = read_dataset(write_tree(tmp_path, {"annotations.xml": text, "images/Test/frame_000005.PNG": None}))
    assert (sample.size, sample.split) == ((80, 60), "test")


OF_IMAGES = (
    "<task><size>3</size><mode>annotation</mode><start_frame>4</start_frame><frame_filter>step=2</frame_filter></task>"
)


def test_tracks_on_image_files_follow_the_order_of_their_names(tmp_path):
    files = {f"images/frame_00000{number}.png": None for number in (6, 7, 8)}
    samples = read_dataset(write_tree(tmp_path, {"annotations.xml": tracks(OF_IMAGES, 4, 6, 8), **files}))
    assert [each.path.name for each in samples] == ["frame_000006.png", "frame_000007.png"]


@pytest.mark.parametrize(
    ("text", "names", "message"),
    [
        (tracks(OF_IMAGES, 4, 6), ["1", "2", "10"], "order of those is not clear"),
        (tracks(OF_IMAGES, 4, 6), ["1", "2"], "number 3 images, but .* holds 2"),
        (tracks(VIDEO, 1, 2), [f"frame_00000{number}" for number in range(1, 5)], "-start_number 0"),
        (tracks(VIDEO, "one", 2), [], "frame number of track 7 is 'one'"),
        (tracks(VIDEO, 0, 1), [], "missing image, .*frame_000000.PNG"),
        (tracks(VIDEO, 0, 1).replace("10.00", "10,00"), [], "'frame_000000', track 7: xtl is '10,00'"),
        (tracks(VIDEO, 0, 1).replace("10.00", "70"), [], "xbr < xtl"),
        ("<annotations><image/></annotations>", [], "<image> 1 has no name"),
        (IMAGES[:-30], [], "not valid XML"),
    ],
    ids=range(9),
)
def test_what_cannot_be_placed_is_refused_with_the_cause(tmp_path, text, names, message):
    write_tree(tmp_path, {"annotations.xml": text} | {f"images/{name}.png": None for name in names})
    with pytest.raises(InputError, match=message):
        read_dataset(tmp_path)


def test_an_invalid_box_is_named_and_keeps_its_place(tmp_path, caplog):
    write_tree(tmp_path, EXPORT | {"annotations.xml": IMAGES.replace('xbr="30"', "")})
    assert read_dataset(tmp_path)[0].shapes[-1] == "invalid"
    assert "'day 1/a.png', shape 7: xbr is missing" in caplog.text
    assert open_dataset(tmp_path, boxes=False).faults == []
