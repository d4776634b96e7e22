"""The benchmarks run and report what they say. No test here judges a speed."""

import json
import re
import runpy
import shlex
import sys

import numpy as np
import pytest
from domains import draw_cells, write_set
from PIL import Image
from shapes import draw_shapes

pytestmark = pytest.mark.slow

SCRIPTS = (
    "ablations accuracy cleaning detection domains endurance finetuning latency memory mining parity precisions "
    "detector_speed packed proposals review serving speed video"
)


@pytest.mark.parametrize("name", SCRIPTS.split())
def test_the_help_explains_each_option_and_has_an_example_that_parses(root, monkeypatch, capsys, name):
    monkeypatch.syspath_prepend(root / "benchmarks")
    command = runpy.run_path(f"{root}/benchmarks/{name}.py")["main"]
    command.main(["--help"], standalone_mode=False)
    example = re.search(rf"Example:\n +python benchmarks/{name}\.py(.*)", capsys.readouterr().out)
    command.make_context(name, shlex.split(example[1]))
    assert [each.name for each in command.params if each.param_type_name == "option" and not each.help] == []


def test_accuracy(run_benchmark, shapes_json, tmp_path):
    kinds = [word for kind in ("rough", "sloppy", "exact", "Selective Search") for word in ("--kind", kind)]
    results = run_benchmark("accuracy", shapes_json, "--skip", 100, "--class", "disc", "--peer", "GrabCut", *kinds)
    rough, sloppy, exact, searched = (results["overall"][kind]["iou"] for kind in kinds[1::2])
    assert results["overall"]["rough"]["boxes"] == 20
    assert rough["input"] <= rough["blind"] < min(rough["default"], rough["calibrated"])
    assert sloppy["input"] < sloppy["blind"] < sloppy["GrabCut"]
    assert exact["input"] == exact["blind"] == 1
    assert 0.4 <= searched["input"] <= 0.7
    assert sum(row["boxes"] for name, row in results["overall"].items() if name.startswith("mixed")) == 20
    assert sum(row["boxes"] for name, row in results["by_size"].items() if name.startswith("sloppy")) == 20
    assert results["quality"]["all"]["input_quality rank"] > 0.8
    with Image.open(tmp_path / "worst.png") as sheet:
        assert sheet.height > 4 * 200


def test_accuracy_of_a_one_stage_bundle(run_benchmark, shapes_json, tiny_bundle):
    results = run_benchmark("accuracy", shapes_json, "--model", tiny_bundle, "--limit", 5, "--quick", "--passes", 1)
    assert list(results["overall"]["near"]["iou"]) == ["input", "blind", "default", "independent", "1 forced"]


def test_accuracy_gives_each_set_a_row_and_counts_merged_pairs(run_benchmark, tmp_path):
    rng = np.random.default_rng(0)
    sets = [write_set(tmp_path / name, [draw(rng)]) for name, draw in (("cells", draw_cells), ("discs", draw_shapes))]
    columns = [f"{who}_{side}" for who in ("crowd", "expert") for side in ("x1", "y1", "x2", "y2")]
    (tmp_path / "errors.csv").write_text(f"{','.join(columns)}\n1,1,10,10,0,0,10,10\n50,50,60,60,0,0,10,10\n")
    results = run_benchmark("accuracy", *sets, "--quick", "--crowd-errors", tmp_path / "errors.csv")
    scaled = [results["by_set"][name]["scaled"]["iou"]["input"] for name in ("cells", "discs")]
    assert results["overall"]["scaled"]["iou"]["input"] == pytest.approx(np.mean(scaled))
    assert results["overall"]["crowd"]["iou"]["input"] == pytest.approx(0.81)
    merged = [row["merged_pairs"] for row in results["overall"].values()]
    assert sum(row["default"] for row in merged) == 0 < sum(row["independent"] for row in merged)


def test_parity(run_benchmark):
    differences = run_benchmark("parity", "--boxes", 20)["backends"]["onnxruntime"]
    assert len(differences["chained"]) == 3
    assert differences["same_start"][0] == differences["chained"][0]
    assert differences["gate"] < 0.01
    assert differences["proposals"] > 0.99
    assert 0 < max(differences["same_start"]) < 0.01


