"""The report's charts. Each is drawn from a table that is saved beside it."""

import contextlib
import io
import textwrap
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import Bbox

from jaxlesion.reporting.tables import HIGH, LOW

# Okabe and Ito's colours, which readers with colour blindness can tell apart, and then more.
COLOURS = ("#d55e00", "#0072b2", "#009e73", "#e69f00", "#cc79a7", "#56b4e9", "#555555", "#f0e442")
COLOURS += tuple(map(mpl.colors.to_hex, mpl.colormaps["tab20b"](range(20))))  # type: ignore[assignment]
_STYLE: Any = {
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": f"cycler(color={list(COLOURS)})",
    "figure.constrained_layout.use": True,
    "legend.frameon": False,
    # Names are text: never mathematics, and drawn by the browser, which has fonts for any script.
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "jaxlesion",
    "pdf.fonttype": 42,  # Journals refuse the default, Type 3.
}
_MOST_COUNTED_CLASSES = 15


@contextlib.contextmanager
def style() -> Iterator[None]:
    with mpl.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


def svg(figure: Figure) -> bytes:
    # The layout's last digits vary from run to run, and would show in the file.
    ConstrainedLayoutEngine().execute(figure)
    figure.set_layout_engine("none")
    for axes in figure.axes:
        axes.set_position(Bbox(axes.get_position(original=True).get_points().round(3)))
    content = io.BytesIO()
    figure.savefig(content, format="svg", metadata={"Date": None, "Creator": None})
    return content.getvalue()


def pdf(figure: Figure) -> bytes:
    """Call `svg` first, which fixes the layout."""
    content = io.BytesIO()
    figure.savefig(content, format="pdf", metadata={"CreationDate": None, "Creator": None})
    return content.getvalue()


def short(name: object) -> str:
    """A name that fits beside an axis, and that XML can hold."""
    text = "".join(letter for letter in str(name) if letter.isprintable())
    return text if len(text) <= 32 else f"{text[:31]}…"


def legend(owner: Any, lines: Sequence[Any], names: Sequence[str], **options: Any) -> None:
    # Given outright, a name is shown even if it starts with an underscore.
    owner.legend(lines, [short(name) for name in names], **options)


def forest(table: pd.DataFrame, names: Sequence[str], column: str, *, zero: bool = False) -> Figure:
    """An estimate and its interval on each line."""
    figure = Figure((5.2, 0.8 + 0.22 * len(table)))
    axes, lines = figure.subplots(), np.arange(len(table))
    values = table[[column, column + LOW, column + HIGH]].astype(float).to_numpy().T
    axes.hlines(lines, values[1], values[2], COLOURS[1])
    axes.plot(values[0], lines, "o", color=COLOURS[1], markersize=4)
    if zero:
        axes.axvline(0, color="grey", linewidth=0.8)
    axes.set(yticks=lines, yticklabels=list(map(short, names)), ylim=(len(table) - 0.4, -0.6))
    axes.set_xlabel(textwrap.fill(column, 40))
    axes.grid(axis="x", alpha=0.3)
    return figure


def split_bars(table: pd.DataFrame, label: str, errors: pd.DataFrame | None = None) -> Figure:
    """`table` has a row for each split and a column for each method."""
    figure = Figure((7, 3))
    axes, width = figure.subplots(), 0.8 / table.shape[1]
    bars = [
        axes.bar(
            table.index + n * width - 0.4,
            table[m],
            width,
            align="edge",
            yerr=None if errors is None else errors[m],
        )
        for n, m in enumerate(table)
    ]
    axes.set(xlabel="Split", ylabel=label, xticks=table.index)
    legend(figure, bars, list(table), loc="outside upper center", ncols=4)
    return figure


def heat(axes: Any, shades: np.ndarray, texts: np.ndarray, low: float, high: float) -> None:
    axes.pcolormesh(
        *(np.arange(n + 1) - 0.5 for n in shades.shape[::-1]), shades, cmap="Blues", vmin=low, vmax=high
    )
    axes.invert_yaxis()
    for (y, x), text in np.ndenumerate(texts):
        colour = "white" if shades[y, x] > 0.4 * low + 0.6 * high else "black"
        axes.text(x, y, text, ha="center", va="center", color=colour, fontsize=8, in_layout=False)


def confusion(method: str, result: Mapping[str, Any]) -> Figure:
    counts, names = np.array(result["confusion"]), list(map(short, result["classes"]))
    side = min(2.2 + 0.25 * len(names), 12)
    figure = Figure((side + 0.2, side))
    axes = figure.subplots()
    texts = counts.astype(str) if len(names) <= _MOST_COUNTED_CLASSES else np.empty((0, 0))
    heat(axes, counts / np.maximum(counts.sum(1, keepdims=True), 1), texts, 0, 1)
    axes.set_xticks(range(len(names)), names, rotation=45, ha="right")
    axes.set_yticks(range(len(names)), names)
    axes.set(title=method, xlabel="Decided class", ylabel="True class")
    return figure


