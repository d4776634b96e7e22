"""Other people's methods: SAMs and GrabCut as peers to compare with, and DETR as a source of input boxes."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
from PIL import Image

from runtime.backends.onnx_runtime import import_onnxruntime
from runtime.datasets import Sample
from runtime.errors import require_extra
from runtime.geometry import Boxes, box_sizes, clip
from runtime.system.atomic_write import write_atomically
from runtime.system.cache import cache_folder
from runtime.system.cpus import usable_cpus
from training.data.disk_cache import Arrays, disk_cached

SAM = "facebook/sam2.1-hiera-tiny"
DETR = "facebook/detr-resnet-50"
SMALL_SAMS = ("EdgeSAM", "MobileSAM")
_SAM_INPUT_SHAPE = (1, 3, 1024, 1024)
_GRABCUT_MAX_SIDE = 160


@cache
def _pretrained(model_class: str, processor_class: str, name: str) -> tuple[Any, Any]:
    with require_extra("bench"):
        import torch  # noqa: F401  (transformers imports without it, and fails later)
        import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    model = getattr(transformers, model_class).from_pretrained(name)
    processor = getattr(transformers, processor_class).from_pretrained(name)
    return model.eval().requires_grad_(False), processor


def sam(image: Image.Image, boxes: Boxes) -> Boxes:
    """Prompt SAM with each box, and return the box around its mask. The image is encoded only once."""
    model, processor = _pretrained("Sam2Model", "Sam2Processor", SAM)
    inputs = processor(images=image, input_boxes=[boxes.tolist()], return_tensors="pt")
    outputs = model(**inputs, multimask_output=False)
    masks = processor.post_process_masks(outputs.pred_masks, inputs["original_sizes"])[0][:, 0].numpy()
    return np.array([Image.fromarray(mask).getbbox() or box for mask, box in zip(masks, boxes, strict=True)])


@cache
def small_sam_encoder(name: str) -> Callable[[], object]:
    """One run of a small SAM's encoder, with random weights, on ONNX Runtime with its own default settings.

    It leaves out resizing the image and decoding a mask for each box, so its time is a lower bound on the model's.
    The graph is exported on first use, and cached.
    """
    path = cache_folder("peers") / f"{name}-encoder.onnx"
    if not path.exists():
        with require_extra("train"):
            from .sam_encoders import to_onnx
        write_atomically(path, to_onnx(name, _SAM_INPUT_SHAPE))
    ort = import_onnxruntime()
    options = ort.SessionOptions()
    options.intra_op_num_threads = usable_cpus()
    session = ort.InferenceSession(path, options, ["CPUExecutionProvider"])
    pixels = np.random.default_rng(0).standard_normal(_SAM_INPUT_SHAPE, np.float32)
    return partial(session.run, None, {"pixels": pixels})


def grabcut(image: Image.Image, boxes: Boxes) -> Boxes:
    """The box around GrabCut's foreground after five iterations.

    GrabCut sees a window 1.5 times the size of each box, scaled down to at most 160 px a side.
    """
    with require_extra("bench"):
        import cv2

    results = boxes.astype(np.float64)
    for result, box in zip(results, boxes, strict=True):
        window = clip(box + np.tile(box_sizes(box), 2) * (-0.25, -0.25, 0.25, 0.25), image.size)
        shrink = min(1, _GRABCUT_MAX_SIDE / box_sizes(window).max())
        width, height = np.maximum(box_sizes(window) * shrink, 4).round().astype(int)
        pixels = np.array(image.resize((width, height), Image.Resampling.BILINEAR, tuple(window.tolist())))
        scale, corner = np.tile((width, height) / box_sizes(window), 2), np.tile(window[:2], 2)
        left, top, right, bottom = ((box - corner) * scale).round().astype(int)
        mask = np.full((height, width), cv2.GC_BGD, np.uint8)
        mask[top:bottom, left:right] = cv2.GC_PR_FGD
        if min(np.count_nonzero(mask), np.count_nonzero(mask == 0)) < 10:  # Too few pixels for a colour model.
            continue
        cv2.setRNGSeed(0)
        cv2.grabCut(pixels, mask, (0, 0, 0, 0), np.zeros((1, 65)), np.zeros((1, 65)), 5, cv2.GC_INIT_WITH_MASK)
        if found := Image.fromarray(mask & 1).getbbox():
            result[:] = found / scale + corner
    return results


PEERS: dict[str, Callable[[Image.Image, Boxes], Boxes]] = {"GrabCut": grabcut, "SAM": sam}


def peer_boxes(name: str, sample: Sample, boxes: Boxes) -> Boxes:
    """A peer's refined boxes, cached on disk."""

    def compute() -> Arrays:
        return {"boxes": PEERS[name](sample.read_image(), boxes)}

    return disk_cached(name.lower(), sample.path, boxes.tobytes(), compute)["boxes"]


def detr_boxes(sample: Sample) -> Boxes:
    """DETR's boxes that score over 0.7, with the image's short side scaled to 480 px. They are cached on disk."""

    def detect() -> Arrays:
        model, processor = _pretrained("DetrForObjectDetection", "AutoImageProcessor", DETR)
        image = sample.read_image()
        inputs = processor(images=image, size={"shortest_edge": 480, "longest_edge": 800}, return_tensors="pt")
        found = processor.post_process_object_detection(model(**inputs), 0.7, [image.size[::-1]])[0]
        return {"boxes": clip(found["boxes"].numpy(), image.size)}

    return disk_cached("detr", sample.path, DETR.encode(), detect)["boxes"]
