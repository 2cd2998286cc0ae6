"""How a data folder is to be read."""

import dataclasses
from collections.abc import Sequence

from jaxlesion.data.intake.class_map import ClassMap
from jaxlesion.data.intake.columns import Named


@dataclasses.dataclass(frozen=True)
class Options:
    """The config's `columns` and `split.given`, and its `data` settings of these names: docs/configs.md.

    `kept` names further columns for the catalog to hold. `class_map` may also name a model's `known` classes.
    """

    columns: Named = dataclasses.field(default_factory=dict)
    given_split: bool = True
    skip_missing: bool = False
    skip_conflicts: bool = False
    classes: Sequence[str] = ()
    filter: str = ""
    ignore: Sequence[str] = ()
    class_level: int = 0
    class_map: ClassMap = ""
    kept: Sequence[str] = ()
    known: Sequence[str] = ()
