"""The packed file: a default call of `Refiner.refine`, traced from the pipeline's own code."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
import onnx

from ..bundles.manifest import Bundle, CloseUpSettings
from ..errors import BundleError
from ..geometry import box_sizes, clip, enlarged
from ..pipeline.blank import Thumbnails
from ..pipeline.closeup import MIN_SIDE, CloseUpOutput, run_graph
from ..pipeline.crops import Tiles
from ..pipeline.gate import apply_gate
from ..pipeline.inference import Reasoning, State
from ..pipeline.neighbours import Allowed, nearest_among
from ..pipeline.scene import Scene
from ..priors import IS_EARLY, KINDS, Prior
from .graph_backend import GraphBackend
from .graph_image import GraphImage, GraphResizing
from .separating import separate, with_spare_boxes
from .tracing.graph import OPSET, new_graph
from .tracing.loops import map_rows
from .tracing.numpy_functions import expand
from .tracing.tensor import Tensor, Traced

_IR_VERSION = 8  # The oldest that has the opset, so that older runtimes load the file.
_DESCRIPTION = """Moves rough boxes onto the edges of their objects.
image: upright RGB. boxes, refined: x1, y1, x2, y2 in pixels. quality: the IoU that a refined box is expected to have
with its object. changed: whether it differs from the input. An unusable box comes back as it is."""


def packed_model(bundle: Bundle, prior: Prior | None, precision: str = "fp32") -> onnx.ModelProto:
    """`prior` is None only for a bundle that has no close-up stage."""
    image, boxes = Tensor("image", np.uint8, (None, None, 3)), Tensor("boxes", np.float32, (None, 4))
    with new_graph() as graph:
        resizing = GraphResizing(**vars(bundle.resizing))
        scene = Scene(GraphImage(image), resizing, GraphBackend(bundle, precision))
        outputs = _refine(scene, bundle, prior, boxes)
    model = onnx.helper.make_model(
        graph.finish("tightbox", [image, boxes], outputs),
        opset_imports=[onnx.helper.make_opsetid("", OPSET)],
        ir_version=_IR_VERSION,
        producer_name="tightbox",
        doc_string=_DESCRIPTION,
    )
    for each in (*model.graph.input, *model.graph.output):
        names = ["height", "width"] if each.name == "image" else ["count"]
        for dimension, name in zip(each.type.tensor_type.shape.dim, names, strict=False):
            dimension.dim_param = name
    onnx.helper.set_model_props(
        model, {"bundle_sha256": bundle.digest, "precision": precision, "prior": prior.to_json() if prior else "null"}
    )
    return model


def _refine(scene: Scene, bundle: Bundle, prior: Prior | None, original: Traced) -> dict[str, Traced]:
    # A graph cannot raise an error, so a box that `refine` would refuse is treated as an empty one.
    is_valid = (np.abs(original) <= np.finfo(np.float32).max).all(axis=1) & (box_sizes(original) >= 0).all(axis=1)
    count, boxes = original.shape[0], np.where(is_valid[:, None], original, 0)
    given = clip(with_spare_boxes(boxes, 1)[: np.maximum(count, 1)], scene.size)  # The loops need a row.
    if bundle.window is None:
        scene.features()  # Once, outside every loop.
    if prior is None:
        moved = scene.move(given, box_sizes(given).min(axis=1) > 0, bundle.defaults)
        tight, quality = separate(given, moved, None)[0], expand(np.nan, given.shape[:1])
    else:
        tight, quality = _refine_with_both_stages(scene, bundle, prior, given)

    tight = clip(tight[:count], scene.size)
    # A difference that float32 cannot hold at this image's size is rounding, not a move.
    has_moved = (np.abs(tight - boxes) > np.array(scene.size * 2, like=boxes) * 2.0**-22).any(axis=1)
    changed = has_moved & (box_sizes(tight).min(axis=1) > 0)
    return {"refined": np.where(changed[:, None], tight, original), "quality": quality[:count], "changed": changed}


def _refine_with_both_stages(scene: Scene, bundle: Bundle, prior: Prior, given: Traced) -> tuple[Traced, Traced]:
    settings = bundle.closeup
    assert settings is not None
    closeup, usable = partial(_run_closeup, scene, settings), box_sizes(given).min(axis=1) >= MIN_SIDE
    reasoning = Reasoning(scene, bundle, prior, closeup)
    slots = max(settings.neighbours, 1)
    others = with_spare_boxes(given * usable[:, None], slots)

    def look(rows: Traced) -> State:
        boxes = given[rows]
        neighbours = nearest_among(boxes, others, slots)
        return reasoning.after_first_crop(boxes, neighbours, closeup(boxes, boxes, neighbours))

    state = State(*map_rows(usable, look))
    state = reasoning.follow(state, usable & reasoning.may_be_far(state), bundle.defaults)
    posterior = state.posterior()

    def retry(rows: Traced, allowed: Allowed) -> Traced:
        some = posterior.select(rows)
        return apply_gate(some.conditioned(allowed(some.samples)), settings, None)

    (refined,) = map_rows(
        usable & ~state.no_object, lambda rows: [apply_gate(posterior.select(rows), settings, None)], [given]
    )
    refined, _ = separate(given, refined, retry)
    on_nothing = state.no_object | (state.blank & (refined == given).all(axis=1))
    return refined, np.where(usable & ~on_nothing, posterior.expected_iou(refined), 0)


def _run_closeup(
    scene: Any, settings: CloseUpSettings, crop_boxes: Traced, given: Traced, neighbours: Traced
) -> CloseUpOutput:
    tiles = Tiles.cut(scene.image, enlarged(crop_boxes, settings.context), settings.size)
    found = run_graph(scene, settings, tiles, crop_boxes, given, neighbours)
    kinds, sides = found["kinds"], found["sides"]
    if sides.shape[-1] != len(settings.bins):
        raise BundleError(scene.backend.bundle.mismatch("closeup", f"it does not predict {len(settings.bins)} bins"))
    if kinds.shape[1] < len(KINDS):  # An older graph. `settings.known` rules out the kinds that it lacks.
        places = IS_EARLY.cumsum() - 1
        kinds, sides = kinds[:, places], sides[:, places[1:] - 1]
    return CloseUpOutput(kinds, sides, Thumbnails.of(scene.image, crop_boxes).find_blank())
