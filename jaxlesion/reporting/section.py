"""A part of the report."""

import dataclasses
from collections.abc import Mapping

import pandas as pd
from matplotlib.figure import Figure


@dataclasses.dataclass(frozen=True)
class Section:
    """Tables and figures are by file name. `data` are tables that are saved and not shown."""

    title: str
    text: str
    tables: Mapping[str, pd.DataFrame] = dataclasses.field(default_factory=dict)
    figures: Mapping[str, Figure] = dataclasses.field(default_factory=dict)
    data: Mapping[str, pd.DataFrame] = dataclasses.field(default_factory=dict)
