"""What Label Studio sends to /predict, and how to find a task's image and its boxes in that."""

from __future__ import annotations

import re
from typing import Any
from xml.etree import ElementTree

from pydantic import BaseModel

from ...errors import InputError, one_line

Result = dict[str, Any]
"""An entry of an annotation's `result`. A region has one for each control that describes it, all with the same id."""

_VARIABLE = re.compile(r"\$([\w.\[\]]+)")


class Annotation(BaseModel):
    """An annotation, a prediction, or the regions of an interactive request."""

    result: list[Result] | None = None
    was_cancelled: bool = False
    updated_at: str | None = None
    model_version: str | None = None


class Task(BaseModel):
    id: int | None = None
    data: dict[str, Any]
    annotations: list[Annotation] = []
    predictions: list[Annotation] = []

    def latest_results(self) -> list[Result]:
        """Of the latest annotation that was not skipped. With none, of the latest prediction that is not ours."""
        annotations = [each for each in self.annotations if not each.was_cancelled]
        predictions = [each for each in self.predictions if not (each.model_version or "").startswith("tightbox-")]
        by_time = sorted(annotations or predictions, key=lambda each: each.updated_at or "")
        return (by_time[-1].result or []) if by_time else []


class Parameters(BaseModel):
    context: Annotation | None = None


class PredictRequest(BaseModel):
    tasks: list[Task]
    label_config: str
    params: Parameters = Parameters()


class ImageTags:
    """The <Image> tags of a labelling configuration, which say where in a task's data each image's URL is."""

    def __init__(self, label_config: str) -> None:
        if "<!DOCTYPE" in label_config:  # Its entities could expand to any size.
            raise InputError("the labelling configuration has a DOCTYPE; remove it")
        try:
            elements = ElementTree.fromstring(label_config).iter()
        except (ElementTree.ParseError, ValueError) as error:
            raise InputError(f"the labelling configuration is not XML ({one_line(error)}); correct it") from error
        # Label Studio ignores the case of tags and attributes.
        self._attributes = {
            each.get("name"): {name.lower(): value for name, value in each.items()}
            for each in elements
            if each.tag.lower() == "image"
        }

    def url(self, task: Task, result: Result) -> str:
        """The URL of the image that this result is on."""
        name = str(result.get("to_name"))
        if name not in self._attributes:
            raise InputError(f"a rectangle is on {name!r:.80}, which is no <Image> of the labelling configuration")
        attributes = self._attributes[name]
        value = attributes.get("value", "")
        if "valuelist" in attributes:
            value = f"{attributes['valuelist']}[{result.get('item_index') or 0}]"
        return _VARIABLE.sub(lambda variable: _look_up(task.data, variable[1]), value)


def _look_up(data: Any, path: str) -> str:
    """Follow a path such as pages[0].url. Label Studio stores an uploaded file under a key of its own."""
    try:
        for key in [path] if path in data else re.findall(r"\w+", path):
            data = data[int(key)] if isinstance(data, list) else data[key if key in data else "$undefined$"]
    except (LookupError, TypeError, ValueError):
        raise InputError(f"the task's data has no {path!r:.80}, which the labelling configuration names") from None
    return str(data)
