"""Loading another release of tightbox beside this one, as a library and as a command."""

from __future__ import annotations

import configparser
import importlib.util
import io
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

import runtime
from runtime import InputError, TightboxError

CLONE = Path(__file__).resolve().parents[2]


class Release(NamedTuple):
    package: ModuleType
    """Its `runtime` package."""
    version: str
    entry_point: str
    """The function behind its `tightbox` command, as "module:name"."""
    search_path: tuple[Path, ...]
    """What a new process needs at the front of its path to be this release."""

    def run_command(self, *arguments: object) -> None:
        """Run its `tightbox` command in a new process."""
        module, _, function = self.entry_point.partition(":")
        command = [sys.executable, "-P", "-c", f"from {module} import {function}; {function}()", *map(str, arguments)]
        path = os.pathsep.join(filter(None, [*map(str, self.search_path), os.environ.get("PYTHONPATH")]))
        # An installed release has its bytecode, so the first run must be free to write it.
        environment = os.environ | {"PYTHONPATH": path, "PYTHONDONTWRITEBYTECODE": ""}
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        if done.returncode:
            cause = done.stderr.strip().rpartition("\n")[2]
            raise TightboxError(f"'tightbox {arguments[0]}' of release {self.version} failed: {cause}")


def this_release(scratch: Path) -> Release:
    return _describe(runtime, CLONE, scratch / "this")


def other_release(source: str, scratch: Path, with_training: bool = False) -> Release:
    """`source` is a folder that holds a release's source, or a git revision of this clone.

    With `with_training`, its command can also train and export.
    """
    folder, packages = scratch / "other", ["runtime", *(["training", "export"] if with_training else [])]
    if Path(source, "runtime/__init__.py").is_file() and Path(source, "setup.cfg").is_file():
        for name in packages:
            shutil.copytree(Path(source, name), folder / name)
        shutil.copy(Path(source, "setup.cfg"), folder)
    else:
        command = ["git", "archive", "--format=zip", "-0", "--end-of-options", source, *packages, "setup.cfg"]
        done = subprocess.run(command, cwd=CLONE, capture_output=True)
        if done.returncode:
            raise InputError(
                f"{source!r} is neither a folder with runtime/ and setup.cfg, nor a git revision that has them; "
                "check the name, and fetch the history if this clone is shallow"
            )
        zipfile.ZipFile(io.BytesIO(done.stdout)).extractall(folder)
    # `runtime` imports itself relatively, so it works under any name.
    spec = importlib.util.spec_from_file_location("other_runtime", folder / "runtime/__init__.py")
    assert spec is not None
    assert spec.loader is not None
    for name in [name for name in sys.modules if name.startswith(f"{spec.name}.")]:  # Those of one loaded earlier.
        del sys.modules[name]
    package = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(package)
    return _describe(package, folder, folder)


def _describe(package: ModuleType, source: Path, metadata_folder: Path) -> Release:
    """The command finds its subcommands in the installed metadata, so each release gets metadata of its own."""
    setup = configparser.ConfigParser()
    setup.read(source / "setup.cfg", encoding="utf-8")
    version, groups = setup["metadata"]["version"], setup["options.entry_points"]
    metadata = metadata_folder / f"tightbox-{version}.dist-info"
    metadata.mkdir(parents=True)
    (metadata / "METADATA").write_text(f"Name: tightbox\nVersion: {version}\n")
    (metadata / "entry_points.txt").write_text("".join(f"[{group}]{lines}\n" for group, lines in groups.items()))
    return Release(package, version, groups["console_scripts"].partition("=")[2].strip(), (metadata_folder, source))
