"""`python -m runtime.fiftyone_plugin`: put the operator into FiftyOne's folder of plugins."""

from __future__ import annotations

from pathlib import Path

import click

from ..errors import TightboxError, one_line
from .fields import import_fiftyone

_NAME = "tightbox"
_MANIFEST = f"""name: {_NAME}
description: Turn rough boxes into tight ones
operators:
  - refine_detections
"""
# The plugin only points to the installed package, so it follows every upgrade of tightbox.
_ENTRY_POINT = f"from {__package__}.operators import register\n"


@click.command()
def install() -> None:
    """Add the operator "Tighten boxes" to the FiftyOne App.

    It goes into $FIFTYONE_PLUGINS_DIR, or else FiftyOne's default folder.
    `fiftyone plugins delete tightbox` removes it.

    \b
    Example:
      python -m runtime.fiftyone_plugin
    """
    try:
        folder = Path(import_fiftyone().config.plugins_dir, _NAME)
        folder.mkdir(parents=True, exist_ok=True)
        files = {folder / "fiftyone.yml": _MANIFEST, folder / "__init__.py": _ENTRY_POINT}
        if any(file.exists() and file.read_bytes() != text.encode() for file, text in files.items()):
            raise TightboxError(f"{str(folder)!r} holds another plugin, or an edited one; move it away")
        for file, text in files.items():
            file.write_bytes(text.encode())
    except (OSError, TightboxError) as error:
        raise click.ClickException(f"cannot install the plugin: {one_line(error)}") from error
    click.echo(f"Installed in {folder}. In the App, press ` and choose 'Tighten boxes'.", err=True)


if __name__ == "__main__":
    install()
