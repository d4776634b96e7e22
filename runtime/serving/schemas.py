"""The forms that /refine, /propose and /detect take, and the JSON that they return. The OpenAPI page shows these."""

from __future__ import annotations

import json
from typing import Any

from fastapi import UploadFile
from pydantic import BaseModel, ConfigDict, Field

from ..errors import InputError, one_line
from ..geometry import Boxes
from ..inputs.box_formats import FORMATS, UNITS, BoxForm
from ..pipeline.propose import METHODS
from .limits import MAX_BOXES


def _choice(default: str | None, choices: Any, description: str) -> Any:
    """The choices are for the OpenAPI page. The model's own check refuses any other, in its own words."""
    return Field(default, description=description, json_schema_extra={"enum": list(choices)})


def _optional(description: str) -> Any:
    """The empty example stops the OpenAPI page from filling in a value of its own."""
    return Field(None, description=description, json_schema_extra={"example": ""})


class ImageForm(BaseModel):
    model_config = ConfigDict(extra="forbid")

    image: UploadFile = Field(description="An image file. Boxes refer to it after its EXIF rotation is applied.")
    box_format: str = _choice("xyxy", FORMATS, "What a box's four numbers are.")
    units: str = _choice("pixels", UNITS, "Pixels, or fractions or thousandths of the image's width and height.")

    def options(self) -> dict[str, Any]:
        """The keyword arguments for the model's method."""
        return {name: value for name, value in self if name not in ("image", "boxes") and value is not None}


class RefineForm(ImageForm):
    boxes: str = Field(description="The rough boxes, as JSON.", json_schema_extra={"example": "[[60, 60, 330, 460]]"})
    prior: str | None = _optional("How the boxes tend to be off: rough, loose or close. Default: the server's --prior.")
    margin: float | None = _optional("Pixels of padding around each tight box. Default: the server's --margin.")
    max_move: float | None = _optional("Keep a box as it is if a side would move by more than this fraction of it.")
    iterations: int | None = _optional("Move every box exactly this many times, whether or not it is expected to gain.")
    independent: bool = Field(False, description="Refine each box without regard to the others.")

    def read_boxes(self) -> Boxes:
        try:
            boxes = json.loads(self.boxes.removeprefix("\ufeff"))
        except (ValueError, RecursionError) as error:
            raise InputError(f"boxes is not JSON ({one_line(error)}); write it like [[60, 60, 330, 460]]") from error
        if isinstance(boxes, list) and len(boxes) > MAX_BOXES:
            raise InputError(f"{len(boxes):,} boxes is over the limit of {MAX_BOXES:,} a request; send them in parts")
        return BoxForm(self.box_format, self.units).read(boxes)


class SearchForm(ImageForm):
    top_k: int = Field(100, ge=0, le=MAX_BOXES, description="The most boxes to return.")


class ProposeForm(SearchForm):
    method: str | None = _choice(None, METHODS, "How boxes are found. Default: objectness, if the model has it.")


class DetectForm(SearchForm):
    min_score: float = Field(0.3, description="Leave out detections that score less than this.")
    refine: bool = Field(False, description="Tighten the detections.")


class _BoxesAnswer(BaseModel):
    boxes: list[tuple[float, float, float, float]] = Field(description="In the request's box_format and units.")


class RefineAnswer(_BoxesAnswer):
    changed: list[bool]
    quality: list[float | None] = Field(description="Each box's expected IoU with its object, or null if unusable.")
    input_quality: list[float | None] = Field(description="The same for each box as it was given.")


class ProposeAnswer(_BoxesAnswer):
    scores: list[float] = Field(description="Best first.")


class DetectAnswer(ProposeAnswer):
    labels: list[str]


class Refusal(BaseModel):
    detail: str = Field(description="The cause and the cure, in one line.")
