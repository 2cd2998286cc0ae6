"""Every setting, with its default and the values that it may take. docs/configs.md says what each does."""

import dataclasses
import typing
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal

# pydantic reads these bounds, and takes ten times as long to import.
from annotated_types import Interval, MinLen

from jaxlesion.runtime import plugins

ShiftMode = Literal["adaptive", "all", "none"]
SHIFT_MODES = typing.get_args(ShiftMode)
POOLED_FOLDS = 5

Count = Annotated[int, Interval(ge=1)]
Seed = Annotated[int, Interval(ge=0, lt=2**32)]
Positive = Annotated[float, Interval(gt=0)]
Share = Annotated[float, Interval(ge=0, le=1)]
Fraction = Annotated[float, Interval(ge=0, lt=1)]
Level = Annotated[float, Interval(ge=0.5, lt=1)]
Rho = Annotated[float, Interval(gt=0, le=256)]
Names = tuple[str, ...]


@dataclasses.dataclass(frozen=True)
class Data:
    name: Literal["ham10000", "isic2018", "isic2019", "generated", "custom"] = "ham10000"
    dir: str = ""
    prepared: str = ""
    size: Annotated[int, Interval(ge=32, le=1024)] = 224
    skip_missing: bool = False
    skip_conflicts: bool = False
    classes: Names = ()
    class_map: str | dict[str, str] = ""
    filter: str = ""
    ignore: Names = ()
    class_level: Annotated[int, Interval(ge=-100, le=100)] = 0
    generated_lesions: Annotated[int, Interval(ge=60, le=100_000)] = 600
    licence: str = ""


@dataclasses.dataclass(frozen=True)
class Columns:
    image: str = ""
    label: Names = ()
    lesion: str = ""
    patient: str = ""
    split: str = ""
    age: str = ""
    sex: str = ""
    site: str = ""
    ignore: Names = ()

    @property
    def named(self) -> dict[str, list[str]]:
        """The names that are given, by role."""
        return {role: [own] if isinstance(own, str) else list(own) for role, own in vars(self).items() if own}


@dataclasses.dataclass(frozen=True)
class Split:
    given: bool = True
    seed: Seed = 0
    by: Literal["lesion", "image"] = "lesion"
    shares: Annotated[tuple[Share, ...], MinLen(4)] = (0.6, 0.1, 0.1, 0.2)
    fixed_test: bool = False
    pooled_below: Annotated[int, Interval(ge=0)] = 0
    repeats: Annotated[int, Interval(ge=1, le=100)] = 1
    folds: Annotated[int, Interval(ge=0, le=100)] = 0


@dataclasses.dataclass(frozen=True)
class Localize:
    enabled: bool = False
    network: str = "mobilenet_v2"
    stages: Annotated[int, Interval(ge=1, le=4)] = 3
    context: bool = True
    masks: bool = True
    inherit: bool = False
    steps: Annotated[int, Interval(ge=1, le=1_000_000)] = 2500
    contour_steps: Annotated[int, Interval(ge=0, le=1000)] = 10
    margin: Annotated[float, Interval(ge=0, le=2)] = 0.1
    crop: bool = False
    detail: Annotated[int, Interval(ge=1, le=4)] = 2
    control: bool = False


@dataclasses.dataclass(frozen=True)
class Recipe:
    """The `train` section, for one network. All but `SHARED` may differ between networks."""

    SHARED = ("balance", "checkpoint_steps")

    weights: str = "imagenet"
    size: Annotated[int, Interval(ge=0, le=1024)] = 0
    progressive: tuple[Annotated[int, Interval(ge=32, le=1024)], ...] = ()
    epochs: Annotated[int, Interval(ge=0)] = 10
    probe_below: Annotated[int, Interval(ge=0)] = 0
    batch_size: Annotated[int, Interval(ge=2)] = 32
    loss: str | Callable = "cross_entropy"
    teacher: str = ""
    teacher_temperature: Positive = 2.0
    optimizer: str | Callable = "adamw"
    learning_rate: Positive = 5e-4
    head_rate: Positive = 1.0
    layer_decay: Annotated[float, Interval(gt=0, le=1)] = 1.0
    schedule: Literal["cosine", "linear", "constant"] = "cosine"
    warmup: Fraction = 0.1
    momentum: Fraction = 0.9
    weight_decay: Annotated[float, Interval(ge=0)] = 0.05
    clip_norm: Annotated[float, Interval(ge=0)] = 0.0
    dropout: Fraction = 0.2
    drop_path: Fraction = 0.0
    mixup: Annotated[float, Interval(ge=0, le=10)] = 0.0
    frozen_stages: Annotated[int, Interval(ge=0)] = 0
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    choose_by: Literal["balanced_accuracy", "accuracy", "loss", "last"] = "balanced_accuracy"
    bits: Annotated[int, Interval(ge=8, le=32)] = 32
    balance: Share = 0.5
    checkpoint_steps: Count = 500

    @property
    def probes(self) -> bool:
        """Whether the head alone is fitted, to the starting features."""
        return bool(self.probe_below and not self.epochs)


@dataclasses.dataclass(frozen=True)
class Augment:
    enabled: bool = True
    flip: Share = 0.5
    rotate: Share = 1.0
    degrees: Annotated[float, Interval(ge=0, le=180)] = 180.0
    zoom: Share = 0.2
    translate: Annotated[float, Interval(ge=0, le=0.5)] = 0.08
    crop: Share = 0.0
    colour: Fraction = 0.15
    control: bool = False


