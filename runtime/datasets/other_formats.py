"""Annotation formats that tightbox does not read, recognised so that an error can name them."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from ..errors import InputError

_EXCERPT_BYTES = 1 << 17
_MAX_FOLDERS, _MAX_FILES_PER_FOLDER = 50, 5


class _Format(NamedTuple):
    name: str
    cure: str
    suffixes: tuple[str, ...]
    patterns: tuple[str, ...] = ()
    """Regular expressions that must all be found in an excerpt of the file."""


def _keys(*names: str) -> tuple[str, ...]:
    """Patterns that find these keys in JSON."""
    return tuple(rf'"(?:{name})"\s*:' for name in names)


def _headings(*names: str) -> tuple[str, ...]:
    """Patterns that find these column names in a table's first line."""
    return tuple(rf"(?i)\A[^\n]*\b(?:{name})\b" for name in names)


_JSON = (".json", ".jsonl", ".ndjson", ".manifest", ".odgt")
_XML, _TEXT, _TABLE = (".xml",), (".txt",), (".csv", ".tsv")
_NUMBER, _LINE_END = r"-?[\d.]+(?:e[-+]?\d+)?", r"[ \t]*(?:\r?\n|\Z)"
_EXPORT = "export it from that tool again, as COCO, Pascal VOC or YOLO"
_EXPORT_JSON = "export the project again, and choose the format JSON"
_CONVERT = "convert it to COCO JSON, which lists 'images', 'categories' and 'annotations' with a bbox of [x, y, w, h]"
_DATUMARO = "convert it to COCO with Datumaro (pip install datumaro, then: datum convert --help)"
_GLOBOX = "convert it to COCO with Globox (pip install globox, then: globox convert --help)"

_OTHER_FORMATS = (
    _Format(
        "a COCO results file, which names no image files",
        "give the COCO annotations that it belongs to, or first merge its rows into their 'annotations' list",
        _JSON,
        (r"\A\s*\[", *_keys("image_id", "category_id", "bbox|segmentation")),
    ),
    _Format("COCO panoptic JSON", "give the set's instances file instead", _JSON, _keys("segments_info")),
    _Format("COCO captions JSON", "give the set's instances file instead", _JSON, _keys("image_id", "caption")),
    _Format("a Label Studio annotation without its task", _EXPORT_JSON, _JSON, _keys("from_name", "to_name")),
    _Format("Label Studio JSON-MIN", _EXPORT_JSON, _JSON, _keys("rectanglelabels|polygonlabels")),
    _Format(
        "Create ML JSON", _CONVERT, _JSON, _keys("image|imagefilename|imageFilename", "annotations?", "coordinates")
    ),
    _Format("VGG Image Annotator (VIA) JSON", _EXPORT, _JSON, _keys("shape_attributes|_via_settings")),
    _Format("Supervisely JSON", _EXPORT, _JSON, _keys("classTitle", "geometryType|exterior")),
    _Format("VoTT JSON", _DATUMARO, _JSON, _keys("asset", "regions")),
    _Format("Datumaro JSON", _DATUMARO, _JSON, _keys("items", "categories", "label_id")),
    _Format("BDD100K (Scalabel) JSON", _CONVERT, _JSON, _keys("box2d")),
    _Format("Cityscapes JSON", _CONVERT, _JSON, _keys("imgHeight", "objects")),
    _Format("V7 Darwin JSON", _EXPORT, _JSON, _keys("item", "slots", "annotations")),
    _Format("a Labelbox export", _CONVERT, _JSON, _keys("data_row", "projects")),
    _Format("a SageMaker Ground Truth manifest", _CONVERT, _JSON, _keys("source-ref")),
    _Format("Vertex AI JSON Lines", _CONVERT, _JSON, _keys("imageGcsUri")),
    _Format("CrowdHuman ODGT", _CONVERT, _JSON, _keys("gtboxes")),
    _Format("Hugging Face ImageFolder metadata", _CONVERT, _JSON, _keys("file_name", "objects")),
    _Format("JSON Lines", _CONVERT, (".jsonl", ".ndjson")),
    _Format("dlib imglab XML", _CONVERT, _XML, (r"<dataset[\s>]", r"<image\s+file=")),
    _Format("Open Images CSV", _GLOBOX, _TABLE, _headings("ImageID", "LabelName", "XMin")),
    _Format("VGG Image Annotator (VIA) CSV", _EXPORT, _TABLE, _headings("region_shape_attributes")),
    _Format("Label Studio CSV", _EXPORT_JSON, _TABLE, ("rectanglelabels",)),
    _Format("TensorFlow Object Detection CSV", _CONVERT, _TABLE, _headings("filename", "class", "xmin", "ymax")),
    _Format("RetinaNet CSV", _CONVERT, _TABLE, (rf"\A[^,\n]+\.\w+(?:,{_NUMBER}){{4}},[^,\n]+{_LINE_END}",)),
    _Format("a CSV of boxes", _CONVERT, _TABLE, _headings(r"x_?(?:min|1)|left|bbox\w*")),
    _Format("KITTI text", _DATUMARO, _TEXT, (rf"\A\s*[^\W\d]\S*(?:[ \t]+{_NUMBER}){{14,15}}{_LINE_END}",)),
    _Format("KITTI tracking text", _CONVERT, _TEXT, (rf"\A\d+ -?\d+ [^\W\d]\S*(?: {_NUMBER}){{14,15}}{_LINE_END}",)),
    _Format("MOT Challenge text", _DATUMARO, _TEXT, (rf"\A\d+(?:, ?{_NUMBER}){{8,9}}{_LINE_END}",)),
    _Format("VisDrone text", _CONVERT, _TEXT, (rf"\A\d+(?:,\d+){{7}},?{_LINE_END}",)),
    _Format("ICDAR text", _CONVERT, _TEXT, (r"\A(?:-?\d+, ?){4}(?:(?:-?\d+, ?){4})?[^\d\s-]",)),
    _Format("DOTA text", _CONVERT, _TEXT, (rf"(?m)^(?:{_NUMBER} ){{8}}[^\W\d]\S*(?: \d)?{_LINE_END}",)),
    _Format("WIDER FACE text", _DATUMARO, _TEXT, (r"\A\S+\.jpg\s*\n\d+\s*\n\d+ \d+ \d+ \d+",)),
    _Format("Keras YOLO text", _CONVERT, _TEXT, (r"\A[^\n]{1,500}\.\w+ \d+(?:,\d+){4}\s",)),
    _Format("a TFRecord file", _DATUMARO, (".tfrecord", ".tfrecords", ".record")),
    _Format("a Parquet or Arrow table", _CONVERT, (".parquet", ".arrow")),
    _Format("a MATLAB file", _CONVERT, (".mat",)),
)
_ARCHIVES = (".zip", ".tar", ".gz", ".tgz", ".7z", ".rar")
_OUR_FORMATS = (
    _Format(
        "COCO", "", (".json",), (r"\A\s*\{", *_keys("images", "category_id", "bbox"), r'(?s)\A(?!.*"segments_info")')
    ),
    _Format("VOC", "", _XML, (r"<annotation[\s>]",)),
    _Format("CVAT", "", _XML, (r"<annotations[\s>]",)),
    _Format("LabelMe", "", (".json",), _keys("shapes", "imagePath")),
    _Format("Label Studio", "", (".json",), _keys("data", "annotations|completions|predictions", "result")),
    _Format("YOLO", "", _TEXT, (rf"\A\s*\d+(?:\.0*)?(?:[ \t]+{_NUMBER}){{4}}",)),
)
_SUFFIXES = {suffix for each in _OTHER_FORMATS for suffix in each.suffixes}


