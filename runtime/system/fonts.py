"""Finding installed fonts for a text. Pillow's own font has little more than ASCII, and Pillow has no font fallback."""

from __future__ import annotations

import logging
import os
import re
import sys
import unicodedata
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

from PIL import ImageFont, features

logger = logging.getLogger("tightbox")

_SUFFIXES = (".ttf", ".otf", ".ttc", ".otc")
_UNUSUAL_STYLE = re.compile("bold|italic|oblique|thin|light|black|mono|condensed")
_PROBE_SIZE = 16


class Run(NamedTuple):
    """A part of a text that one font draws."""

    text: str
    file: Path | None = None
    """None is Pillow's own font."""

    def font(self, size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
        return ImageFont.load_default(size) if self.file is None else ImageFont.truetype(self.file, size)


@lru_cache(1024)
def split_by_font(text: str) -> tuple[Run, ...]:
    """A letter that no font has is written as an escape, which tells two names apart where empty boxes would not."""
    if text.isascii():
        return (Run(text),)
    text = unicodedata.normalize("NFC", text)
    letters = set(filter(_is_visible, text))
    coverage = _coverage(letters)
    runs: list[Run] = []
    for letter in text:
        last = runs[-1].file if runs else None
        if last and (letter in coverage[last] or letter not in letters):
            runs[-1] = Run(runs[-1].text + letter, last)
        elif file := next((file for file, has in coverage.items() if letter in has), None):
            runs.append(Run(letter, file))
        elif letter in letters or letter.isascii():
            runs.append(Run(letter.encode("ascii", "backslashreplace").decode()))
    if any(not letter.isascii() for letter in letters.difference(*coverage.values())):
        logger.warning("No installed font has every letter of %r; install one, such as a Noto font.", text)
    elif any(map(_needs_shaping, text)) and not features.check("raqm"):
        logger.warning("Pillow cannot order and join the letters of %r without the library FriBiDi; install it.", text)
    return tuple(runs)


def _is_visible(letter: str) -> bool:
    """Spaces, joiners and the like need no glyph."""
    return unicodedata.category(letter) not in ("Zs", "Cf") and "VARIATION" not in unicodedata.name(letter, "")


def _needs_shaping(letter: str) -> bool:
    return unicodedata.bidirectional(letter) in ("R", "AL") or unicodedata.category(letter) in ("Mc", "Mn")


def _coverage(letters: set[str]) -> dict[Path, set[str]]:
    """Which of the letters each font has, best font first. The search ends at a font that has them all."""
    coverage = {}
    for file in _installed_fonts():
        try:
            font = ImageFont.truetype(file, _PROBE_SIZE, layout_engine=ImageFont.Layout.BASIC)
            missing = bytes(font.getmask("\uffff"))  # No font has this one.
            coverage[file] = {letter for letter in letters if bytes(font.getmask(letter)) != missing}
        except OSError:  # It is damaged, or holds bitmaps of one size, as fonts of emoji do.
            continue
        if coverage[file] == letters:
            break
    return dict(sorted(coverage.items(), key=lambda item: -len(item[1])))


@cache
def _installed_fonts() -> list[Path]:
    """Plain sans-serif fonts come first. macOS's LastResort is left out, as it has a placeholder for every letter."""

    def rank(file: Path) -> tuple[bool, bool, Path]:
        return bool(_UNUSUAL_STYLE.search(file.stem.lower())), "sans" not in file.stem.lower(), file

    walks = (os.walk(os.path.expanduser(folder), followlinks=True) for folder in _font_folders())
    files = {Path(folder, name) for walk in walks for folder, _, names in walk for name in names}
    return sorted((each for each in files if each.suffix.lower() in _SUFFIXES and each.stem != "LastResort"), key=rank)


def _font_folders() -> list[str]:
    if sys.platform == "win32":
        return [os.path.expandvars(each) for each in (r"%WINDIR%\Fonts", r"%LOCALAPPDATA%\Microsoft\Windows\Fonts")]
    if sys.platform == "darwin":
        return ["~/Library/Fonts", "/Library/Fonts", "/System/Library/Fonts"]
    user = os.environ.get("XDG_DATA_HOME") or "~/.local/share"
    shared = (os.environ.get("XDG_DATA_DIRS") or "").split(":")
    # Fontconfig reads the last two whatever XDG_DATA_DIRS says.
    return ["~/.fonts", *(f"{each}/fonts" for each in (user, *shared, "/usr/local/share", "/usr/share") if each)]