@dataclasses.dataclass(frozen=True)
class Shifting:
    mode: ShiftMode = "adaptive"
    shape: Literal["square", "diamond"] = "square"
    rho: Rho = 22.0
    stride: Count = 1
    flips_and_rotations: bool = False
    pooling: Literal["mean", "median"] = "mean"
    confidence: Annotated[float, Interval(gt=0.5, lt=1)] = 0.999
    fit_margins: bool = True
    table: bool = False
    partitions: Annotated[int, Interval(ge=1, le=1000)] = 30


@dataclasses.dataclass(frozen=True)
class Sweep:
    enabled: bool = False
    rhos: Annotated[tuple[Rho, ...], MinLen(1)] = (6, 10, 14, 18, 20, 22, 26, 30)
    strides: Annotated[tuple[Count, ...], MinLen(1)] = (1, 2, 3, 4, 5)


@dataclasses.dataclass(frozen=True)
class Whale:
    enabled: bool = False
    extractors: Names = ()
    correlation: Annotated[float, Interval(gt=0, le=1)] = 0.4
    retries: Annotated[int, Interval(ge=0, le=20)] = 3
    whales: Annotated[int, Interval(ge=1, le=1000)] = 30
    iterations: Annotated[int, Interval(ge=1, le=10_000)] = 50
    switch: Share = 0.5
    gate: bool = True
    l2: Annotated[float, Interval(ge=0)] = 0.0
    smoothing: Share = 0.25
    cross_folds: Annotated[int, Interval(ge=2, le=20)] = 5
    controls: bool = True
    classifiers: bool = False
    repeats: Annotated[int, Interval(ge=1, le=1000)] = 1


@dataclasses.dataclass(frozen=True)
class Confidence:
    coverage: Level = 0.9
    positive: str = ""
    sensitivity: Level = 0.95
    ood_rate: Annotated[float, Interval(ge=0, le=0.5)] = 0.01
    modes: tuple[ShiftMode, ...] = ()
    on_validation: bool = False


@dataclasses.dataclass(frozen=True)
class Submit:
    dir: str = ""


@dataclasses.dataclass(frozen=True)
class Report:
    enabled: bool = True
    images: bool = True


@dataclasses.dataclass(frozen=True)
class Evaluate:
    final: str = "validation"
    test: bool = True
    rule: Literal["balanced_accuracy", "accuracy"] = "balanced_accuracy"
    logit_adjustment: Share = 0.0
    metadata: Share = 0.0
    subgroups: Names = ()
    readers: Names = ()
    resamples: Annotated[int, Interval(ge=0, le=100_000)] = 2000


def member_names(networks: Names) -> dict[str, str]:
    """Each member's network, by the member's name: the network's own, numbered from its second use."""
    names = list(map(plugins.short_name, networks))
    uses = (names[: position + 1].count(name) for position, name in enumerate(names))
    return {f"{a}_{use}" if use > 1 else a: b for a, use, b in zip(names, uses, networks, strict=True)}


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Config:
    """A checked config. `train` is by member and by network, and `settings` has everything, for JSON."""

    seed: Seed = 0
    members: Annotated[Names, MinLen(1)] = ("mobilenet_v2", "resnet18")
    methods: Names = ("shifting",)
    data: Data
    columns: Columns
    split: Split
    localize: Localize
    train: Mapping[str, Recipe]
    augment: Augment
    shifting: Shifting
    sweep: Sweep
    whale: Whale
    confidence: Confidence
    submit: Submit
    report: Report
    evaluate: Evaluate
    settings: Mapping[str, Any] = dataclasses.field(repr=False)

    @property
    def fitted_methods(self) -> Names:
        return tuple(dict.fromkeys((*self.methods, *["whale"] * self.whale.enabled)))

    @property
    def recipes(self) -> dict[str, Recipe]:
        """By member."""
        return {name: self.train[name] for name in member_names(self.members)}

    @property
    def chooses_method(self) -> bool:
        return len(self.fitted_methods) > 1 and self.evaluate.final == "validation"

    @property
    def needs_validation(self) -> bool:
        return self.chooses_method or "whale" in self.fitted_methods or self.sweep.enabled


SECTIONS: dict[str, Any] = {
    field.name: Recipe if field.name == "train" else field.type
    for field in dataclasses.fields(Config)
    if field.name == "train" or dataclasses.is_dataclass(field.type)
}
# By the name that follows `--config.`.
SETTINGS: dict[str, dataclasses.Field] = {
    prefix + field.name: field
    for prefix, record in {"": Config, **{f"{name}.": own for name, own in SECTIONS.items()}}.items()
    for field in dataclasses.fields(record)
    if field.default is not dataclasses.MISSING
}
# Those that apply to a finished model at another site start with one of these.
SITE_SETTINGS = (
    *(f"data.{name}" for name in ("skip_", "class", "filter", "ignore", "licence")),
    *(f"confidence.{name}" for name in ("coverage", "positive", "sensitivity")),
    *(f"evaluate.{name}" for name in ("subgroups", "readers", "resamples")),
    "columns.",
    "report.",
)
RENAMED = {
    "shifting.turns": "shifting.flips_and_rotations",
    "confidence.unfamiliar": "confidence.ood_rate",
    "evaluate.lean": "evaluate.logit_adjustment",
    "evaluate.details": "evaluate.metadata",
}
