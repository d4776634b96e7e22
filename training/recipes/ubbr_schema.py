"""The settings of a refiner's recipe, as listed in docs/reference/training.md. The defaults are the UBBR paper's."""

from __future__ import annotations

from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import Field, PositiveInt
from pydantic.dataclasses import dataclass

from runtime.priors import FAR, Kind

from .fields import CHECKED, Fraction, NonNegative, Positive, RandomSeed, SideLength, check_side_lengths

# Checkpoints store every field, so changing a default is safe. An older checkpoint lacks a new field, so a new field's
# default must give the behaviour from before it was added.


@dataclass(frozen=True, config=CHECKED)
class BackboneRecipe:
    """The settings of a timm backbone. `trunk` is its name."""

    trunk: str = "resnet101"
    trunk_args: dict[str, Any] = Field(default_factory=dict)
    levels: Annotated[tuple[int, ...], Field(min_length=1)] = (3,)
    skip: tuple[str, ...] = ()


@dataclass(frozen=True, config=CHECKED)
class ModelRecipe(BackboneRecipe):
    neck_width: PositiveInt | None = None
    neck_stride: PositiveInt = 8
    head: Literal["linear", "edge"] = "linear"
    head_width: PositiveInt = 1024
    roi_size: Annotated[int, Field(ge=2, le=64)] = 7
    context: Annotated[float, Field(ge=1, le=8)] = 1.0
    short_side: SideLength = 600
    max_side: SideLength = 1000

    def __post_init__(self) -> None:
        check_side_lengths(self.short_side, self.max_side)


@dataclass(frozen=True, config=CHECKED)
class CloseUpRecipe(BackboneRecipe):
    enabled: bool = False
    size: Annotated[int, Field(ge=32, le=512, multiple_of=16)] = 128
    width: Annotated[int, Field(ge=4, multiple_of=4)] = 128
    layers: PositiveInt = 3
    map_width: PositiveInt = 32
    context: Annotated[float, Field(ge=1.25, le=3)] = 2.0
    neighbours: Annotated[int, Field(ge=0, le=64)] = 0
    first_looks: PositiveInt = 16
    shared_looks: Annotated[int, Field(ge=0)] = 0
    second_looks: PositiveInt = 8
    looks_per_image: PositiveInt = 16

    @property
    def margin(self) -> int:
        """The crop's pixels on each side of the box. It is whole cells of the finest feature map, which span four."""
        return 4 * round(self.size * (1 - 1 / self.context) / 8)

    @property
    def box_side(self) -> int:
        """The box's width and height in the crop's pixels."""
        return self.size - 2 * self.margin


@dataclass(frozen=True, config=CHECKED)
class WindowRecipe:
    """A second copy of the `model` section's network, which refining runs on a window around each far-off box.

    Only a model with a close-up stage has one.
    """

    enabled: bool = False
    size: Annotated[int, Field(ge=32, le=512, multiple_of=32)] = 128
    context: Annotated[float, Field(ge=1.25, le=8)] = 2.15
    looks: Annotated[int, Field(ge=0)] = 12


@dataclass(frozen=True, config=CHECKED)
class ProposerRecipe:
    enabled: bool = False
    width: PositiveInt = 48
    seeds: PositiveInt = 16


@dataclass(frozen=True, config=CHECKED)
class BoxRecipe:
    alpha: Fraction = 0.35
    beta: Annotated[float, Field(ge=0, lt=1)] = 0.5
    t: Annotated[float, Field(ge=0, le=0.9)] = 0.3
    per_object: PositiveInt = 50
    per_image: PositiveInt | None = None
    kinds: Annotated[dict[Kind, Positive], Field(min_length=1)] = Field(default={"rough": 1.0})
    far_boost: Positive = 1.0
    passes: Annotated[int, Field(ge=1, le=10)] = 1


