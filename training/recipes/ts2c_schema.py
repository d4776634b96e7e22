"""The settings of a detector's recipe, as listed in docs/reference/detector-training.md.

The defaults are the TS²C paper's.
"""

from __future__ import annotations

from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeInt, PositiveInt, ValidationInfo, field_validator
from pydantic.dataclasses import dataclass

from .fields import CHECKED, Fraction, NonNegative, Positive, RandomSeed, SideLength, check_side_lengths

VGG16 = "vgg16"
SELECTIVE_SEARCH, REGIONS, REFINER = "selective-search", "regions", "refiner"
_MIN_STEPS = 600
_CONFLICTS_WITH_OBJECTNESS = (
    ("model.head", "pooled"),
    ("data.proposals", SELECTIVE_SEARCH),
    ("data.proposals", REGIONS),
    ("mining.method", "tight"),
    ("mining.method", "purity"),
    ("retrain.steps", 0),
)

# Checkpoints store every field, so changing a default is safe. An older checkpoint lacks a new field, so a new field's
# default must give the behaviour from before it was added.


@dataclass(frozen=True, config=CHECKED)
class ModelRecipe:
    trunk: str = VGG16
    short_side: SideLength = 688
    max_side: SideLength = 2000
    map_width: PositiveInt = 1024
    dilation: NonNegativeInt = 12
    projection: PositiveInt = 96
    bin_width: PositiveInt = 8
    roi_size: Annotated[int, Field(ge=1, le=64)] = 7
    context: Annotated[float, Field(ge=1, le=8)] = 1.0
    head_width: PositiveInt = 4096
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.5
    head: Literal["pooled", "contrast"] = "pooled"
    quality_weight: Positive = 1.0

    def __post_init__(self) -> None:
        check_side_lengths(self.short_side, self.max_side)
        if self.head == "contrast" and not self.frozen:
            raise ValueError("the contrast head needs a frozen backbone; set model.head to pooled")

    @property
    def frozen(self) -> bool:
        """Whether the backbone stays fixed in training. DINOv2 does, and VGG16 does not."""
        return self.trunk != VGG16


@dataclass(frozen=True, config=CHECKED)
class DataRecipe:
    classes: tuple[str, ...] = ()
    exclude_classes: tuple[str, ...] = ()
    proposals: str = SELECTIVE_SEARCH
    scales: Annotated[tuple[SideLength, ...], Field(min_length=1)] = (480, 576, 688, 864, 1200)
    flip: Fraction = 0.5


@dataclass(frozen=True, config=CHECKED)
class StageRecipe:
    steps: PositiveInt = 70_000
    lr: Positive = 1e-3


@dataclass(frozen=True, config=CHECKED)
class ClassifierRecipe(StageRecipe):
    top: Annotated[float, Field(gt=0, le=1)] = 1.0


@dataclass(frozen=True, config=CHECKED)
class MaskRecipe:
    foreground: Fraction = 0.78
    background: Fraction = 0.06


@dataclass(frozen=True, config=CHECKED)
class MiningRecipe:
    method: Literal["tight", "purity", "none"] = "tight"
    context: Annotated[float, Field(gt=1, le=8)] = 1.2
    top: Annotated[float, Field(gt=0, le=1)] = 0.5
    pool: PositiveInt = 200
    spread: bool = False


@dataclass(frozen=True, config=CHECKED)
class OicrRecipe(StageRecipe):
    proposals: PositiveInt = 4000
    heads_lr: Positive = 10.0
    ignore_iou: Fraction = 0.0
    first_weight: Positive = 1.0
    regress: bool = False
    say: NonNegative = 0.0
    trim: Annotated[float, Field(ge=0, le=8)] = 0.0
    method: Literal["oicr", "objectness"] = "oicr"


@dataclass(frozen=True, config=CHECKED)
class RetrainRecipe:
    steps: NonNegativeInt = 40_000
    lr: Positive = 1e-3
    proposals: PositiveInt = 64
    ignore_iou: Fraction = 0.1
    runners_up: Fraction = 1.0
    vote: bool = False


@dataclass(frozen=True, config=CHECKED)
class TrainRecipe:
    init: Literal["imagenet", "random"] = "imagenet"
    optimizer: Literal["sgd", "adamw"] = "sgd"
    schedule: Literal["step", "cosine"] = "step"
    weight_decay: NonNegative = 5e-4
    warmup_steps: NonNegativeInt = 0
    batch_size: PositiveInt = 2
    steps: PositiveInt | None = None
    epochs: PositiveInt | None = None
    minutes: Positive | None = None
    seed: RandomSeed = 0

    def steps_for(self, scheduled: int, image_count: int) -> int:
        """A stage's steps: those scheduled for it, limited by `epochs` and `steps`."""
        by_epochs = max(_MIN_STEPS, self.epochs * image_count // self.batch_size) if self.epochs else scheduled
        return min(scheduled, by_epochs, self.steps or scheduled)


@dataclass(frozen=True, config=CHECKED)
class DetectDefaults:
    """The defaults of `Detector.detect`. They go into the bundle, and have no effect on training."""

    nms_iou: Fraction = 0.3
    proposals: Annotated[int, Field(ge=1, le=100_000)] = 300
    objectness_weight: Annotated[float, Field(ge=0, le=10)] = 0.0


@dataclass(frozen=True, config=CHECKED)
class DetectorRecipe:
    name: str
    task: Literal["detect"] = "detect"
    model: ModelRecipe = Field(default_factory=ModelRecipe)
    data: DataRecipe = Field(default_factory=DataRecipe)
    train: TrainRecipe = Field(default_factory=TrainRecipe)
    classifier: ClassifierRecipe = Field(default_factory=ClassifierRecipe)
    masks: MaskRecipe = Field(default_factory=MaskRecipe)
    segmenter: StageRecipe = Field(default_factory=StageRecipe)
    mining: MiningRecipe = Field(default_factory=MiningRecipe)
    detector: OicrRecipe = Field(default_factory=OicrRecipe)
    retrain: RetrainRecipe = Field(default_factory=RetrainRecipe)
    detect: DetectDefaults = Field(default_factory=DetectDefaults)

    @field_validator("data", "detector", "retrain")
    @classmethod
    def _agrees_with_earlier_sections(cls, section: Any, info: ValidationInfo) -> Any:
        sections = info.data | {str(info.field_name): section}

        def is_set(setting: str, *values: object) -> bool:
            name, _, key = setting.partition(".")
            return getattr(sections.get(name), key, None) in values

        if is_set("data.proposals", REGIONS) and is_set("model.trunk", VGG16):
            raise ValueError(f"{REGIONS} need a frozen backbone; set data.proposals to {SELECTIVE_SEARCH}")
        for setting, value in _CONFLICTS_WITH_OBJECTNESS if is_set("detector.method", "objectness") else ():
            if is_set(setting, value):
                raise ValueError(
                    f"objectness cannot train with {setting}={value}; start from the recipe ts2c-labels-alone"
                )
        if is_set("detector.method", "objectness") and not is_set("detector.trim", 0):
            raise ValueError("objectness keeps the refiner's boxes as they are; set detector.trim to 0")
        return section
