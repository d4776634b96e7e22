"""Fonts are found by the letters that they have, whatever their names."""

import numpy as np
import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from PIL import Image

from runtime import Detections
from runtime.drawing import draw_labelled
from runtime.system import fonts
from runtime.system.fonts import Run, split_by_font


def write_font(path, letters):
    """Each letter is a filled square."""
    pen = TTGlyphPen(None)
    pen.moveTo((0, 0))
    for point in ((0, 800), (800, 800), (800, 0)):
        pen.lineTo(point)
    pen.closePath()
    builder = FontBuilder(1000)
    builder.setupGlyphOrder([".notdef", "square"])
    builder.setupCharacterMap(dict.fromkeys(map(ord, letters), "square"))
    builder.setupGlyf({".notdef": TTGlyphPen(None).glyph(), "square": pen.glyph()})
    builder.setupHorizontalMetrics({".notdef": (300, 0), "square": (1000, 0)})
    builder.setupHorizontalHeader(ascent=800, descent=-200)
    path.parent.mkdir(exist_ok=True)
    builder.save(path)
    return path


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(fonts, "_font_folders", lambda: [str(tmp_path)])
    caches = fonts._installed_fonts, split_by_font
    [each.cache_clear() for each in caches]
    yield tmp_path
    [each.cache_clear() for each in caches]


def test_each_part_of_a_name_gets_a_font_that_has_it(folder, caplog):
    thai, amharic = write_font(folder / "a/one.TTF", "แมว"), write_font(folder / "b/two.otf", "ድመት")
    (folder / "a/damaged.ttf").write_bytes(b"no font")
    assert split_by_font("cat") == (Run("cat"),)
    assert split_by_font("แมว ድመት 2") == (Run("แมว ", thai), Run("ድመት ", amharic), Run("2"))
    assert caplog.text == ""


def test_one_font_with_every_letter_wins_and_accents_are_composed(folder):
    write_font(folder / "Sans.ttf", "caf")
    whole = write_font(folder / "Serif-Bold.ttf", "café")
    assert split_by_font("cafe\u0301") == (Run("café", whole),)


def test_a_letter_that_no_font_has_is_escaped_with_a_warning(folder, caplog):
    write_font(folder / "one.ttf", "แมว")
    assert "".join(run.text for run in split_by_font("猫\ud800")) == r"\u732b\ud800"
    assert "No installed font has every letter" in caplog.text


def test_the_name_is_drawn_in_that_font_and_the_score_still_shows(folder):
    write_font(folder / "one.ttf", "แมว")

    def drawing(name, score):
        found = Detections(np.array([[9.0, 9, 700, 700]]), np.array([score]), [name])
        return np.asarray(draw_labelled(Image.new("RGB", (720, 720), "white"), found))

    assert (drawing("แมว", 0.5) == drawing("วมแ", 0.5)).all()  # Three squares, where escapes would differ.
    assert (drawing("แมว", 0.5) != drawing("แม", 0.5)).any()
    assert (drawing("แมว", 0.5) != drawing("แมว", 0.7)).any()
