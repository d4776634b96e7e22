"""Image-level labels, in the forms that people have them."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image

from runtime import InputError
from training.data.source import Source
from training.ts2c.data.labels import read_labels

EXPECTED = {"a.png": ["cat"], "b c.png": ["cat", "dining table"], "d.png": []}


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "images").mkdir()
    for shade, name in enumerate(EXPECTED):
        Image.new("L", (8, 6), shade).save(tmp_path / "images" / name)
    return tmp_path


def read(path, **options):
    found = read_labels([Source(path)], **options)
    return {image.path.name: [found.classes[at] for at in image.present] for image in found.images}


def read_text(folder, text, encoding="utf-8", **options):
    (folder / "labels.csv").write_bytes(text.encode(encoding))
    return read(folder / "labels.csv", **options)


@pytest.mark.parametrize(
    "text",
    [
        "file,labels\na.png,cat\nb c.png,cat;dining table\nd.png,\n",
        '\ufeffFile Name,Labels\r\na.png,cat\r\n\r\n,\r\nb c.png,"Cat, dining  table"\r\nd.png\r\n',
        "sep=;\nMy images;\n\nimage;tags\na.png;cat\nb c.png;cat, dining table\nd.png;\n",
        'image;tags\na.png;cat\nb c.png;"cat;dining table"\nd.png;\n',
        "file\tclass\na.png\tcat\nb c.png\tcat|dining table\nd.png\t\n",
        "a.png,cat\nb c.png,cat,dining table\nd.png\n",
        "file,labels\na.png,cat\nb c.png,cat,dining table\nd.png\n",
        "file,label\na.png,cat\nb c.png,cat\nfile,label\nb c.png,dining table\nd.png,\n",
        ",label 1,path,notes,label_2\n0,cat,images\\a.png,dog,\n1,cat,images/b c.PNG,,dining table\n2,,d.png,dim,\n",
        "filename, cat, dining table\na.png, 1, 0\nb c.png, TRUE, x\nd.png, 0,\n",
        "file,labels\na.png,['cat']\nb c.png,\"['cat', 'dining table']\"\nd.png,[]\n",
        "file,labels\na.png,\"('cat',)\"\nb c.png,\"('cat', 'dining table')\"\nd.png,()\n",
        "file,labels\na.png,{'cat'}\nb c.png,{'cat', 'dining table'}\nd.png,set()\n",
        "file,labels\na.png,['cat']\nb c.png,['cat' 'dining table']\nd.png,[]\n",
        "file,labels\na.png,cat\nb c.png,cat\uff0cdining table\nd.png,NA\n",
        "file,labels\na.png,cat\nb c.png,cat\u3001dining table\nd.png,nan\nd.png,None\n",
        "file,label,label_name\na.png,0,cat\nb c.png,0,cat\nb c.png,1,dining table\nd.png,,\n",
        "file,cat,dining table,is_valid\na.png,1,-1,True\nb c.png,1,1,False\nd.png,-1,-1,False\n",
        "a.png,1,2,5,5,cat\nb c.png,0,0,4.5,4,cat\nb c.png,2,2,6,6,dining table\nd.png,,,,,\n",
    ],
)
def test_tables_as_spreadsheets_save_them(folder, text):
    assert read_text(folder, text) == EXPECTED


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("file,class_0,class_1\na.png,1,0\nd.png,0,1\n", [["class_0"], ["class_1"]]),
        ("file,dog\na.png,1\nd.png,-1\n", [["dog"], []]),
        ("file,labels\na.png,[3 17]\nd.png,[4]\n", [["17", "3"], ["4"]]),
        ("file,labels\na.png,traffic light\nd.png,traffic sign\n", [["traffic light"], ["traffic sign"]]),
        ("file,label\na.png,mouse (pet)\nd.png,no\n", [["mouse (pet)"], ["no"]]),
        ("file,label,split\na.png,cat,train\nb c.png,cow,test\nd.png,dog,Train\n", [["cat"], ["dog"]]),
    ],
)
def test_classes_that_could_be_taken_for_something_else(folder, text, expected):
    assert list(read_text(folder, text).values()) == expected


def test_random_tables_give_back_their_labels(folder):
    rng, names = np.random.default_rng(0), ["7", "bär", "o'clock tower", "yes man"]
    for _ in range(40):
        delimiter, joint, ending = (
            rng.choice(list(",;\t")),
            rng.choice([",", "; ", "|"]),
            rng.choice(["\n", "\r\n", "\r"]),
        )
        labels = {
            file: sorted(rng.choice(names, count, replace=False))
            for file, count in zip(EXPECTED, (1, 3, 0), strict=True)
        }
        rows = [("file", "labels"), *((file, f'"{joint.join(each)}"') for file, each in labels.items())]
        assert read_text(folder, ending.join(delimiter.join(row) for row in rows)) == labels


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "names no file"),
        ("file,labels\na,cat\n", "names no file that ends in"),
        ("file,labels\na.png,cat\n,dog\n", "line 3: '' is not an image"),
        ("file,owner,animal\na.png,me,cat\n", "which columns.*'owner'"),
        ("file,labels,notes\na.png,cat,dog,fine\n", "line 2: there are more cells"),
        ('file,labels\na.png,"cat\nd.png,dog\n', "check its quotes"),
        ("file,cat,dog\na.png,1,0\nd.png,0,0\n", "no image has the class 'dog'"),
        ("file,labels\na.png,cat\nd.png,cat\n", "every image has the class 'cat'"),
        ("file,labels\na.png,cat\nb c.png,cat dog\nd.png,dog\n", "'cat dog', and each of its words"),
        ("image,tags\na.png,clear road\nb c.png,haze road\nd.png,clear sea\n", "'clear road'.*a space may separate"),
        ("file,labels\na.png,3 17\nd.png,4\n", "'3 17'.*a space may separate"),
        ("file,label\na.png,1\nd.png,0\n", "are 0 and 1, which may be classes, or mean absent"),
        ("file,score\na.png,0.75\nd.png,2\n", "0.75, which looks like a measurement"),
        ("a.png,1,2,5,5,7\nd.png,1,2,4,4,8\n", "classes or coordinates"),
        ("file,labels\na.png,\n", "no class to learn"),
        ("file,labels\na.png,cat\nx.png,dog\ny.png,\n", r"2 images are missing: .*x\.png.*y\.png"),
    ],
)
def test_a_bad_table_is_named(folder, text, words):
    with pytest.raises(InputError, match=words):
        read_text(folder, text)


def test_another_encoding_a_cut_image_and_a_wrong_class_are_named(folder):
    text = "file,labels\na.png,bär\nd.png,dog\n"
    with pytest.raises(InputError, match="save it as UTF-8"):
        read_text(folder, text, "cp1252")
    with pytest.raises(InputError, match="no image has the class 'cow'; the classes are 'bär', 'dog'"):
        read_text(folder, text, exclude=["cow"])
    assert read_text(folder, text, classes=["Dog"]) == {"a.png": [], "d.png": ["dog"]}
    (folder / "images/d.png").write_bytes((folder / "images/a.png").read_bytes()[:45])
    with pytest.raises(InputError, match=r"an image is unreadable: .*d\.png"):
        read_text(folder, text)


def test_a_folder_for_each_class(folder):
    root = folder / "set"
    for name, labels in EXPECTED.items():
        for label in labels or ["_none"]:
            (root / label / "more").mkdir(parents=True, exist_ok=True)
            shutil.copy(folder / "images" / name, root / label / "more")
    (root / "__MACOSX").mkdir()
    (root / "cat/Thumbs.db").write_text("")
    (root / "notes.json").write_text("{}")
    assert read(root) == EXPECTED
    (root / "dog").mkdir()
    with pytest.raises(InputError, match="no image has the class 'dog'"):
        read(root)
    assert read(root, exclude=["dog"]) == EXPECTED
    shutil.copy(folder / "images/a.png", root)
    with pytest.raises(InputError, match=r"a\.png' is in no class's folder"):
        read(root)


def test_every_type_of_image_in_a_class_folder_is_read_or_named(tmp_path):
    names = {"_none": ["n.png"], "train": ["a.gif", "b.jfif", "c.jp2", "d.ppm"]}
    for label, files in names.items():
        (tmp_path / label).mkdir()
        for name in files:
            Image.new("RGB", (8, 6)).save(tmp_path / label / name)
    assert read(tmp_path) == {"n.png": []} | {name: ["train"] for name in names["train"]}
    (tmp_path / "train/f.heic").write_bytes(b"\0\0\0\x18ftypheic" + bytes(99))
    with pytest.raises(InputError, match=r"f\.heic' is a HEIC.*convert it to PNG"):
        read(tmp_path)


def test_coco_and_voc_need_no_boxes(folder):
    rows = [(0, 1, {"bbox": [5, 5, -1, "?"]}), (1, 1, {}), (1, 2, {"iscrowd": 1})]
    document = {
        "images": [{"id": at, "file_name": name} for at, name in enumerate(EXPECTED)],
        "categories": [{"id": 1, "name": "cat"}, {"id": 2, "name": "dining table"}],
        "annotations": [{"image_id": image, "category_id": category, **more} for image, category, more in rows],
    }
    (folder / "coco.json").write_text(json.dumps(document))
    (folder / "voc").mkdir()
    for name, labels in EXPECTED.items():
        objects = "".join(f"<object><name>{each}</name></object>" for each in labels)
        hard = "<object><name>dog</name><difficult>1</difficult></object>"
        (folder / "voc" / name).with_suffix(".xml").write_text(f"<annotation>{objects}{hard}</annotation>")
    assert read(folder / "coco.json") == read(folder / "voc") == EXPECTED


@pytest.mark.parametrize("beside_images", [True, False])
def test_a_flat_labelme_folder(folder, beside_images, caplog):
    root = folder / "images" if beside_images else folder
    for name, labels in EXPECTED.items():
        shapes = [{"label": label, "shape_type": "rectangle", "points": [[1, 1], [5, 4]]} for label in labels]
        document = {"shapes": shapes, "imagePath": name if beside_images else f"images/{name}"}
        (root / name).with_suffix(".json").write_text(json.dumps(document))
    assert read(root) == EXPECTED
    assert not caplog.text
    Image.new("L", (8, 6), 9).save(folder / "images/new.png")
    assert read(root) == EXPECTED
    assert "no LabelMe file: 1, such as" in caplog.text
