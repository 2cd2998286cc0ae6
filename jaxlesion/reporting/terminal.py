"""Results as tables on standard output."""

import re
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

Result = Mapping[str, Any]

_OVERALL = {"accuracy": "Accuracy", "macro_f1": "Macro\nF1", "macro_auc": "Macro\nAUC"}
_PER_CLASS = {"specificity": "Specif.", "precision": "Prec.", "f1": "F1", "mcc": "MCC", "auc": "AUC"}
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_UNPRINTED = ("disagreement", "shifts", "path")


def comparison(results: Mapping[str, Result], *, title: str, against: str | None = None) -> None:
    """Prints a row for each method, and then their paired differences from the method `against`."""
    headings = ["Method", "Balanced accuracy\n[95% interval]", *_OVERALL.values()]
    table(title, headings, [_overall(method, result, "") for method, result in results.items()])
    others = [method for method in results if method != against]
    if against is not None and others:
        rows = [_overall(method, results[method]["difference"], "+") for method in others]
        table(f"Paired difference from {against}", headings, rows)


def per_class(result: Result, *, title: str) -> None:
    """Prints a row for each class of one method's result."""
    classes, intervals = result["per_class"], result["intervals"]["per_class"]
    rows = [
        [
            name,
            f"{own['images']:,}",
            with_interval(own["sensitivity"], intervals[name]["sensitivity"]),
            *(figure(own[metric]) for metric in _PER_CLASS),
        ]
        for name, own in classes.items()
    ]
    table(title, ["Class", "Images", "Sensitivity\n[95% interval]", *_PER_CLASS.values()], rows)


def spread(results: Mapping[str, Result], *, title: str) -> None:
    """Prints each method's mean and standard deviation over several results."""
    columns = {"balanced_accuracy": "Balanced\naccuracy", **_OVERALL}

    def cell(value: Result) -> str:
        return f"{figure(value['mean'])} ({figure(value['sd'])})"

    rows = [[method, *(cell(result[name]) for name in columns)] for method, result in results.items()]
    table(f"{title}: mean (standard deviation)", ["Method", *columns.values()], rows)


def predictions(columns: Mapping[str, Any]) -> None:
    """Prints the columns of `predict` that a reader needs."""

    def cell(value: object) -> str:
        return figure(float(value)) if isinstance(value, float | np.floating) else str(value)

    shown = {name: values for name, values in columns.items() if name not in _UNPRINTED}
    rows = [list(map(cell, row)) for row in zip(*shown.values(), strict=True)]
    table("For research, not diagnosis", list(shown), rows)


def note(message: str) -> None:
    """Prints a line, leaving it to the terminal to wrap so that paths stay whole."""
    Console().print(_text(message), soft_wrap=True)


def _overall(method: str, result: Result, sign: str) -> list[str]:
    headline = with_interval(result["balanced_accuracy"], result["intervals"]["balanced_accuracy"], sign)
    return [method, headline, *(figure(result[metric], sign) for metric in _OVERALL)]


def figure(value: float | None, sign: str = "") -> str:
    return "n/a" if value is None else f"{value:{sign}z.3f}"


def with_interval(value: float | None, interval: Sequence[float] | None, sign: str = "") -> str:
    if interval is None:
        return figure(value, sign)
    return f"{figure(value, sign)} [{figure(interval[0], sign)}, {figure(interval[1], sign)}]"


def _text(words: str, style: str = "") -> Text:
    """Words that are never read as markup or as a terminal's codes, and that the output's encoding holds."""
    encoding, words = sys.stdout.encoding or "utf-8", _CONTROL.sub(lambda own: ascii(own[0])[1:-1], words)
    return Text(words.encode(encoding, "backslashreplace").decode(encoding), style)


def table(title: str, headings: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 0, 0, 1), pad_edge=False)
    for position, heading in enumerate(headings):
        grid.add_column(_text(heading), justify="right" if position else "left")
    for row in rows:
        grid.add_row(*map(_text, row))
    # With no limit on its width the table takes what it needs, and rich never shortens a cell.
    console = Console(width=sys.maxsize)
    console.print(_text(title, "bold"))
    console.print(grid)
    console.print()