@dataclass(frozen=True, config=CHECKED)
class DataRecipe:
    classes: tuple[str, ...] = ()
    exclude_classes: tuple[str, ...] = ()
    class_balance: Fraction = 0.0
    set_balance: Fraction = 0.0
    drawn: Fraction = 0.0
    noisy_labels: bool = False
    cache_pixels: bool = False
    min_side: Positive = 2.0
    val_images: PositiveInt = 300
    search_images: PositiveInt = 10_000
    flip: Fraction = 0.0
    transpose: Fraction = 0.0
    quarter_turn: Fraction = 0.0
    scales: Annotated[tuple[Positive, ...], Field(min_length=1)] = (1.0,)
    min_crop: Annotated[float, Field(gt=0, le=1)] = 1.0
    square: bool = False
    degrade: Fraction = 0.0
    restyle: Fraction = 0.0
    teacher: bool = False
    rotate: Fraction = 0.0
    paste: Fraction = 0.0


@dataclass(frozen=True, config=CHECKED)
class TrainRecipe:
    init: str = "imagenet"
    loss: Literal["iou", "smooth_l1"] = "iou"
    optimizer: Literal["sgd", "adamw"] = "sgd"
    lr: Positive = 1e-3
    trunk_lr: NonNegative = 1e-3
    weight_decay: NonNegative = 5e-4
    clip_norm: Positive | None = None
    freeze_stride: Annotated[int, Field(ge=0)] = 4
    freeze_depthwise: bool = False
    freeze_norm: bool = True
    freeze_first_stage: bool = False
    freeze_closeup: bool = False
    freeze_proposer: bool = False
    schedule: Literal["plateau", "cosine"] = "plateau"
    patience: Annotated[int, Field(ge=0)] = 2
    warmup_steps: Annotated[int, Field(ge=0)] = 0
    batch_size: PositiveInt = 1
    steps: PositiveInt = 1_000_000
    epoch_steps: PositiveInt = 5000
    minutes: Positive | None = None
    seed: RandomSeed = 0


@dataclass(frozen=True, config=CHECKED)
class RefineDefaults:
    """The defaults of `Refiner.refine`. They go into the bundle, and have no effect on training."""

    iterations: Annotated[int, Field(ge=1, le=100)] = 3
    settle_iou: Annotated[float, Field(gt=0, le=1)] = 1.0
    min_side: NonNegative = 0.0
    step_decay: Fraction = 1.0
    min_far: Fraction = 0.2
    second_opinion: Annotated[float, Field(ge=0, le=100)] = 0.0
    caution: Annotated[float, Field(ge=1, le=100)] = 1.0
    spoil_cost: Annotated[float, Field(ge=0, le=100)] = 0.0
    min_gain: Fraction = 0.01
    priors: dict[str, dict[Kind, Positive]] = Field(default_factory=dict)


@dataclass(frozen=True, config=CHECKED)
class RefinerRecipe:
    name: str
    model: ModelRecipe = Field(default_factory=ModelRecipe)
    closeup: CloseUpRecipe = Field(default_factory=CloseUpRecipe)
    window: WindowRecipe = Field(default_factory=WindowRecipe)
    proposer: ProposerRecipe = Field(default_factory=ProposerRecipe)
    boxes: BoxRecipe = Field(default_factory=BoxRecipe)
    data: DataRecipe = Field(default_factory=DataRecipe)
    train: TrainRecipe = Field(default_factory=TrainRecipe)
    refine: RefineDefaults = Field(default_factory=RefineDefaults)

    def __post_init__(self) -> None:
        if self.train.freeze_first_stage and not (self.trains_closeup or self.trains_proposer or self.trains_window):
            raise ValueError("train.freeze_first_stage leaves nothing to train without closeup.enabled")

    @property
    def trains_closeup(self) -> bool:
        return self.closeup.enabled and not self.train.freeze_closeup

    @property
    def trains_window(self) -> bool:
        return self.closeup.enabled and self.window.enabled and self.window.looks > 0

    @property
    def trains_proposer(self) -> bool:
        return self.proposer.enabled and not self.train.freeze_proposer

    def with_far_boost(self) -> RefinerRecipe:
        """The recipe for the first stage's boxes. Beside a close-up stage, it sees only those that may be far off."""
        boost = self.boxes.far_boost if self.closeup.enabled else 1
        kinds = {kind: weight * (boost if kind in FAR else 1) for kind, weight in self.boxes.kinds.items()}
        return replace(self, boxes=replace(self.boxes, kinds=kinds))
