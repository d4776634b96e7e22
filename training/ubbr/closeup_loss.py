"""The close-up stage's losses.

It trains on two sets of crops, as it sees both in use: first looks, around boxes as they were given, and second looks,
around far-off boxes after the first stage has moved them.
"""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional
from torchvision.ops import roi_align

from runtime.priors import FAR, KINDS

from ..ops.losses import box_iou
from ..recipes.ubbr_schema import CloseUpRecipe
from .data.batches import Batch
from .model.closeup import CloseUpNet, relative_to, side_offsets
from .moved_boxes import perturbed


class CloseUpLosses(NamedTuple):
    loss: Tensor
    kind_loss: Tensor
    side_loss: Tensor
    iou: Tensor
    """The IoU of the expected box with its target, when each box's kind of error is known."""


class _Crops(NamedTuple):
    """The arguments of `CloseUpNet.predict`, and then the truth."""

    pixels: Tensor
    boxes: Tensor
    given: Tensor
    neighbours: Tensor
    kinds: Tensor
    targets: Tensor
    masks: Tensor


def closeup_losses(model: CloseUpNet, batch: Batch, moved: Tensor, recipe: CloseUpRecipe) -> CloseUpLosses:
    """`moved` is the first stage's output for each of the batch's boxes. The batch's number seeds all random draws."""
    with torch.autocast(moved.device.type, enabled=False):
        first, kind_priors, bounds = _first_looks(model, batch)
        count, crops = len(first.boxes), _joined(first, _second_looks(model, batch, moved, recipe))
        given, neighbours = relative_to(crops.given, crops.boxes), relative_to(crops.neighbours, crops.boxes[:, None])
    outputs = model.predict(crops.pixels, given, neighbours)

    with torch.autocast(moved.device.type, enabled=False):
        # With each box's own prior added, the network learns only the likelihood of each kind.
        kind_loss = functional.cross_entropy(outputs.kinds[:count] + kind_priors.log().float(), first.kinds)

        moving = functional.one_hot(crops.kinds, len(KINDS))[:, 1:].float()  # An exact box's sides need no prediction.
        weights = moving.sum(dim=1) / moving.sum().clamp(min=1)
        log_sides = (outputs.sides * moving[:, :, None, None]).sum(dim=1).log_softmax(dim=2)
        target_bins = _two_nearest_bins(side_offsets(crops.boxes, crops.targets), model.bins)
        side_loss = -(target_bins * log_sides).sum(dim=2).mean(dim=1) @ weights
        sizes = crops.boxes[:, 2:] - crops.boxes[:, :2]
        expected = crops.boxes + (log_sides.exp() @ model.bins) * torch.cat([sizes, -sizes], dim=1)
        expected = torch.cat([expected[:, :2], torch.maximum(expected[:, 2:], expected[:, :2])], dim=1)
        ious = box_iou(expected, crops.targets)
        mask_loss = _mask_loss(outputs.mask.float(), model.crop.windows(crops.boxes), crops.targets, crops.masks)
        if model.training:
            # A side on the image's edge was clipped there, so it says nothing about the jitter's distribution.
            unclipped = (first.boxes != bounds)[:, :, None]
            model.counts += moving[:count].T @ (target_bins[:count] * unclipped).sum(dim=1)
    loss = 2 * kind_loss + 2 * side_loss - 3 * (ious + 0.05).log() @ weights + 3 * mask_loss
    return CloseUpLosses(loss, kind_loss, side_loss, ious @ weights)


def _first_looks(model: CloseUpNet, batch: Batch) -> tuple[_Crops, Tensor, Tensor]:
    """The crops, the prior that each one's kind was drawn from, and the box of each one's image."""
    looks, shared = batch.looks, batch.shared_looks
    assert looks is not None
    pixels, boxes = model.crop(looks.tiles, looks.boxes, looks.bounds), looks.boxes
    on_tiles = _Crops(pixels, boxes, boxes, looks.neighbours, looks.kinds, looks.targets, looks.masks)
    if shared is None:
        return on_tiles, looks.kind_priors, looks.bounds
    pixels, boxes = _crop_images(model, batch, shared.image_index, shared.boxes), shared.boxes
    on_images = _Crops(pixels, boxes, boxes, shared.neighbours, shared.kinds, shared.targets, shared.masks)
    bounds = torch.cat([looks.bounds, batch.bounds.expand_as(boxes)])
    return _joined(on_tiles, on_images), torch.cat([looks.kind_priors, shared.kind_priors]), bounds


def _joined(first: _Crops, second: _Crops) -> _Crops:
    return _Crops._make(map(torch.cat, zip(first, second, strict=True)))


def _crop_images(model: CloseUpNet, batch: Batch, image_index: Tensor, boxes: Tensor) -> Tensor:
    """Adaptive sampling averages all that a pixel of the crop covers, as the runtime's reduced tiles do."""
    rois = torch.cat([image_index[:, None], model.crop.windows(boxes)], dim=1)
    pixels = roi_align(batch.pixels.permute(0, 3, 1, 2).float(), rois, model.size, sampling_ratio=0, aligned=True)
    return model.crop.grey_outside(pixels, boxes, batch.bounds.expand_as(boxes))


def _second_looks(model: CloseUpNet, batch: Batch, moved: Tensor, recipe: CloseUpRecipe) -> _Crops:
    """Crops around some moved boxes, for which far-off ones are preferred.

    Every batch gets the same number, because a GPU plans its kernels again for every new shape.
    """
    generator = torch.Generator(moved.device).manual_seed(batch.number)
    far = batch.kinds >= min(map(KINDS.index, FAR))
    draws = torch.rand(len(moved), generator=generator, device=moved.device)
    rows = (draws + far).topk(min(len(moved), len(batch.pixels) * recipe.second_looks)).indices
    boxes = perturbed(moved[rows], batch.boxes[rows], batch.bounds, generator)
    pixels = _crop_images(model, batch, batch.image_index[rows], boxes)
    truth = batch.kinds[rows], batch.sources[rows], batch.masks[rows]
    return _Crops(pixels, boxes, batch.boxes[rows], batch.neighbours[rows], *truth)


def _two_nearest_bins(offsets: Tensor, bins: Tensor) -> Tensor:
    """Soft labels: each offset is split between its two nearest bins by linear interpolation."""
    distances = (offsets.clamp(bins[0], bins[-1])[..., None] - bins).abs()
    return (1 - distances / (bins[1] - bins[0])).clamp(min=0)


def _mask_loss(logits: Tensor, windows: Tensor, targets: Tensor, masks: Tensor) -> Tensor:
    """The loss on the object's mask in the crop. `masks` span the target boxes, and an empty one counts as no loss."""
    size = logits.shape[-1]
    steps = ((torch.arange(size, device=logits.device) + 0.5) / size)[:, None]
    positions = windows[:, None, :2] + steps * (windows[:, None, 2:] - windows[:, None, :2])
    x, y = ((positions - targets[:, None, :2]) / (targets[:, None, 2:] - targets[:, None, :2]) * 2 - 1).unbind(dim=2)
    grid = torch.stack(torch.broadcast_tensors(x[:, None, :], y[:, :, None]), dim=3)
    true_masks = functional.grid_sample(masks[:, None] / 255, grid, align_corners=False)
    has_mask = (masks.flatten(1).amax(dim=1) > 0).float()
    losses = functional.binary_cross_entropy_with_logits(logits, true_masks, reduction="none").mean(dim=(1, 2, 3))
    return (losses * has_mask).mean()