def test_precisions(run_benchmark, shapes_json):
    results = run_benchmark("precisions", shapes_json, "--skip", 1, "--limit", 2)["precisions"]
    errors = {name: row["99th percentile px"] for name, row in results.items()}
    assert errors.pop("fp32") == 0 < min(errors.values())
    assert errors["fp16"] < errors["int8, all layers"]
    assert min(row["mean IoU"] for row in results.values()) > 0.8
    assert results["bf16, layers"]["CPU time over fp32's"] is None


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory(run_benchmark):
    results = run_benchmark("memory", "--photos", 20)
    assert max(results["resident_mb"].values()) <= results["peak_mb"] < 300


def test_proposals(run_benchmark, shapes_json, tiny_run, tmp_path):
    peers = ("--checkpoint", tiny_run, "--unseen", tiny_run, "--rpn-data", shapes_json, "--rpn-steps", 80)
    methods = run_benchmark("proposals", shapes_json, "--limit", 4, "--timed", 1, *peers)["methods"]
    recall = {name: each["recall"]["100"]["0.7"] for name, each in methods.items()}
    assert recall["seeds, unrefined"] < min(recall["tightbox"], recall["paper's method, tiny"], recall["RPN"])
    assert methods["the whole image"]["corloc_per_class"] == 0
    with Image.open(tmp_path / "proposals.png") as plot:
        assert plot.width > 900


def test_ablations(run_benchmark, shapes_json, tiny_recipe, tmp_path):
    options = ("--recipe", tiny_recipe, "--steps", 30, "--seeds", 2, "--runs", tmp_path / "runs", "--limit", 5)
    results = run_benchmark("ablations", shapes_json, shapes_json, *options)
    assert results["recipes"]["tiny"]["history"]["steps"] == 30
    first, second = results["recipes"]["tiny"]["iou_by_seed"]["rough"]
    assert first != second
    assert results["recipes"]["tiny"]["iou"]["rough"][0] == pytest.approx((first + second) / 2)
    assert (first + second) / 2 > results["inputs"]["rough"]["iou"]


def test_cleaning(run_benchmark, shapes_json):
    rows = ("--row", "sloppy", "--row", "one in twenty rough")
    sets = run_benchmark("cleaning", shapes_json, "--limit", 30, *rows)["sets"]
    assert sets["sloppy"]["IoU coming out"] > sets["sloppy"]["IoU going in"] + 0.1
    assert sets["one in twenty rough"]["bad boxes in the worst tenth"] == 1


def test_endurance(run_benchmark):
    results = run_benchmark("endurance", "--images", 3, "--calls", 40)
    assert (list(results["datasets"]), results["threads"]["differing"]) == (["3", "30"], 0)


def test_finetuning(run_benchmark, tmp_path):
    columns = [f"{who}_{side}" for who in ("crowd", "expert") for side in ("x1", "y1", "x2", "y2")]
    (tmp_path / "errors.csv").write_text(",".join(columns) + "\n-5,2,110,97,0,0,100,100\n")
    rng = np.random.default_rng(0)
    data = write_set(tmp_path / "discs", [draw_shapes(rng) for _ in range(6)])
    options = ("--crowd-errors", tmp_path / "errors.csv", "--set", "train.steps=1", "--runs", tmp_path / "runs")
    (result,) = run_benchmark("finetuning", data, *options)["by_set"].values()
    assert len(json.loads(next(tmp_path.glob("runs/*/noisy.json")).read_text())["images"]) == 4
    assert min(result["before"]["sloppy"] + result["after"]["sloppy"]) > 0.85


def test_domains(run_benchmark, tmp_path):
    rng = np.random.default_rng(0)
    sets = [write_set(tmp_path / name, [draw(rng)]) for name, draw in (("cells", draw_cells), ("discs", draw_shapes))]
    results = run_benchmark("domains", *sets)
    cells, discs = results["by_set"].values()
    assert (cells["overlapping"], discs["overlapping"], discs["independent"]) == (8, 0, None)
    assert cells["with_neighbours"] > max(0.8, cells["independent"])
    assert results["overall"]["recall"] == (cells["recall"] + discs["recall"]) / 2 > 0.8
