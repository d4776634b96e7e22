"""Checking and declaring the fields of a FiftyOne dataset that tightbox reads and writes."""

from __future__ import annotations

from typing import Any

from ..errors import InputError, TightboxError, one_line

_SOURCE_KEY = "tightbox_source"
"""In the `info` of a field that we made: the name of the field that its detections are copies of."""


def import_fiftyone() -> Any:
    try:
        import fiftyone
    except ImportError as error:
        raise TightboxError(f'FiftyOne is missing ({one_line(error)}); pip install "tightbox[fiftyone]"') from error
    return fiftyone


def detection_fields(dataset: Any) -> list[str]:
    return list(dataset.get_field_schema(embedded_doc_type=import_fiftyone().Detections))


def default_out_field(field: str) -> str:
    return f"{field}_tight"


def check_fields(dataset: Any, field: str, out_field: str) -> None:
    """`out_field` must be new, or `field` itself, or one that an earlier run made from `field`."""
    if field not in (fields := detection_fields(dataset)):
        raise InputError(f"the dataset has no Detections field {field!r}; those that it has are {fields}")
    if not (isinstance(out_field, str) and out_field and "." not in out_field and out_field[0] not in "_$"):
        raise InputError(f"{out_field!r} cannot name a field; use no dot, and start with neither _ nor $")
    existing = dataset.get_field(out_field)
    if existing is None:
        return
    if out_field != field and (existing.info or {}).get(_SOURCE_KEY) != field:
        raise InputError(f"the field {out_field!r} already holds other data; choose a new name")
    if existing.read_only:
        raise InputError(f"the field {out_field!r} is read-only; write to a new field")


def declare_fields(dataset: Any, field: str, out_field: str) -> None:
    """The App's sidebar can filter and sort only by attributes that are declared."""
    fo = import_fiftyone()
    if not dataset.has_sample_field(out_field):
        dataset.add_sample_field(
            out_field, fo.EmbeddedDocumentField, embedded_doc_type=fo.Detections, info={_SOURCE_KEY: field}
        )
    kinds = (fo.BooleanField, fo.IntField, fo.FloatField, fo.StringField)
    source = dataset.get_field(f"{field}.detections").field.get_field_schema()
    attributes = {name: type(each) for name, each in source.items() if type(each) in kinds} | {
        "tightbox_outcome": fo.StringField,
        "tightbox_quality": fo.FloatField,
        "tightbox_input_quality": fo.FloatField,
    }
    for name, kind in attributes.items():
        if dataset.get_field(path := f"{out_field}.detections.{name}") is None:
            dataset.add_sample_field(path, kind)
