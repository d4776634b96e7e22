"""The options of the commands that start a web server."""

from __future__ import annotations

import click

from ..web.addresses import TOKEN_VARIABLE
from .options import stacked

address_options = stacked(
    click.option(
        "--host",
        default="127.0.0.1",
        show_default=True,
        metavar="ADDRESS",
        help="The address to listen on. Any that other machines can reach, such as 0.0.0.0, needs a token.",
    ),
    click.option(
        "--port",
        type=click.IntRange(0, 65535),
        default=8000,
        show_default=True,
        metavar="PORT",
        help="The port to listen on. 0 takes any free one.",
    ),
    click.option(
        "--token",
        envvar=TOKEN_VARIABLE,
        metavar="TEXT",
        help=f"A secret that every request must carry. It is safer to set {TOKEN_VARIABLE}, "
        "since other users of this machine can see a command's options.",
    ),
)
"""For another default port, give the command `context_settings={"default_map": {"port": 8001}}`."""
