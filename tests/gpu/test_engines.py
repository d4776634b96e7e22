"""The plugin, the ONNX passes and the builder, on the real TensorRT-RTX. No engine is executed."""

import json

import numpy as np
import onnx
import pytest
from kernel_cases import random_case, run_kernel
from onnx import TensorProto

from runtime import BackendError, InputError, Refiner, build_engines
from runtime.bundles.graphs import MAX_ZOOM
from runtime.bundles.manifest import read_any_bundle, read_bundle, write_bundle
from runtime.geometry import iou
from runtime.gpu.builder import fatal_problems
from runtime.gpu.device import Device
from runtime.gpu.driver import open_cuda
from runtime.gpu.engines import Engines, UnusableEngines
from runtime.gpu.onnx_passes import rewrite
from runtime.gpu.plugin import register_plugin
from runtime.gpu.profiles import profiles
from runtime.gpu.tensorrt_api import import_tensorrt, logger_of

trt = import_tensorrt(rtx_only=True)


def tensor_desc(array):
    description = trt.PluginTensorDesc()
    description.dims, description.type = trt.Dims(array.shape), getattr(trt, array.dtype.name)
    return description


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.slow
def test_a_plugin_remade_from_its_serialised_fields_launches_the_kernel(fake_cuda, dtype):
    creator = register_plugin(trt)
    for seed in range(10):
        roi_align, *inputs = random_case(seed, dtype)
        values = {
            name: np.array([each], np.float32 if "scale" in name else np.int32)
            for name, each in vars(roi_align).items()
        }
        fields = [
            trt.PluginField(name, each, getattr(trt.PluginFieldType, each.dtype.name.upper()))
            for name, each in values.items()
        ]
        built = creator.create_plugin("node", trt.PluginFieldCollection(fields), trt.TensorRTPhase.BUILD)
        loaded = creator.create_plugin("node", built.clone().get_fields_to_serialize(), trt.TensorRTPhase.RUNTIME)
        plugin = loaded.attach_to_context(None)
        assert plugin.roi_align == roi_align

        expected = run_kernel(fake_cuda, roi_align, *inputs)
        output = fake_cuda.put(np.zeros_like(expected))
        device = Device(open_cuda(0))
        with device.working() as work:
            pointers = list(map(fake_cuda.put, inputs))
            plugin.enqueue(list(map(tensor_desc, inputs)), [tensor_desc(expected)], pointers, [output], 0, work.stream)
        device.wait()
        assert expected.any()
        np.testing.assert_array_equal(fake_cuda.array(output, expected.shape, dtype), expected)


@pytest.mark.slow
def test_the_command_builds_plain_engines_that_hold_the_plugin(tightbox, tmp_path):
    paths = tightbox("build", "--precision", "fp16", "--sm", 89, "--out", tmp_path).stdout.split()
    assert paths == [
        str(tmp_path / f"{graph}.fp16.engine") for graph in ("encoder", "head", "crop", "closeup", "seeder")
    ]
    assert len(list(tmp_path.iterdir())) == 10
    engines = Engines(read_bundle(), trt, "fp16", 89, tmp_path).read()
    assert [b"TightboxRoiAlign" in each for each in engines.values()] == [False, True, True, False, False]
    assert json.loads((tmp_path / "head.fp16.json").read_text())["gpu"] == "sm_89"
    with pytest.raises(UnusableEngines, match="they were built for another gpu"):
        Engines(read_bundle(), trt, "fp16", 86, tmp_path).read()
    (tmp_path / "head.fp16.engine").write_bytes(engines["head"][:-9])
    with pytest.raises(UnusableEngines, match="checksum"):
        Engines(read_bundle(), trt, "fp16", 89, tmp_path).read()


@pytest.mark.parametrize(("args", "words"), [(["--sm", 61], "75, 80, 86, 89"), (["nowhere"], "does not exist")])
@pytest.mark.slow
def test_a_build_that_cannot_be_done_leaves_nothing(tightbox, tmp_path, args, words):
    tightbox("build", *args, "--out", tmp_path, fails=words)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["head.fp16.engine", "head.fp16.json"])
def test_a_build_does_not_replace_a_file_that_it_did_not_write(one_stage, tmp_path, name):
    (tmp_path / name).write_text("{}")
    with pytest.raises(InputError, match="is in the way"):
        build_engines(one_stage.bundle.folder, "fp16", 75, tmp_path)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [(name, "{}")]


@pytest.mark.slow
def test_the_build_fails_if_the_plugin_was_not_used(one_stage, tmp_path):
    graphs = {name: one_stage.bundle.read_graph(name) for name in one_stage.bundle.graphs}
    head = onnx.load_from_string(graphs["head"])
    roi_align = next(node for node in head.graph.node if node.domain == "tightbox")
    next(each for each in roi_align.attribute if each.name == "plugin_version").s = b"0"
    graphs["head"] = head.SerializeToString()
    write_bundle(tmp_path / "bundle", graphs, one_stage.bundle.resizing, one_stage.bundle.defaults, None, {})
    with pytest.raises(BackendError, match="the head graph"):
        build_engines(tmp_path / "bundle", "fp32", 89, tmp_path / "engines")
    assert not list((tmp_path / "engines").iterdir())


