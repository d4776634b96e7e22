"""Writing a VOC file again, with no byte changed but the numbers of the boxes that moved."""

from __future__ import annotations

from collections.abc import Mapping
from xml.etree.ElementTree import Element

from ..xml_text import XmlText
from .objects import PIXEL_OFFSETS, SIDE_TAGS, box_numbers, corner_elements


def with_moved_boxes(data: bytes, moved: Mapping[int, list[float]], whole_pixels: bool) -> bytes:
    """`moved` has the new xyxy box for some of the file's objects, counted from 0."""
    if not moved:
        return data
    xml, decimals = XmlText(data), 0 if whole_pixels else 3
    objects = xml.root.findall("object")
    new_texts: dict[Element, str] = {}
    for row, box in moved.items():
        sides = [f"{value + offset:.{decimals}f}" for value, offset in zip(box, PIXEL_OFFSETS, strict=True)]
        for tag, text in zip(SIDE_TAGS, sides, strict=True):
            new_texts[objects[row].findall(f"bndbox/{tag}")[0]] = text
        for polygon in objects[row].iterfind("polygon"):  # One that only repeats the box's corners moves with it.
            for element, side in corner_elements(polygon, box_numbers(objects[row])).items():
                new_texts[element] = sides[side]
    return xml.replaced(new_texts)