def refuse_other_format(path: Path) -> None:
    """Raise an `InputError` that names the format, if this file or folder is recognisably in one that we do not read.

    A folder that also holds annotations that we do read is let through: what is wrong with it is something else.
    """
    if os.path.isfile(path) and path.suffix.lower() in _ARCHIVES:
        raise InputError(f"{str(path)!r} is an archive; unpack it, and give the folder or the annotation file inside")
    formats = {file: _recognise(file) for file in (_sample_files(path) if os.path.isdir(path) else [path])}
    if any(each in _OUR_FORMATS for each in formats.values()):
        return
    for file, found in formats.items():
        if found is not None:
            raise InputError(f"{str(file)!r} is {found.name}, and tightbox does not read that; {found.cure}")


def _sample_files(folder: Path) -> Iterator[Path]:
    for here, folders, names in islice(os.walk(folder), _MAX_FOLDERS):
        folders[:] = sorted(name for name in folders if name[0] != ".")
        wanted = sorted(name for name in names if name[0] != "." and os.path.splitext(name)[1].lower() in _SUFFIXES)
        yield from (Path(here, name) for name in wanted[:_MAX_FILES_PER_FOLDER])


def _recognise(file: Path) -> _Format | None:
    candidates = [each for each in (*_OUR_FORMATS, *_OTHER_FORMATS) if file.suffix.lower() in each.suffixes]
    if not candidates or not os.path.isfile(file):
        return None
    text = _excerpt(file)
    return next((each for each in candidates if all(re.search(pattern, text) for pattern in each.patterns)), None)


def _excerpt(file: Path) -> str:
    """The start and the end of a file. In a large JSON file, some keys appear at only one of them."""
    try:
        with file.open("rb") as stream:
            start = stream.read(_EXCERPT_BYTES)
            stream.seek(max(len(start), file.stat().st_size - _EXCERPT_BYTES))
            return (start + stream.read()).decode("utf-8-sig", errors="replace")
    except OSError:  # The reader's own error already says that the file cannot be read.
        return ""
