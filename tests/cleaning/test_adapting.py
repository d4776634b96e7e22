"""The commands that `refine-dataset` prints for a set that it cannot judge."""

import html
import json
import os
import shlex
import subprocess
from dataclasses import replace
from importlib import metadata
from pathlib import Path

import pytest
from shapes import write_formats, write_voc

from runtime import refine_dataset
from runtime.cleaning import adapting, job
from runtime.cleaning.plan import Plan
from runtime.cli.main import run
from runtime.cli.refine_dataset import refine_dataset as refine_dataset_command


@pytest.fixture
def unsure(monkeypatch, tmp_path, refiner):
    """Runs `refine_dataset` in a scratch folder, with a model that can judge nothing."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(job, "make_plan", lambda *_: Plan("upright", refiner.find_prior(None), "unsure"))
    monkeypatch.setattr(adapting, "_has_extra", lambda _: True)
    return lambda *args, **options: refine_dataset(*args, refiner=refiner, **options)


def parsed(command):
    _, name, *words = shlex.split(command)
    return metadata.entry_points(group="tightbox.commands")[name].load().make_context(name, words).params


def test_the_commands_hold_the_users_paths_and_options(unsure):
    folder = Path("-it's $(my) set")
    annotations = write_formats(folder, 3)[0]["COCO"]
    summary = unsure(annotations, folder / "images/train", "tight.json", classes=["disc"], margin=2, report="r.html")
    train, export, again = map(parsed, summary.commands)
    assert (train["data"], train["images"], train["classes"]) == ((annotations,), (folder / "images/train",), ("disc",))
    assert (Path(export["source"]), Path(export["out"])) == (train["out"], again["model"])
    assert (again["annotations"], again["classes"], again["margin"]) == (annotations, ("disc",), 2)
    assert (again["out"], again["report"], again["overwrite"]) == ("tight-adapted.json", "r-adapted.html", False)
    assert all(command in str(summary) for command in summary.to_dict()["commands"])

    page = html.unescape(summary.report.read_text())
    assert "tightbox train ubbr-finetune --data ANNOTATIONS --images IMAGES --class disc --minutes 5" in page
    assert "(my)" not in page


def test_no_command_writes_over_anything_or_into_the_dataset(unsure, tmp_path, monkeypatch):
    write_formats(tmp_path / "set", 3)
    (tmp_path / "set/adapted").mkdir()
    monkeypatch.chdir(tmp_path / "set/voc")
    train, _, again = map(parsed, unsure(".", "../images/train", dry_run=True).commands)
    assert (train["out"], again["dry_run"], again["out"]) == (tmp_path / "set/adapted-2/run", True, None)


def test_the_extra_is_installed_first_if_it_is_missing(unsure, sets, monkeypatch):
    monkeypatch.setattr(adapting, "_has_extra", lambda _: False)
    assert unsure(sets["COCO"], dry_run=True).commands[0] == 'pip install "tightbox[train]"'


def test_a_missing_package_is_noticed(monkeypatch):
    requirements = ['numpy>=1; extra == "a"', 'numpy; extra == "b"', 'not-installed[x]>=1; extra == "b"']
    monkeypatch.setattr(metadata, "requires", lambda _: requirements)
    assert [adapting._has_extra(extra) for extra in "abc"] == [True, False, False]


def test_one_class_is_enough_and_a_set_that_is_judged_gets_none(unsure, sets, monkeypatch):
    plan = replace(job.make_plan(), verdict="off")
    monkeypatch.setattr(job, "make_plan", lambda *_: plan)
    assert unsure(sets["COCO"], dry_run=True).commands == []
    plan = replace(plan, verdicts={"disc": "unsure"})
    assert len(unsure(sets["COCO"], dry_run=True).commands) == 3


def test_what_would_stop_training_is_said(unsure, sets, images, tmp_path):
    one_image = unsure(sets["VOC"] / "0.xml", images, dry_run=True)
    assert (one_image.commands, "needs more images" in one_image.notes[-1]) == ([], True)

    split = write_voc(tmp_path / "voc", 3)
    split.rename(split.with_stem("test"))
    only_test = unsure(tmp_path / "voc", dry_run=True)
    assert (only_test.commands, "val or test split" in only_test.notes[-1]) == ([], True)

    (images / "0.png").unlink()
    assert "restore or remove the images that were skipped" in unsure(sets["COCO"], dry_run=True).notes[-1]


def test_the_command_keeps_the_backend(unsure, sets, capsys):
    assert run(refine_dataset_command, [str(sets["COCO"]), "--dry-run", "--backend", "onnxruntime"]) == 0
    printed = capsys.readouterr()
    again = json.loads(printed.out)["commands"][-1]
    assert (parsed(again)["backend"], again in printed.err) == ("onnxruntime", True)


@pytest.mark.slow
def test_training_reads_every_form_of_dataset_from_the_command(unsure, sets, images, tmp_path):
    from training.data.source import Source
    from training.recipes.ubbr_schema import DataRecipe
    from training.ubbr.data.corpus import load_corpus

    split, export = write_voc(tmp_path / "voc", 3), tmp_path / "export/train"
    export.mkdir(parents=True)
    for path in (sets["COCO"], *images.iterdir()):
        os.link(path, export / path.name)
    forms = [(sets["COCO"], None), (sets["YOLO"], None), (sets["VOC"], images), (split, None), (tmp_path / "voc", None)]
    for form in [*forms, (images.parents[1] / "labels/train", None), (export.parent, None)]:
        train = parsed(unsure(*form, dry_run=True).commands[0])
        corpus = load_corpus([Source(*train["data"], *train["images"])], [], DataRecipe())
        assert (len(corpus.train), len(corpus.val)) == (2, 1)


@pytest.mark.slow
def test_the_commands_run_in_a_shell(unsure, executable):
    annotations = write_formats(Path("it's a $set"), 3)[0]["YOLO"]
    train, *others = unsure(annotations, out="tight").commands
    path = os.pathsep.join([str(Path(executable).parent), os.environ["PATH"]])
    script = "\n".join([f"{train} --steps 1", *others])
    done = subprocess.run(["sh", "-ec", script], env=os.environ | {"PATH": path}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "not known whether fine-tuning helped" in done.stderr
    assert Path("tight-adapted/data.yaml").is_file()
