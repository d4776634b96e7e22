"""The int8 form of a backbone's graph, and a graph without its weights."""

import hashlib
import shutil

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

from export import bundling
from export.hub_weights import pin_backbone, without_weights
from export.int8 import in_int8, weight_scales
from export.parity import drawn_cases, feature_difference
from runtime import InputError
from runtime.bundles.gaps import fill_gaps
from runtime.bundles.hub_file import HubFile
from runtime.bundles.manifest import read_detector_bundle


@pytest.fixture(scope="module")
def bundle(root):
    return read_detector_bundle(root / "tests/stored/v3/detector/bundle")


@pytest.fixture
def in_cache(tmp_path, monkeypatch):
    """Puts a file into an empty cache of the hub."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))

    def put(path):
        file = HubFile("a/b", "0" * 40, path.name, hashlib.sha256(path.read_bytes()).hexdigest())
        file.cached_path.parent.mkdir(parents=True)
        shutil.copy(path, file.cached_path)
        return file

    return put


def test_the_slow_operators_are_gone_and_the_features_stay(bundle):
    trunk = bundle.read_graph("trunk")
    stored, rounded_at_load = in_int8(trunk), in_int8(trunk, round_at_load=True)
    operators = [node.op_type for node in onnx.load_from_string(stored).graph.node]
    assert [operators.count(each) for each in ("DynamicQuantizeMatMul", "Erf", "Resize")] == [6, 0, 2]
    assert 0 < feature_difference(trunk, stored, bundle.resizing, drawn_cases()) < 0.01
    assert feature_difference(stored, rounded_at_load, bundle.resizing, drawn_cases()) == 0


@pytest.mark.parametrize("inputs", [1, 63, 384])
def test_the_largest_inputs_do_not_saturate_a_product(inputs):
    """With a scale from the largest weight alone, this fails on a CPU that has AVX2 but no VNNI."""
    weights = np.random.default_rng(0).uniform(0.5, 1, (inputs, 32)).astype(np.float32) * np.tile([1, -1, 0, 9], 8)
    weights = weights.astype(np.float32)
    graph = helper.make_graph(
        [
            helper.make_node("MatMul", ["x", "weights"], ["product"]),
            helper.make_node("Add", ["product", "bias"], ["y"]),
        ],
        "linear",
        [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [8, inputs])],
        [helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, [8, 32])],
        [numpy_helper.from_array(weights, "weights"), numpy_helper.from_array(np.zeros(32, np.float32), "bias")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10)
    (found,) = onnxruntime.InferenceSession(in_int8(model.SerializeToString())).run(
        None, {"x": np.ones((8, inputs), np.float32)}
    )
    scales = weight_scales(weights)
    np.testing.assert_allclose(found[0], np.round(weights / scales).sum(axis=0) * scales, rtol=1e-5)


def test_a_backbone_that_int8_would_spoil_gets_no_int8_graph(bundle, monkeypatch, caplog):
    arguments = bundle.read_graph("trunk"), bundle.resizing, False
    assert list(bundling._int8_if_accurate(*arguments)) == ["trunk_int8"]
    monkeypatch.setattr(bundling, "TOLERANCE_OF_INT8", 0)
    assert bundling._int8_if_accurate(*arguments) == {}
    assert "The bundle will run in fp32" in caplog.text


def test_a_graph_without_its_weights_is_smaller_and_gives_the_same_features(bundle, tiny_backbone, in_cache):
    trunk, file = bundle.read_graph("trunk"), in_cache(tiny_backbone / "model.safetensors")
    stored = without_weights(trunk, file)
    assert len(stored) < len(trunk) - 30_000
    assert feature_difference(trunk, fill_gaps(stored, file.read()), bundle.resizing, drawn_cases()) == 0


def test_weights_that_the_hub_does_not_have_are_refused(bundle, root, tiny_backbone, in_cache):
    with pytest.raises(InputError, match="does not hold these fp32 weights"):
        without_weights(bundle.read_graph("trunk"), in_cache(root / "tests/stored/v1/model.safetensors"))
    with pytest.raises(InputError, match="is a folder, and not a model on the hub"):
        pin_backbone(str(tiny_backbone))
