import json

import pytest

from runtime import InputError
from runtime.datasets.other_formats import refuse_other_format

ROW = {"image_id": 1, "category_id": 1, "bbox": [1, 2, 3, 4]}
COCO = {"images": [{"id": 1, "file_name": "a.png"}], "annotations": [ROW | {"caption": "a cup"}]}
RESULT = {"from_name": "label", "to_name": "image", "value": {"x": 5}}
FILES = [
    ("COCO results", "found.json", [ROW | {"score": 0.5}]),
    ("COCO panoptic", "p.json", {"images": [], "annotations": [{"image_id": 1, "segments_info": [ROW]}]}),
    ("COCO captions", "c.json", {"images": [], "annotations": [{"image_id": 1, "caption": "a cup"}]}),
    ("Label Studio annotation", "7.json", {"id": 7, "result": [RESULT]}),
    ("JSON-MIN", "min.json", [{"image": "a.png", "label": [{"x": 5, "rectanglelabels": ["cup"]}]}]),
    ("Create ML", "ml.json", [{"image": "a.png", "annotations": [{"label": "cup", "coordinates": {"x": 5}}]}]),
    ("VIA", "via.json", {"a.png9": {"filename": "a.png", "regions": [{"shape_attributes": {}}]}}),
    ("BDD100K", "det.json", [{"name": "a.png", "labels": [{"box2d": {"x1": 5}}]}]),
    ("Hugging Face", "metadata.jsonl", {"file_name": "a.png", "objects": {"bbox": []}}),
    ("Open Images", "boxes.csv", "ImageID,Source,LabelName,Confidence,XMin,XMax,YMin,YMax\n"),
    ("TensorFlow", "train.csv", "\ufefffilename,width,height,class,xmin,ymin,xmax,ymax\r\n"),
    ("RetinaNet", "train.csv", "a.png,1,2,30,40,cup\n"),
    ("CSV of boxes", "train.csv", "image_id,width,height,bbox,source\n"),
    ("KITTI", "label_2/7.txt", "Car 0.00 0 -1.58 587.0 173.3 614.1 200.1 1.65 1.67 3.64 -0.65 1.71 46.70 -1.59\n"),
    ("MOT", "gt/gt.txt", "1,-1,794.2,47.5,71.2,174.8,67.5,-1,-1,-1\r\n"),
    ("VisDrone", "annotations/7.txt", "684,8,273,116,0,0,0,0\n"),
    ("DOTA", "labelTxt/7.txt", "imagesource:GoogleEarth\ngsd:0.1\n1 2 9 2 9 8 1 8 small-vehicle 0\n"),
    ("TFRecord", "train.tfrecord", "\0"),
]


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes((content if isinstance(content, str) else json.dumps(content)).encode())
    return path


@pytest.mark.parametrize(("words", "name", "content"), FILES, ids=[each[0] for each in FILES])
def test_a_file_or_its_folder_is_named_for_its_format_with_the_way_on(tmp_path, words, name, content):
    for path in (write(tmp_path / name, content), tmp_path):
        with pytest.raises(InputError, match=f"' is [^;]*{words}.*; (convert|export|give)"):
            refuse_other_format(path)


def test_an_archive_is_to_be_unpacked(tmp_path):
    with pytest.raises(InputError, match="archive; unpack"):
        refuse_other_format(write(tmp_path / "export.zip", "PK"))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.json", COCO),
        ("a.xml", "<annotation><object/></annotation>"),
        ("a.xml", '<?xml version="1.0"?>\n<annotations>\n<track id="0"/></annotations>'),
        ("a.json", {"shapes": [], "imageData": "A" * 400_000, "imagePath": "a.png"}),
        ("a.json", [{"data": {}, "annotations": [{"result": [RESULT]}]}]),
        ("labels/a.txt", "0 0.5 0.5 0.2 oops\n0 0 0 0 0"),
    ],
)
def test_our_own_formats_keep_their_own_errors(tmp_path, name, content):
    assert refuse_other_format(write(tmp_path / name, content)) is None
    write(tmp_path / "labels" / "b.txt", "0 0.5 0.5 0.2 0.2\n")
    write(tmp_path / "found.json", [ROW])
    assert refuse_other_format(tmp_path) is None
