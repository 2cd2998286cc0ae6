"""What `benchmark` prints, from its rows."""

from collections.abc import Mapping, Sequence
from typing import Any

from jaxlesion.reporting import terminal

Row = Mapping[str, Any]

_TIMINGS = {
    "case": "",
    "work": "",
    "seconds": ".3f",
    "peer": "",
    "peer_seconds": ".3f",
    "speedup": ".2f",
    "difference": ".0e",
}


def show(rows: Sequence[Row], title: str) -> None:
    if timed := [row for row in rows if "peer" in row]:
        _table(title, timed, _TIMINGS)
    cases = {row["case"]: row for row in rows}
    for case, details in (("adaptive", _adaptive), ("selection", _selection), ("subsets", _subsets)):
        if case in cases:
            details(cases[case])


def _table(title: str, rows: Sequence[Row], formats: Mapping[str, str]) -> None:
    cells = [
        ["n/a" if row[key] is None else format(row[key], spec) for key, spec in formats.items()]
        for row in rows
    ]
    terminal.table(title, [key.replace("_", " ").capitalize() for key in formats], cells)


def _adaptive(row: Row) -> None:
    terminal.note(
        "Adaptive shifting is an approximation, and its peers are exact. It used "
        f"{row['mean_shifts']:.1f} shifts an image, and made the full lattice's decision on "
        f"{row['agreement']:.2%} of {row['images']:,} images "
        f"(with no shifts: {row['unshifted_agreement']:.2%})."
    )
    if row["melanomas"]:
        terminal.note(f"On the {row['melanomas']} melanomas: {row['melanoma_agreement']:.2%}.")


def _selection(row: Row) -> None:
    terminal.note(
        f"Selection is timed cold; warm, it takes {row['warm_seconds']:.1f} s. We kept {row['kept']:,} "
        f"features, at a balanced test error of {row['test_error']:.3f}; the peer kept {row['peer_kept']:,}, "
        f"at {row['peer_test_error']:.3f}."
    )


def _subsets(row: Row) -> None:
    common = {"method": "", "kept": ".1f", "fitness": ".4f"}
    _table(f"{row['work']}: means", row["subsets"], common | {"most_kept": ",", "balanced_accuracy": ".4f"})
    _table(
        "Planted features: means", row["planted"], common | {"features": ",", "found": ".1f", "useful": ","}
    )
    costs = {"rows": ",", "seconds": ".1f", "warm_seconds": ".1f", "peak_megabytes": ",.0f"}
    _table("One search, in a fresh process", row["scaling"], costs)
