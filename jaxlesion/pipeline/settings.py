"""Every setting, with its default and the values that it may take. docs/configs.md says what each does."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

from jaxlesion.models.variants import variant

# Named here, so that checking a config does not wait for JAX to import.
NETWORKS = (
    "mobilenet_v2",
    "googlenet",
    "resnet18",
    "resnet50",
    "convnext_tiny",
    "darknet19",
    "darknet53",
    "nasnet_mobile",
    "tiny",
)
SHIFT_MODES = ("adaptive", "all", "none")
METHODS = ("shifting", "whale")


@dataclasses.dataclass(frozen=True)
class Setting:
    """`wanted` puts `allows` in words. A `per_network` setting may be a dict from network to value."""

    default: Any
    wanted: str
    allows: Callable[[Any], bool]
    per_network: bool = False


def _whole(default: int, low: int, high: float = math.inf) -> Setting:
    wanted = f"a whole number from {low}" + (f" to {high}" if high < math.inf else " up")
    return Setting(default, wanted, lambda v: type(v) is int and low <= v <= high)


def _number(default: float, interval: str) -> Setting:
    """`interval` is written as in mathematics, such as `[0, 1)`."""
    low, high = map(float, interval[1:-1].split(","))
    closed = {end for end, bracket in ((low, interval[0]), (high, interval[-1])) if bracket in "[]"}
    return Setting(
        default,
        f"a number in {interval}",
        lambda v: type(v) in (int, float) and (low < v < high or v in closed),
    )


def _choice(*choices: str) -> Setting:
    return Setting(choices[0], f"one of {', '.join(choices)}", lambda v: v in choices)


def _switch(default: bool) -> Setting:
    return Setting(default, "True or False", lambda v: type(v) is bool)


def _text(default: str) -> Setting:
    return Setting(default, "text", lambda v: isinstance(v, str))


def _several(default: tuple, each: Setting, fewest: int = 0, *, alone: bool = False) -> Setting:
    """With `alone`, one value needs no list around it."""
    return Setting(
        default,
        f"a list{f' of {fewest} or more' if fewest else ''}, each {each.wanted}",
        lambda v: (
            len(v) >= fewest and all(map(each.allows, v))
            if isinstance(v, tuple | list)
            else alone and each.allows(v)
        ),
    )


_NETWORK = Setting(
    NETWORKS[0],
    f"one of {', '.join(NETWORKS)}, or an EfficientNet's timm/ARCHITECTURE.TAG",
    lambda v: v in NETWORKS or variant(v) is not None,
)
_RHO, _STRIDE = _number(22.0, "(0, 256]"), _whole(1, 1)

_PER_NETWORK = {
    "weights": _text("imagenet"),
    "epochs": _whole(10, 1),
    "batch_size": _whole(32, 2),
    "optimizer": _choice("adamw", "sgd"),
    "learning_rate": _number(5e-4, "(0, inf)"),
    "head_rate": _number(1.0, "(0, inf)"),
    "schedule": _choice("cosine", "linear", "constant"),
    "warmup": _number(0.1, "[0, 1)"),
    "momentum": _number(0.9, "[0, 1)"),
    "weight_decay": _number(0.05, "[0, inf)"),
    "dropout": _number(0.2, "[0, 1)"),
    "drop_path": _number(0.0, "[0, 1)"),
    "frozen_stages": _whole(0, 0, 5),
    "precision": _choice("auto", "float32", "bfloat16"),
    "choose_by": _choice("balanced_accuracy", "accuracy", "loss", "last"),
}

SETTINGS: dict[str, Setting] = {
    "seed": _whole(0, 0, 2**32 - 1),
    "members": _several(("mobilenet_v2", "resnet18"), _NETWORK, 1),
    "data.name": _choice("ham10000", "isic2018", "isic2019", "generated", "custom"),
    "data.dir": _text(""),
    "data.prepared": _text(""),
    "data.size": _whole(224, 32, 1024),
    "data.skip_missing": _switch(False),
    "data.skip_conflicts": _switch(False),
    "data.classes": _several((), _text("")),
    "data.filter": _text(""),
    "data.ignore": _several((), _text("")),
    "data.class_level": _whole(0, -100, 100),
    "data.generated_lesions": _whole(600, 60, 100_000),
    "data.licence": _text(""),
    **{
        f"columns.{role}": _text("") for role in ("image", "lesion", "patient", "split", "age", "sex", "site")
    },
    "columns.label": _several((), _text(""), alone=True),
    "columns.ignore": _several((), _text(""), alone=True),
    "split.given": _switch(True),
    "split.seed": _whole(0, 0, 2**32 - 1),
    "split.by": _choice("lesion", "image"),
    "split.shares": _several((0.6, 0.1, 0.1, 0.2), _number(0.0, "[0, 1]"), 4),
    "split.repeats": _whole(1, 1, 100),
    "split.folds": _whole(0, 0, 100),
    "localize.enabled": _switch(False),
    "localize.network": _NETWORK,
    "localize.stages": _whole(3, 1, 4),
    "localize.context": _switch(True),
    "localize.masks": _switch(True),
    "localize.steps": _whole(2500, 1, 1_000_000),
    "localize.contour_steps": _whole(10, 0, 1000),
    "localize.margin": _number(0.1, "[0, 2]"),
    "localize.crop": _switch(False),
    "localize.detail": _whole(2, 1, 4),
    "localize.control": _switch(False),
    **{f"train.{name}": dataclasses.replace(s, per_network=True) for name, s in _PER_NETWORK.items()},
    "train.balance": _number(0.5, "[0, 1]"),
    "train.checkpoint_steps": _whole(500, 1),
    "augment.enabled": _switch(True),
    "augment.flip": _number(0.5, "[0, 1]"),
    "augment.rotate": _number(1.0, "[0, 1]"),
    "augment.degrees": _number(180.0, "[0, 180]"),
    "augment.zoom": _number(0.2, "[0, 1]"),
    "augment.translate": _number(0.08, "[0, 0.5]"),
    "augment.colour": _number(0.15, "[0, 1)"),
    "shifting.mode": _choice(*SHIFT_MODES),
    "shifting.shape": _choice("square", "diamond"),
    "shifting.rho": _RHO,
    "shifting.stride": _STRIDE,
    "shifting.turns": _switch(False),
    "shifting.pooling": _choice("mean", "median"),
    "shifting.confidence": _number(0.999, "(0.5, 1)"),
    "shifting.table": _switch(False),
    "shifting.partitions": _whole(30, 1, 1000),
    "sweep.enabled": _switch(False),
    "sweep.rhos": _several((6, 10, 14, 18, 20, 22, 26, 30), _RHO, 1),
    "sweep.strides": _several((1, 2, 3, 4, 5), _STRIDE, 1),
    "whale.enabled": _switch(False),
    "whale.extractors": _several((), _NETWORK),
    "whale.correlation": _number(0.4, "(0, 1]"),
    "whale.retries": _whole(3, 0, 20),
    "whale.whales": _whole(30, 1, 1000),
    "whale.iterations": _whole(50, 1, 10_000),
    "whale.switch": _number(0.5, "[0, 1]"),
    "whale.gate": _switch(True),
    "whale.l2": _number(0.3, "(0, inf)"),
    "whale.smoothing": _number(0.25, "[0, 1]"),
    "whale.cross_folds": _whole(5, 2, 20),
    "whale.controls": _switch(True),
    "whale.classifiers": _switch(False),
    "whale.repeats": _whole(1, 1, 1000),
    "confidence.coverage": _number(0.9, "[0.5, 1)"),
    "confidence.positive": _text(""),
    "confidence.sensitivity": _number(0.95, "[0.5, 1)"),
    "confidence.unfamiliar": _number(0.01, "[0, 0.5]"),
    "confidence.modes": _several((), _choice(*SHIFT_MODES)),
    "submit.dir": _text(""),
    "report.enabled": _switch(True),
    "report.images": _switch(True),
    "evaluate.final": _choice("validation", *METHODS),
    "evaluate.test": _switch(True),
    "evaluate.rule": _choice("balanced_accuracy", "accuracy"),
    "evaluate.lean": _number(0.0, "[0, 1]"),
    "evaluate.details": _number(0.0, "[0, 1]"),
    "evaluate.resamples": _whole(2000, 0, 100_000),
}
