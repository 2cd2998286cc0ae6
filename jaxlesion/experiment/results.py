"""What a run gives back. docs/outputs.md describes the same fields, in `metrics.json`."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jaxlesion.model.model import Model

Entry = Mapping[str, Any]


class _Record(Mapping[str, Any]):
    """A dataclass that also reads as its part of `metrics.json`, where what a run lacks is left out."""

    def __iter__(self) -> Iterator[str]:
        fields = dataclasses.fields(self)  # type: ignore[arg-type]
        return (
            f.name for f in fields if getattr(self, f.name) is not None or f.default is dataclasses.MISSING
        )

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __getitem__(self, name: str) -> Any:
        if name not in list(iter(self)):
            raise KeyError(name)
        return getattr(self, name)


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class SplitMetrics(_Record):
    """From `methods` on, the fields need test rows. A stage that is off leaves its own None."""

    fold: int
    images: Mapping[str, int]
    leak: float | None
    least_leak: float
    cohort: Entry
    training: Mapping[str, Entry]
    calibration: Entry
    final: Entry
    localization: Entry | None = None
    selection: Entry | None = None
    sweep: Sequence[Entry] | None = None
    methods: Mapping[str, Entry] | None = None
    confidence: Entry | None = None
    subgroups: Sequence[Entry] | None = None
    lesions: Entry | None = None
    positive: Entry | None = None
    readers: Mapping[str, Entry] | None = None
    unknown_classes: Mapping[str, Entry] | None = None
    shifts: Entry | None = None
    partitions: Mapping[str, Entry] | None = None
    ablation: Mapping[str, Entry] | None = None
    classifiers: Mapping[str, Entry] | None = None
    repeats: Entry | None = None

    @property
    def classified(self) -> dict[str, Entry]:
        """Every classifier's results on the test rows."""
        return {**(self.methods or {}), **(self.ablation or {}), **(self.classifiers or {})}


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Metrics(_Record):
    """The figures are the final method's, by `decision`, averaged over splits. They need test rows."""

    format: int
    balanced_accuracy: float | None = None
    accuracy: float | None = None
    macro_f1: float | None = None
    macro_auc: float | None = None
    macro_specificity: float | None = None
    macro_precision: float | None = None
    macro_mcc: float | None = None
    decision: str
    data: Entry
    protocol: Entry
    settings: Entry
    summary: Mapping[str, Entry]
    effects: Sequence[Entry] | None = None
    splits: Sequence[SplitMetrics]
    versions: Mapping[str, str]
    devices: Entry

    def __repr__(self) -> str:
        figures = ", ".join(f"{name}={own:.3f}" for name, own in self.items() if isinstance(own, float))
        return f"Metrics({figures})"

    def for_json(self) -> dict[str, Any]:
        return {**self, "splits": list(map(dict, self.splits))}


@dataclasses.dataclass(frozen=True, eq=False)
class Result:
    """`workdir` is the folder or address that holds the model, the tables and the report."""

    model: Model
    metrics: Metrics
    workdir: str
