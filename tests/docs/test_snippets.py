"""The docs' Python and shell blocks run as written.

Each page runs from top to bottom, in a scratch folder that has the sample files. A block is left out for only two
reasons, both of which the reader can see: its first line is one of NEEDS, or it installs packages. Of such a block, we
still check that its commands, options, extras and arguments exist.
"""

import ast
import configparser
import inspect
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path

import click
import pytest
from doc_pages import PAGES, ROOT, blocks_of

import runtime

pytestmark = pytest.mark.slow

NEEDS = (
    "# Needs a GPU.",
    "# Needs a Ray cluster.",
    "# Needs a download.",
    "# Needs your own data.",
    "# Needs the benchmark datasets.",
    "# Needs a few minutes.",
)
INSTALLS = re.compile(r"^(pip install|make) ", re.MULTILINE)
LANGUAGES = {"python", "sh"}
NOT_CODE = {"text", "csv", "json", "yaml"}


def can_run(code):
    return code.partition("\n")[0] not in NEEDS and not INSTALLS.search(code)


def snippets(name, runnable):
    blocks = blocks_of(ROOT / name)
    return [(language, code) for language, code in blocks if language in LANGUAGES and can_run(code) == runnable]


def run_shell(code, folder):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    done = subprocess.run(
        ["bash", "-euo", "pipefail", "-c", code],
        cwd=folder,
        env=os.environ | {"PATH": path},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, code + done.stderr
    return done.stdout + done.stderr


@pytest.fixture
def clone(tmp_path, monkeypatch):
    """The parts of a fresh clone that the snippets read."""
    for folder in ("examples", "runtime"):
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("__pycache__"))
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_every_block_names_its_language():
    """A block marked `bash` or `py`, or not marked at all, would escape the other tests."""
    assert {language for name in PAGES for language, _ in blocks_of(ROOT / name)} - NOT_CODE == LANGUAGES


@pytest.mark.parametrize("name", [name for name in PAGES if snippets(name, runnable=True)])
def test_the_page_runs(name, clone):
    variables = {}
    for language, code in snippets(name, runnable=True):
        if language == "sh":
            run_shell(code, clone)
        else:
            exec(compile(code, name, "exec"), variables)


@pytest.mark.parametrize("name", [name for name in PAGES if snippets(name, runnable=False)])
def test_the_blocks_that_cannot_run_use_names_that_exist(name, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    for language, code in snippets(name, runnable=False):
        if language == "python":
            check_python(code)
        else:
            for words in commands_of(code):
                check_command(words)


def check_python(code):
    """Each call of our API must fit the signature."""
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.ImportFrom):
            exec(ast.unparse(node), {})
        if not isinstance(node, ast.Call):
            continue
        owner, _, name = ast.unparse(node.func).rpartition(".")
        keywords = {keyword.arg: None for keyword in node.keywords}
        if owner in ("refiner", "detector"):
            method = getattr(getattr(runtime, owner.title()), name)
            inspect.signature(method).bind("self", *node.args, **keywords)
        elif name in runtime.__all__:
            inspect.signature(getattr(runtime, name)).bind(*node.args, **keywords)


def commands_of(code):
    """The words of each command in a shell block, with the block's own variables filled in."""
    variables = {}
    for line in code.replace("\\\n", " ").splitlines():
        words = shlex.split(re.sub(r"\$(\w+)", lambda match: variables[match[1]], line), comments=True)
        while words and re.match(r"\w+=", words[0]):
            name, _, value = words.pop(0).partition("=")
            variables[name] = value
        if words:
            yield words


def check_command(words):
    match words:
        case ["tightbox", name, *arguments]:
            entry_points(group="tightbox.commands")[name].load().make_context(name, arguments)
        case ["python", script, *arguments] if script.startswith("benchmarks/"):
            benchmark(script).make_context(script, arguments)
        case ["pip", "install", *packages]:
            setup = configparser.ConfigParser()
            setup.read(ROOT / "setup.cfg")
            extras = ",".join(package[2:-1] for package in packages if package.startswith(".["))
            assert set(extras.split(",")) <= set(setup["options.extras_require"])
        case ["make", target]:
            assert f"\n{target}:" in (ROOT / "Makefile").read_text()
        case ["micromamba" | "g++" | "npm" | "cp" | "sh" | "out/refine", *arguments]:  # The packed file's examples.
            assert all((ROOT / each).exists() for each in arguments if each.startswith("examples/"))
        case _:
            assert words[0] in ("python3", "yolo"), f"nothing checks {words}"


@cache
def benchmark(script):
    """A fresh copy of the script's command, without the callbacks that would open the files that its options name."""
    command = runpy.run_path(str(ROOT / script))["main"]
    for parameter in command.params:
        parameter.callback = None
    return command


@pytest.mark.parametrize(
    ("line", "error"),
    [
        ("tightbox tidy a.json", KeyError),
        ("tightbox build --gpu 1", click.NoSuchOption),
        ("tightbox build --precision int8", click.BadParameter),
        ('pip install ".[cpu,cuda]"', AssertionError),
        ("make docs", AssertionError),
    ],
)
def test_a_wrong_command_is_noticed(line, error):
    with pytest.raises(error):
        check_command(shlex.split(line))


def test_the_advice_for_an_app_with_its_own_runtime_and_export(clone):
    """The embedding guide says which names clash, and that a copy of the package under another name cures it."""
    (advice,) = [code for _, code in blocks_of(ROOT / "docs/guides/embed.md") if "cp -r runtime" in code]
    run_shell(advice, clone)
    shutil.rmtree(clone / "runtime")
    for name in ("export", "training"):
        (clone / f"{name}.py").write_text("MINE = True")
    refine = "Refiner(threads=1).refine('examples/data/images/astronaut.jpg', [[60, 60, 330, 460]]).changed[0]"

    (clone / "app.py").write_text(f"import export, training; from runtime import Refiner; print(export.MINE, {refine})")
    assert run_shell("python app.py", clone) == "True True\n"

    (clone / "runtime.py").write_text("MINE = True")
    assert "cannot import name 'Refiner' from 'runtime'" in run_shell("! python app.py", clone)
    assert "--out" in run_shell("tightbox export --help", clone)

    (clone / "app.py").write_text(f"import runtime; from myapp.tightbox import Refiner; print(runtime.MINE, {refine})")
    assert run_shell("python app.py", clone) == "True True\n"
