"""The close-up stage. From a full-resolution crop around one box, it predicts where each side of the object is.

It predicts a distribution for each kind of error separately, and the likelihood of each kind. The runtime combines
these with a prior into a posterior, so the prior can be changed after training.
"""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from runtime.priors import KINDS, MOVING

from ...recipes.ubbr_schema import CloseUpRecipe
from .backbone import Backbone
from .cropper import Cropper
from .neck import conv_block, normed_conv

_STRIDE = 4  # Of the finest feature map. Each cell predicts this many bins, one for each pixel of the crop.
_LINE_FEATURES = 8
_NEIGHBOUR_GAIN = 4.0  # The layers that read neighbours start at zero, and larger inputs let them matter sooner.


class CloseUpLogits(NamedTuple):
    kinds: Tensor  # (N, kinds), as if all kinds were equally common.
    sides: Tensor  # (N, moving kinds, 4, bins), for left, top, right and bottom.
    mask: Tensor  # (N, 1, S / 4, S / 4). Only training uses it.


def side_offsets(boxes: Tensor, targets: Tensor) -> Tensor:
    """(N, 4): how far inward of each of a box's sides the target's side lies, as a fraction of the box's size."""
    scale = 1 / (boxes[:, 2:] - boxes[:, :2])
    return (targets - boxes) * torch.cat([scale, -scale], dim=1)


def relative_to(boxes: Tensor, frames: Tensor) -> Tensor:
    """The boxes in coordinates where each one's frame spans 0 to 1."""
    return (boxes - frames[..., :2].tile(2)) / (frames[..., 2:] - frames[..., :2]).tile(2)


