"""Each command's --help must be enough to run it."""

import shlex
from importlib.metadata import entry_points

import click
import pytest

ENTRY_POINTS = entry_points(group="tightbox.commands")
each_command = pytest.mark.parametrize("name", sorted(ENTRY_POINTS.names))


def test_help_lists_every_packages_commands(tightbox):
    listed = tightbox("--help").stdout.split("Commands:")[1]
    names = " ".join(line.split()[0] for line in listed.strip().splitlines())
    assert names == (
        "build calibrate detect discover doctor evaluate export pack propose refine refine-dataset review serve train"
    )


@each_command
def test_every_option_has_a_help_text(name):
    options = [each for each in ENTRY_POINTS[name].load().params if isinstance(each, click.Option)]
    assert options
    assert [option.name for option in options if not option.help] == []


@each_command
def test_help_has_examples_that_parse(name):
    command = ENTRY_POINTS[name].load()
    text = command.get_help(click.Context(command))
    assert "Example" in text
    lines = text.partition("Example")[2].replace("\\\n", "").splitlines()
    examples = [shlex.split(line, comments=True) for line in lines if line.split()[:2] == ["tightbox", name]]
    assert examples
    for words in examples:
        command.make_context(name, words[2:])  # Raises on an unknown option, a bad value or a missing argument.