def roc(table: pd.DataFrame, areas: Mapping[str, float]) -> Figure:
    figure = Figure((4.4, 4))
    axes, curves = figure.subplots(), dict(list(table.groupby("Class", sort=False)))
    lines = [axes.plot(own["1 - specificity"], own["Sensitivity"])[0] for own in curves.values()]
    axes.plot([0, 1], [0, 1], ":", color="grey")
    axes.set(xlabel="1 - specificity", ylabel="Sensitivity", title="Each class against the rest")
    names = [f"{areas[name]:.3f} {name}" for name in curves]
    legend(axes, lines[:_MOST_COUNTED_CLASSES], names[:_MOST_COUNTED_CLASSES], loc="lower right", title="AUC")
    return figure


def reliability(table: pd.DataFrame) -> Figure:
    figure = Figure((4.4, 4))
    axes = figure.subplots()
    axes.plot([0, 1], [0, 1], ":", color="grey")
    for name, own in table.groupby("Probabilities", sort=False):
        (line,) = axes.plot(own["confidence"], own["accuracy"], label=name, linewidth=1)
        sizes = 6 + 150 * own["images"] / own["images"].sum()
        axes.scatter(own["confidence"], own["accuracy"], sizes, line.get_color())
    axes.set(
        xlabel="Probability of the most probable class", ylabel="Share that is right", title="Reliability"
    )
    axes.legend(loc="lower right")
    return figure


def banded(table: pd.DataFrame, title: str, *, diagonal: bool) -> Figure:
    """The second column along the first, with its interval. A decision curve also has `Treat all`."""
    figure = Figure((3.3, 3.2))
    axes, (x, y), table = figure.subplots(), table.columns[:2], table.astype(float)
    axes.fill_between(table[x], table[y + LOW], table[y + HIGH], color=COLOURS[1], alpha=0.2, linewidth=0)
    axes.plot(table[x], table[y], "o-" if diagonal else "-", color=COLOURS[1], markersize=4, label="Model")
    if "Treat all" in table:
        axes.plot(table[x], table["Treat all"], color=COLOURS[0], linewidth=1, label="Treat all")
        axes.axhline(0, color="grey", linewidth=1, label="Treat none")
        top = max(np.nanmax(table[[y, y + HIGH]]), 0.01)
        axes.set_ylim(-0.2 * top, 1.1 * top)
        axes.legend(loc="best")
    else:
        axes.set(xlim=(0, 1), ylim=(0, 1.02))
    if diagonal:
        axes.plot([0, 1], [0, 1], ":", color="grey")
    axes.set(xlabel=x, ylabel=y, title=title)
    return figure


def curves(table: pd.DataFrame, by: str, along: str, columns: Sequence[str]) -> Figure:
    """A panel for each of `columns`, with a line for each value of `by`. A dot marks any `Chosen` row."""
    figure = Figure((3.1 * len(columns), 2.9))
    groups = dict(list(table.groupby(by, sort=False)))
    for axes, column in zip(figure.subplots(1, len(columns), squeeze=False)[0], columns, strict=True):
        lines = [axes.plot(own[along], own[column])[0] for own in groups.values()]
        for line, own in zip(lines, groups.values(), strict=True):
            chosen = own[own["Chosen"]] if "Chosen" in own else own[:0]
            axes.plot(chosen[along], chosen[column], "o", color=line.get_color())
        axes.set(xlabel=along, title=column)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    legend(figure, lines, list(groups), loc="outside upper center", ncols=4)
    return figure


def sweep(table: pd.DataFrame, metric: str, pooling: str) -> Figure:
    grid = table.pivot_table(f"{pooling}_{metric}", "rho", "stride")
    figure = Figure((1.6 + 0.7 * grid.shape[1], 1 + 0.35 * len(grid)))
    axes, values = figure.subplots(), grid.to_numpy()
    texts = np.where(np.isnan(values), "", np.char.mod("%.3f", values))
    heat(axes, values, texts, np.nanmin(values) - 0.005, np.nanmax(values) + 0.005)
    axes.set_xticks(range(grid.shape[1]), list(grid))
    axes.set_yticks(range(len(grid)), [f"{rho:g}" for rho in grid.index])
    axes.set(
        xlabel="Stride R", ylabel="rho", title=f"{metric.replace('_', ' ').capitalize()}, by the {pooling}"
    )
    return figure
