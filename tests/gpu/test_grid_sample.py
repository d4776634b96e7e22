"""GridSample in the place of our RoI-Align node. The reference is that node's own definition, on ONNX Runtime."""

from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest
from kernel_cases import random_case
from onnx import TensorProto, helper

from runtime import BundleError
from runtime.backends.onnx_runtime import session_options
from runtime.bundles.manifest import read_bundle
from runtime.gpu.grid_sample import with_grid_sample
from runtime.gpu.onnx_passes import rewrite

HEAD = read_bundle().read_graph("head")


def one_node_model(roi_align, images):
    """`images` is the number of feature maps, or a name if the graph leaves it open."""
    head = onnx.load_from_string(HEAD)
    inputs = [
        helper.make_tensor_value_info("features", TensorProto.FLOAT, [images, "channels", "rows", "columns"]),
        helper.make_tensor_value_info("boxes", TensorProto.FLOAT, ["count", 4]),
        helper.make_tensor_value_info("index", TensorProto.INT32, ["count"]),
    ]
    attributes = vars(roi_align) | {"spatial_scale": float(roi_align.spatial_scale)}
    node = helper.make_node("TightboxRoiAlign", [x.name for x in inputs], ["pooled"], domain="tightbox", **attributes)
    output = helper.make_tensor_value_info("pooled", TensorProto.FLOAT, [None] * 4)
    head.graph.CopyFrom(helper.make_graph([node], "one node", inputs, [output]))
    return head


def run(model, **inputs):
    return onnxruntime.InferenceSession(model.SerializeToString(), session_options(1)).run(None, inputs)[0]


@pytest.mark.parametrize("seed", range(24))
def test_it_matches_the_node_inside_across_and_outside_the_map(seed):
    roi_align, features, boxes, index = random_case(seed)
    model = one_node_model(replace(roi_align, sampling_ratio=1 + seed % 3), len(features) if seed % 2 else "images")
    replaced = with_grid_sample(model)
    onnx.checker.check_model(replaced, full_check=True)
    assert ({each.domain for each in (*replaced.graph.node, *replaced.opset_import)}, [*replaced.functions]) == (
        {""},
        [],
    )
    expected = run(model, features=features, boxes=boxes, index=index)
    assert expected.any()
    np.testing.assert_allclose(run(replaced, features=features, boxes=boxes, index=index), expected, atol=1e-4)
    assert run(replaced, features=features, boxes=boxes[:0], index=index[:0]).shape == (0, *expected.shape[1:])


def test_adaptive_sampling_is_refused():
    with pytest.raises(BundleError, match="adaptive sampling"):
        with_grid_sample(one_node_model(replace(random_case(0)[0], sampling_ratio=0), 1))


@pytest.mark.parametrize(("precision", "dtype", "max_px"), [("fp32", np.float32, 0.01), ("fp16", np.float16, 0.5)])
def test_the_head_gives_the_same_boxes_before_or_after_the_conversion(refiner, photo, rough, precision, dtype, max_px):
    scene = refiner.encode(photo)
    features, boxes = scene.backend.download(scene.features()), scene.to_input(rough).astype(np.float32)
    head = onnx.load_from_string(HEAD)
    expected = run(head, features=features, boxes=boxes)
    after = with_grid_sample(rewrite(HEAD, precision))
    for model in (after, rewrite(with_grid_sample(head).SerializeToString(), precision)):
        np.testing.assert_allclose(run(model, features=features.astype(dtype), boxes=boxes), expected, atol=max_px)