def test_the_profiles_hold_every_image_size(refiner):
    bundle = refiner.bundle
    shapes = profiles(bundle)
    for size in [(1, 1), (640, 480), (6000, 40), (3, 9000), (5000, 1250)]:
        features = refiner.encode(np.zeros(size[::-1], np.uint8)).features().shape
        pixels = (1, *bundle.resizing.size_for(size)[::-1], 3)
        for shape, graph, name in ((pixels, "encoder", "pixels"), (features, "head", "features")):
            ranges = [np.array(profile[name]) for profile in shapes[graph]]
            assert any(((smallest <= shape) & (largest >= shape)).all() for smallest, _, largest in ranges)


def test_the_encoders_profiles_plan_for_no_more_pixels_than_an_image_can_have(refiner):
    resizing = refiner.bundle.resizing
    width, height = resizing.max_side, resizing.short_side * MAX_ZOOM
    largest = [profile["pixels"].largest for profile in profiles(refiner.bundle)["encoder"]]
    assert largest == [(1, height, width, 3), (1, width, height, 3)]


def test_skipped_tactics_neither_fail_a_build_nor_hide_a_fatal_problem():
    logger = logger_of(trt)
    with logger.listening() as log:
        for _ in range(200):
            logger.log(trt.ILogger.ERROR, "Error Code: 9: Skipping tactic 0xfe80 due to exception Assertion failed.")
            logger.log(trt.ILogger.WARNING, "Some weights were rounded.")
        assert fatal_problems(log) == []
        logger.log(trt.ILogger.ERROR, "Exception caught in get_fields_to_serialize()")
    assert fatal_problems(log) == ["Exception caught in get_fields_to_serialize()"]


def test_fp32_for_turing_is_refused_before_the_build(tmp_path):
    with pytest.raises(BackendError, match=r"no fp32 for GPUs of compute capability 7\.5; use fp16"):
        build_engines(precision="fp32", sm=75, out=tmp_path)


@pytest.mark.parametrize("folder", ["tests/stored/v3/detector/bundle", "tests/stored/v4/bundle"])
def test_only_a_cast_reads_a_uint8_input(root, folder):
    bundle = read_any_bundle(root / folder)
    graphs = [rewrite(bundle.read_graph(name), "fp32").graph for name in bundle.graphs]
    assert {node.op_type for graph in graphs for node in graph.node if {"pixels", "tiles"} & {*node.input}} == {"Cast"}


@pytest.mark.slow
def test_a_bundle_of_format_1_builds_with_and_without_the_plugin_in_one_folder(one_stage, tmp_path):
    paths = [
        path
        for plugin in (True, False)
        for path in build_engines(one_stage.bundle.folder, "fp16", 75, tmp_path, plugin=plugin)
    ]
    assert [path.stem for path in paths] == [
        "encoder.fp16",
        "head.fp16",
        "encoder.gridsample.fp16",
        "head.gridsample.fp16",
    ]
    assert [b"TightboxRoiAlign" in path.read_bytes() for path in paths] == [False, True, False, False]


@pytest.mark.parametrize("graph", ["head", "closeup"])
def test_in_fp16_the_layers_are_half_and_the_boxes_are_not(refiner, graph):
    model = onnx.shape_inference.infer_shapes(rewrite(refiner.bundle.read_graph(graph), "fp16"), strict_mode=True)
    types = {each.name: each.type.tensor_type.elem_type for each in (*model.graph.value_info, *model.graph.output)}
    assert {types[node.output[0]] for node in model.graph.node if node.op_type == "Conv"} == {TensorProto.FLOAT16}
    boxes = [node.input[1] for node in model.graph.node if node.domain == "tightbox"]
    assert {types[name] for name in (*boxes, *(each.name for each in model.graph.output))} == {TensorProto.FLOAT}


@pytest.mark.slow
def test_fp16_graphs_give_nearly_the_boxes_of_fp32(refiner, real_objects, tmp_path):
    from training.data.jitter import jitter

    graphs = {
        name: rewrite(refiner.bundle.read_graph(name), "fp16").SerializeToString() for name in refiner.bundle.graphs
    }
    closeup = json.loads((refiner.bundle.folder / "manifest.json").read_text())["closeup"]
    write_bundle(tmp_path, graphs, refiner.bundle.resizing, refiner.bundle.defaults, closeup, {})
    half, errors, losses = Refiner(tmp_path, "onnxruntime"), [], []
    for image, truth in real_objects:
        truth = np.resize(truth, (200, 4))
        given = jitter(truth, "rough", image.shape[1::-1], np.random.default_rng(0))
        expected, found = (each.refine(image, given, iterations=1, independent=True).boxes for each in (refiner, half))
        errors += np.abs(expected - found).max(axis=1).tolist()
        losses += (iou(expected, truth) - iou(found, truth)).tolist()
        assert iou(refiner.discover(image).box, half.discover(image).box) > 0.98
    assert 0 < np.percentile(errors, 99) < 0.5
    assert np.mean(losses) < 0.002
