"""The real FiftyOne drives the operator and the Python call. `make test-fiftyone` runs this in its own environment."""

import asyncio
import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw

from runtime import InputError, Refiner
from runtime.fiftyone_plugin import refine_detections

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::DeprecationWarning")]  # FiftyOne has many.

OPERATOR = "tightbox/refine_detections"
TRUE = np.array([[30, 30, 60, 70], [140, 50, 70, 60]]) / (240, 160, 240, 160)
LOOSE = (TRUE + np.array([-0.04, -0.06, 0.08, 0.12])).tolist()


def install():
    command = [sys.executable, "-m", "runtime.fiftyone_plugin"]
    return subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)


@pytest.fixture(scope="module")
def fo(tmp_path_factory):
    """FiftyOne, with a MongoDB of its own on loopback, no telemetry, and our plugin installed as the guide says."""
    home = tmp_path_factory.mktemp("fiftyone")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    (home / "db").mkdir()
    options = ["--dbpath", home / "db", "--bind_ip", "127.0.0.1", "--port", str(port), "--nounixsocket"]
    command = [Path(sys.prefix, "mongodb/bin/mongod"), *options, "--logpath", home / "mongod.log"]
    with subprocess.Popen(command) as mongod, pytest.MonkeyPatch.context() as patch:
        try:
            for name in [name for name in os.environ if name.startswith("FIFTYONE_")]:
                patch.delenv(name)
            patch.setenv("HOME", str(home))
            patch.setenv("FIFTYONE_DO_NOT_TRACK", "true")
            patch.setenv("FIFTYONE_DATABASE_URI", uri := f"mongodb://127.0.0.1:{port}")
            import pymongo

            with pymongo.MongoClient(uri, serverSelectionTimeoutMS=120_000) as client:
                client.admin.command("ping")
            done = install()
            assert done.returncode == 0, done.stderr
            import fiftyone

            yield fiftyone
            fiftyone.core.odm.database._disconnect()  # Or it would wait for the dead server when Python exits.
        finally:
            mongod.kill()


@pytest.fixture(scope="module")
def refiner():
    return Refiner(threads=1)


@pytest.fixture
def dataset(fo, tmp_path):
    """Three images, each with a loose box around a block and another around a disc."""
    image = Image.new("RGB", (240, 160), (40, 50, 60))
    ImageDraw.Draw(image).rectangle((30, 30, 89, 99), fill=(240, 200, 40))
    ImageDraw.Draw(image).ellipse((140, 50, 209, 109), fill=(230, 70, 70))
    dataset = fo.Dataset()
    for number in range(3):
        image.save(path := tmp_path / f"{number}.png")
        detections = [
            fo.Detection(label=label, bounding_box=box, index=7, tags=["checked"], colour="warm")
            for label, box in zip(("block", "disc"), LOOSE, strict=True)
        ]
        dataset.add_sample(fo.Sample(filepath=path, boxes=fo.Detections(detections=detections)), dynamic=True)
    return dataset


def stored(dataset, field):
    """As the database has it."""
    return dataset.values(field, _raw=True)


def is_tighter(boxes):
    return (np.abs(boxes - TRUE).sum(axis=-1) < np.abs(LOOSE - TRUE).sum(axis=-1) / 2).all()


def run_operator(view, **context):
    from fiftyone.operators import execute_operator

    return execute_operator(OPERATOR, view=view.view(), **{"params": {}} | context).result


def selection(dataset, field="boxes"):
    """The first sample's disc, as the App describes a selected label."""
    sample = dataset.first()
    return [{"sample_id": sample.id, "field": field, "label_id": sample[field].detections[1].id}]