class CloseUpNet(nn.Module):
    bins: Tensor
    """The inward offset that each bin stands for. One is exactly 0, and the end bins include all beyond them."""
    counts: Tensor
    """(moving kinds, bins): a histogram of the true sides in training. Calibrated priors are relative to it."""
    cells: Tensor
    """(tokens, 4): how far each token lies inside each side of the crop's box, as a fraction of the box's size."""

    def __init__(self, recipe: CloseUpRecipe, pretrained: bool = False) -> None:
        super().__init__()
        self.size = size = recipe.size
        self.context, self.neighbours = size / recipe.box_side, recipe.neighbours
        self.crop = Cropper(size, self.context)
        self.trunk = Backbone(recipe, pretrained)
        if self.trunk.strides != [_STRIDE, 2 * _STRIDE, 4 * _STRIDE]:
            raise self.trunk.config_error(f"its levels have strides {self.trunk.strides}, not 4, 8 and 16")
        fine, middle, coarse = self.trunk.channels
        width, narrow, tokens = recipe.width, recipe.map_width, size // (4 * _STRIDE)

        self.embed = normed_conv(coarse, width, 1)
        self.position = nn.Parameter(torch.randn(1, tokens**2, width) * 0.3)
        self.given = nn.Linear(9, width)
        self.blocks = nn.Sequential(*(_TransformerLayer(width) for _ in range(recipe.layers)), nn.LayerNorm(width))

        between = narrow * 3 // 2
        self.down = nn.ModuleList([normed_conv(width, between, 1), normed_conv(between, narrow, 1)])
        self.across = nn.ModuleList([normed_conv(middle, between, 1), normed_conv(fine, narrow, 1)])
        self.blend = nn.ModuleList([conv_block(between, between), conv_block(narrow, narrow)])
        self.mask = nn.Conv2d(narrow, 1, 1)
        margin = recipe.margin
        self.lines = _SideHead(narrow, width, margin // _STRIDE, recipe.box_side // _STRIDE)
        self.neighbourhood = _Neighbourhood(size // _STRIDE, self.context, width, narrow) if recipe.neighbours else None

        self.register_buffer("bins", (torch.arange(self.lines.length * _STRIDE) - margin) / recipe.box_side, False)
        self.register_buffer("counts", torch.zeros(len(MOVING), len(self.bins)))
        steps = ((torch.arange(tokens) + 0.5) / tokens - 0.5) * self.context + 0.5
        x, y = steps.repeat(tokens), steps.repeat_interleave(tokens)
        self.register_buffer("cells", torch.stack([x, y, 1 - x, 1 - y], dim=1), False)

    def forward(self, crops: Tensor, given: Tensor, neighbours: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Probabilities of kinds and sides, for crops (N, 3, size, size) from `self.crop`.

        `given` is the caller's box, and `neighbours` (N, K, 4) the caller's other boxes near it. Both are relative to
        the box that the crop is centred on, so they need few digits.
        """
        outputs = self.predict(crops, given, neighbours)
        return outputs.kinds.softmax(dim=1), outputs.sides.softmax(dim=3)

    def predict(self, crops: Tensor, given: Tensor, neighbours: Tensor | None = None) -> CloseUpLogits:
        if crops.is_cuda or self.training:  # Tensor cores and a CPU's backward pass both want channels last.
            crops = crops.contiguous(memory_format=torch.channels_last)
        *finer, coarse = self.trunk.levels(crops)
        embedded = self.embed(coarse)
        laterals = [across(level) for across, level in zip(self.across, reversed(finer), strict=True)]
        if self.neighbourhood is not None and neighbours is not None:
            for_tokens, for_map = self.neighbourhood(neighbours, given)
            embedded, laterals[-1] = embedded + for_tokens, laterals[-1] + for_map
        tokens = embedded.flatten(2).transpose(1, 2) + self.position
        tokens = self.blocks(tokens + self._embed_given_box(torch.cat([given[:, :2], 1 - given[:, 2:]], dim=1)))
        merged = tokens.transpose(1, 2).unflatten(2, coarse.shape[2:])
        for down, blend, lateral in zip(self.down, self.blend, laterals, strict=True):
            merged = blend(functional.interpolate(down(merged), scale_factor=2.0) + lateral)
        kinds, sides = self.lines(merged, tokens.mean(dim=1))
        return CloseUpLogits(kinds, sides, self.mask(merged))

    def _embed_given_box(self, offsets: Tensor) -> Tensor:
        """Tell each token where it lies in the caller's box. After a long move, that is not the box of the crop."""
        depths = ((self.cells - offsets[:, None]) * 4).clamp(-1, 1)
        whole = offsets[:, None].clamp(-2, 2).expand_as(depths) * 2
        return self.given(torch.cat([depths, depths.amin(dim=2, keepdim=True), whole], dim=2))


class _Neighbourhood(nn.Module):
    """Paints the caller's other boxes onto the crop, so that the network can leave their objects to them.

    There are four maps: the boxes filled evenly, and filled with a peak at the centre, each once as it is and once
    weighted by how like the box a neighbour is in size. An empty box paints nothing.
    """

    starts: Tensor

    def __init__(self, cells: int, context: float, token_width: int, map_width: int) -> None:
        super().__init__()
        self.scale, self.origin = cells / context, (1 - context) / 2
        self.for_tokens = nn.Conv2d(4, token_width, 2, stride=2, bias=False)
        self.for_map = nn.Conv2d(4, map_width, 1, bias=False)
        nn.init.zeros_(self.for_tokens.weight)
        nn.init.zeros_(self.for_map.weight)
        self.register_buffer("starts", torch.arange(float(cells)), False)

    def forward(self, neighbours: Tensor, given: Tensor) -> tuple[Tensor, Tensor]:
        # A box's map is the product of a profile along x and one along y. These are (N, K, 2, cells).
        low, high = ((neighbours - self.origin) * self.scale)[..., None].chunk(2, dim=2)
        even = (torch.minimum(high, self.starts + 1) - torch.maximum(low, self.starts)).clamp(min=0)
        peaked = even * (torch.minimum(self.starts + 1 - low, high - self.starts) / (high - low + 1) * 3).clamp(0, 2)
        sizes, own = neighbours[..., 2:] - neighbours[..., :2], given[:, None, 2:] - given[:, None, :2]
        likeness = (torch.minimum(sizes, own) / torch.maximum(sizes, own))[..., None]
        profiles = torch.stack([even, peaked, even * likeness, peaked * likeness], dim=1)
        maps = (profiles[:, :, :, 1].transpose(2, 3) @ profiles[:, :, :, 0]).clamp(max=2) * _NEIGHBOUR_GAIN
        return self.for_tokens(functional.avg_pool2d(maps, 2)), self.for_map(maps)


class _TransformerLayer(nn.Module):
    """Self-attention lets every part of the crop help to decide which object is meant."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.qkv = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.out = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.ReLU(), nn.Linear(2 * width, width)
        )

    def forward(self, tokens: Tensor) -> Tensor:
        query, key, value = (each.unflatten(2, (4, -1)).transpose(1, 2) for each in self.qkv(tokens).chunk(3, dim=2))
        weights = (query @ key.transpose(2, 3) * query.shape[3] ** -0.5).softmax(dim=3)
        tokens = tokens + self.out((weights @ value).transpose(1, 2).flatten(2))
        return tokens + self.mlp(tokens)


class _SideHead(nn.Module):
    """Predicts the sides and the kind of error from the finest feature map.

    It pools the map along each row and column that a side could lie on, and reads all four sides with the same weights.
    """

    def __init__(self, channels: int, summary: int, margin: int, box_side: int) -> None:
        super().__init__()
        width = 2 * channels
        # Along one axis, in cells from the crop's edge: where the box's own side is, and how far a side is searched.
        self.own_side, self.length = margin, margin + box_side * 3 // 4
        self.evidence = nn.Conv2d(channels, 4 * _LINE_FEATURES, 1)
        self.first = nn.Conv2d(2 * _LINE_FEATURES, width, (1, 3), padding=(0, 1))
        self.position = nn.Parameter(torch.randn(1, width, 1, self.length) * 0.3)
        self.hint = nn.Linear(summary, 4 * width)
        self.shared = nn.Conv2d(width, width, 1, bias=False)
        nn.init.zeros_(self.shared.weight)
        self.second = nn.Sequential(nn.ReLU(), nn.Conv2d(width, width, (1, 3), padding=(0, 1)), nn.ReLU())
        self.sides = nn.Conv2d(width, len(MOVING) * _STRIDE, 1)
        self.verdict = nn.Sequential(nn.Linear(2 * width + len(MOVING) * self.length, channels), nn.ReLU())
        self.kinds = nn.Sequential(
            nn.Linear(4 * channels + summary, summary), nn.ReLU(), nn.Linear(summary, len(KINDS))
        )

    def forward(self, features: Tensor, summary: Tensor) -> tuple[Tensor, Tensor]:
        for_columns, for_rows = self.evidence(features).float().chunk(2, dim=1)
        (left, right), (top, bottom) = _pool_lines(for_columns, 2), _pool_lines(for_rows, 3)
        lines = torch.stack([left, top, right.flip(2), bottom.flip(2)], dim=2)[..., : self.length]
        hidden = self.first(lines) + self.position + self.hint(summary).unflatten(1, (-1, 4, 1))
        # The four sides of a scaled box are off by the same amount, so each is told what all of them see there.
        hidden = self.second(hidden + self.shared(hidden.relu().mean(dim=2, keepdim=True)))
        by_cell = self.sides(hidden).float().unflatten(1, (len(MOVING), _STRIDE)).permute(0, 1, 3, 4, 2)
        sides = by_cell.flatten(3)

        # A box's kind shows in where its sides seem to lie, and in what there is right at the box's own sides.
        coarse = sides.softmax(dim=3).unflatten(3, (-1, _STRIDE)).sum(dim=4).transpose(1, 2).flatten(2)
        at_own_side = hidden[..., self.own_side - 1 : self.own_side + 1].transpose(1, 2).flatten(2)
        side_summaries = self.verdict(torch.cat([at_own_side.float(), coarse.detach() * 4], dim=2)).flatten(1)
        return self.kinds(torch.cat([side_summaries.float(), summary.float()], dim=1)).float(), sides


def _pool_lines(evidence: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    """Pool along `dim`, for the two opposite sides.

    A soft maximum finds a side that the object touches at one point, and a mean finds one that it runs along.
    """
    # Not logsumexp, which ONNX Runtime computes one element at a time.
    peaks = evidence.clamp(-30, 30).exp().mean(dim=dim).log().chunk(2, dim=1)
    means = evidence.mean(dim=dim).chunk(2, dim=1)
    return torch.cat([peaks[0], means[0]], dim=1), torch.cat([peaks[1], means[1]], dim=1)
