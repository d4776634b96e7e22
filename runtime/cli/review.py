"""`tightbox review`."""

from __future__ import annotations

import json
import sys
import threading
import webbrowser
from contextlib import closing
from pathlib import Path
from typing import Any

import click

from ..errors import require_extra
from ..review.opening import open_moves
from ..review.session import Review
from ..review.training_data import write_training_data
from ..web.addresses import check_address
from .options import OUTPUT, PATH, exif_option, images_option
from .web_options import address_options


@click.command(context_settings={"default_map": {"port": 8001}})
@click.argument("cleaned", metavar="OUT", type=PATH)
@click.option("--apply", is_flag=True, help="Write the annotations with the decisions so far, and open no page.")
@click.option("--out", type=OUTPUT, help="Where applying writes, here or from the page. Default: OUT itself.")
@click.option(
    "--training-data",
    type=OUTPUT,
    metavar="FILE.json",
    help="Write the boxes that you decided one by one as a COCO file to fine-tune on, and open no page.",
)
@click.option("--overwrite", is_flag=True, help="Replace a file that you name, even if you have changed it or made it.")
@click.option(
    "--annotations",
    type=PATH,
    help="The annotations that OUT was made from. Needed once if they have moved, or if tightbox 0.4.0 wrote OUT.",
)
@images_option
@click.option("--report", type=PATH, metavar="FILE.html", help="For an OUT of 0.4.0: its report, if not beside it.")
@exif_option
@address_options
@click.option("--no-browser", is_flag=True, help="Only print the page's address. By default a browser opens it.")
def review(
    cleaned: Path,
    apply: bool,
    out: str | None,
    training_data: str | None,
    overwrite: bool,
    host: str,
    port: int,
    token: str | None,
    no_browser: bool,
    **source: Any,
) -> None:
    """Accept, reject or correct cleaned boxes in a browser.

    OUT is what 'tightbox refine-dataset' wrote. The page shows each box before and after, the most doubtful first.
    Every decision is saved at once in a file beside OUT, so you can stop with Ctrl+C and go on later. The annotations
    change only when you apply the decisions, from the page or with --apply.

    \b
    Examples:
      tightbox review tight.json
      tightbox review tight.json --apply
      tightbox review tight.json --training-data reviewed.json
    """
    if out is not None and training_data is not None and not apply:
        raise click.UsageError("--out is where applying writes; add --apply, or leave it out")
    opens_page = not apply and training_data is None
    if opens_page:
        check_address(host, token)
        with require_extra("review"):
            from ..review.app import create_app
            from ..web.running import run
    with closing(Review(open_moves(cleaned, **source), out, overwrite)) as session:
        if opens_page:
            session.target.check()  # Better now than after hours of reviewing.
            run(create_app(session), host, port, token, lambda url: _announce(session, url, token, no_browser))
            _remind(session)
            return
        results = _apply(session) if apply else {}
        if training_data is not None:
            results |= _write_training_data(session, training_data, overwrite)
        click.echo(json.dumps(results))


def _announce(session: Review, url: str, token: str | None, no_browser: bool) -> None:
    how = "" if token is None else " Add ?token= and your token to that address."
    click.echo(f"Reviewing {len(session.moves.given):,} boxes at {url}/ until you press Ctrl+C.{how}", err=True)
    # A token would show to other users in the browser's command line.
    if not no_browser and token is None and sys.stderr.isatty():
        threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()


def _remind(session: Review) -> None:
    if not session.progress()["applied"]:
        click.echo("Your decisions are saved, but not applied yet. Run this again with --apply to do that.", err=True)


def _apply(session: Review) -> dict[str, Any]:
    results = session.apply()
    counts = ", ".join(f"{count:,} {verdict}" for verdict, count in results["decisions"].items())
    click.echo(
        f"Wrote {results['out']!r}: {counts}. Boxes that differ from the input: {results['changed']:,}.", err=True
    )
    return results


def _write_training_data(session: Review, path: str, overwrite: bool) -> dict[str, Any]:
    data = write_training_data(session.moves, session.decisions, path, overwrite)
    left_out = "".join(f" Left out: {count:,} {reason}." for reason, count in data.left_out.items())
    click.echo(f"Wrote {data.boxes:,} boxes in {data.images:,} images to {path!r}.{left_out} To fine-tune:", err=True)
    click.echo(f"  {data.command}", err=True)
    return {"training_data": {"path": path, **data._asdict()}}