def test_a_new_field_gets_tight_copies_with_their_quality(fo, dataset, refiner):
    before, fractions = stored(dataset, "boxes"), []
    result = refine_detections(dataset, "boxes", prior="loose", refiner=refiner, progress=fractions.append)
    assert (str(result), fractions[-1]) == ("Field 'boxes_tight': 6 moved.", 1)
    assert stored(dataset, "boxes") == before
    assert is_tighter(dataset.values("boxes_tight.detections.bounding_box"))
    sample = dataset.first()
    expected = refiner.refine(sample.filepath, LOOSE, "xywh", "normalized", prior="loose")
    for row, (source, copy) in enumerate(zip(sample.boxes.detections, sample.boxes_tight.detections, strict=True)):
        assert (copy.label, copy.index, copy.tags, copy.colour) == (source.label, 7, ["checked"], "warm")
        assert copy.tightbox_source_id == source.id != copy.id
        assert copy.bounding_box == expected.boxes[row].tolist()
        assert copy.tightbox_quality == pytest.approx(expected.quality[row], abs=1e-4)
    assert isinstance(dataset.get_field("boxes_tight.detections.tightbox_quality"), fo.FloatField)
    assert isinstance(dataset.get_field("boxes_tight.detections.colour"), fo.StringField)


@pytest.mark.parametrize("as_patches", [False, True])
def test_in_place_only_what_a_view_shows_moves_and_hidden_labels_stay(fo, dataset, refiner, as_patches):
    before = stored(dataset, "boxes.detections")
    view = dataset.limit(2).filter_labels("boxes", fo.ViewField("label") == "disc")
    view = view.to_patches("boxes") if as_patches else view
    assert refine_detections(view, "boxes", "boxes", prior="loose", refiner=refiner).outcomes == {"moved": 2}
    after = stored(dataset, "boxes.detections")
    assert [[old == new for old, new in zip(*pair, strict=True)] for pair in zip(before, after, strict=True)] == [
        [True, False],
        [True, False],
        [True, True],
    ]
    assert (after[0][1]["_id"], after[0][1]["tightbox_original_box"]) == (before[0][1]["_id"], LOOSE[1])
    assert refine_detections(view, "boxes", "boxes", refiner=refiner).outcomes["left: refined before"] == 2


def test_a_second_run_adds_to_the_field_and_keeps_edits_unless_told(fo, dataset, refiner):
    refine_detections(dataset.select_labels(selection(dataset)), "boxes", prior="loose", refiner=refiner)
    sample = dataset.first()
    sample.boxes_tight.detections[0].bounding_box = edited = [0.5, 0.25, 0.25, 0.5]
    sample.boxes_tight.detections.append(fo.Detection(label="added"))
    sample.save()
    result = refine_detections(dataset, "boxes", prior="loose", refiner=refiner)
    assert result.outcomes == {"moved": 5, "left: refined before": 1}
    assert dataset.values("boxes_tight.detections.bounding_box")[0][0] == edited
    assert refine_detections(dataset, "boxes", prior="loose", overwrite=True, refiner=refiner).outcomes == {"moved": 6}
    assert dataset.values("boxes_tight.detections.label")[0] == ["added", "block", "disc"]


def test_what_cannot_be_refined_is_counted_and_keeps_its_box(fo, dataset, refiner):
    sample, last = dataset.first(), dataset.last()
    extras = [{"mask": np.ones((4, 4), bool)}, {"rotation": 30.0}, {"iscrowd": 1}, {"bounding_box": [30, 30, 60, 70]}]
    sample.boxes.detections = [fo.Detection(**{"bounding_box": LOOSE[0]} | each) for each in extras] + [fo.Detection()]
    sample.save()
    os.remove(last.filepath)
    dataset.add_sample(fo.Sample(filepath="unlabelled.png"))
    result = refine_detections(dataset, "boxes", prior="loose", refiner=refiner)
    left = {"mask": 1, "rotation": 1, "crowd": 1, "invalid": 2, "image skipped": 2}
    assert result.outcomes == {"moved": 2} | {f"left: {reason}": count for reason, count in left.items()}
    assert list(result.skipped) == [last.filepath]
    old, new = dataset.values(["boxes.detections.bounding_box", "boxes_tight.detections.bounding_box"])
    assert (new[0], new[2]) == (old[0], None)


