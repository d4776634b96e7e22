"""The kinds of error that the close-up stage tells apart, in the order of its outputs."""

from typing import Literal

Kind = Literal["exact", "near", "sloppy", "shaky", "rough", "proposal"]
KINDS: tuple[Kind, ...] = ("exact", "near", "sloppy", "shaky", "rough", "proposal")
"""No error; slight; too large; some sides right and some wrong; far off at random; far off, on edges in the picture."""

MOVING = KINDS[1:]
"""Each of these has a distribution for each side. An exact box needs none."""

FAR = ("rough", "proposal")
"""The object may lie partly outside the close-up of such a box, so these get the long move and another look."""