def test_the_active_slice_of_a_group_is_refined(fo, dataset, refiner):
    groups, group = fo.Dataset(), fo.Group()
    for name, sample in zip(("left", "right"), dataset.limit(2), strict=True):
        groups.add_sample(fo.Sample(filepath=sample.filepath, boxes=sample.boxes.copy(), group=group.element(name)))
    groups.group_slice = "right"
    assert refine_detections(groups, "boxes", prior="loose", refiner=refiner).outcomes == {"moved": 2}
    assert groups.select_group_slices().exists("boxes_tight").values("group.name") == ["right"]


def test_a_mistake_is_refused_before_anything_is_written(fo, dataset, refiner):
    dataset.clone_sample_field("boxes", "mine")
    videos = fo.Dataset()
    videos.add_sample(fo.Sample(filepath="clip.mp4"))
    for message, arguments, options in [
        ("no Detections field 'box'.*boxes", (dataset, "box"), {}),
        ("'mine' already holds other data", (dataset, "boxes", "mine"), {"overwrite": True}),
        ("cannot name a field", (dataset, "boxes", "a.b"), {}),
        ("shows no detection", (dataset.limit(0), "boxes"), {}),
        ("prior must be", (dataset, "boxes"), {"prior": "big"}),
        ("margin", (dataset, "boxes"), {"margin": -1}),
        ("are video", (videos, "frames.boxes"), {}),
        ("dataset or view, not str", (dataset.name, "boxes"), {}),
    ]:
        with pytest.raises(InputError, match=message):
            refine_detections(*arguments, **options, refiner=refiner)
    assert not dataset.has_sample_field("boxes_tight")


def test_the_operator_tightens_the_view(dataset):
    assert run_operator(dataset.skip(1), params={"prior": "loose"})["outcomes"] == {"moved": 4}
    first, *others = dataset.values("boxes_tight.detections.bounding_box")
    assert first is None
    assert is_tighter(others)


def test_the_operator_prefers_the_selected_labels_and_then_the_selected_samples(fo, dataset):
    for sample in dataset:
        sample["other"] = sample.boxes.copy()
        sample.save()
    selected = {"selected": [dataset.last().id], "selected_labels": selection(dataset, "other") + selection(dataset)}
    result = run_operator(dataset, params={"prior": "loose"}, **selected)
    assert result["outcomes"] == {"moved": 1, "left: in another field": 1}
    assert dataset.values("other_tight.detections.label") == [["disc"], None, None]
    run_operator(dataset, selected=selected["selected"], params={"prior": "loose", "in_place": True})
    assert [each == LOOSE for each in dataset.values("boxes.detections.bounding_box")] == [True, True, False]


def test_the_operator_tightens_the_open_sample(dataset):
    result = run_operator(dataset, current_sample=dataset.last().id, params={"prior": "loose"})
    assert result["summary"].startswith("Field 'boxes_tight': 2 moved. Reload the page")
    assert dataset.exists("boxes_tight").values("id") == [dataset.last().id]


def test_the_button_opens_a_form_which_names_a_field_that_is_taken(dataset):
    from fiftyone.operators import OperatorRegistry
    from fiftyone.operators.executor import resolve_type

    def form(**params):
        request = {"dataset_name": dataset.name, "params": params}
        return asyncio.run(resolve_type(OperatorRegistry(), OPERATOR, request)).type.properties

    assert OperatorRegistry().get_operator(OPERATOR).resolve_placement(None).view.to_json()["prompt"]
    assert (form()["field"].default, "problem" in form()) == ("boxes", False)
    problem = form(out_field="tags")["problem"]
    assert problem.invalid
    assert "'tags' already holds other data" in problem.view.label


def test_installing_again_is_harmless_and_spares_an_edited_plugin(fo):
    assert install().returncode == 0
    entry = Path(fo.config.plugins_dir, "tightbox/__init__.py")
    original = entry.read_text()
    entry.write_text(original + "# Mine.\n")
    done = install()
    kept = entry.read_text()
    entry.write_text(original)
    assert (done.returncode, kept) == (1, original + "# Mine.\n")
    assert "move it away" in done.stderr
