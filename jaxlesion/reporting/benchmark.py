"""What `benchmark` prints, from its rows."""

from collections.abc import Mapping, Sequence
from typing import Any

from jaxlesion.reporting import terminal

Row = Mapping[str, Any]

# The figures that only some rows have. A column shows if its first key is there.
_FIGURES = {
    "Difference": ("difference", "{difference:.0e}"),
    "Cold": ("cold_seconds", "{cold_seconds:.1f} s"),
    "Slowest": ("slowest_seconds", "{slowest_seconds:.1f} s"),
    "Compiled": ("warm_seconds", "{warm_seconds:.1f} s"),
    "Cached": ("cached_seconds", "{cached_seconds:.1f} s"),
    "Peak": ("peak_megabytes", "{peak_megabytes:,.0f} MB"),
    "GFLOP/s": ("gflops", "{gflops:,.0f} of {ceiling_gflops:,.0f}"),
    "Same decision": ("agreement", "{agreement:.2%}"),
    "In the worst class": ("least_class_agreement", "{least_class_agreement:.1%}"),
    "Shifts": ("mean_shifts", "{mean_shifts:.1f}"),
}


def compared(rows: Sequence[Row]) -> list[list[Row]]:
    """The rows of each piece of work, with the fastest baseline's first."""
    works: dict[tuple[str, str], list[Row]] = {}
    for row in rows:
        if "peer" in row:
            works.setdefault((row["case"], row["work"]), []).append(row)
    return [sorted(baselines, key=lambda row: row["peer_seconds"] or 0) for baselines in works.values()]


def cells(baselines: Sequence[Row]) -> dict[str, str]:
    """A table's line: the speed-up over the fastest baseline, and the largest difference."""
    best = {
        **baselines[0],
        "difference": max((p["difference"] for p in baselines if "difference" in p), default=None),
    }
    line = {"Ours": f"{best['seconds']:.3g} s"}
    if best["peer"]:
        line["Baselines"] = "; ".join(f"{row['peer']} {row['peer_seconds']:.3g} s" for row in baselines)
        line["Speed-up"] = f"{best['speedup']:.2f}"
    return line | {
        name: text.format(**best) for name, (key, text) in _FIGURES.items() if best.get(key) is not None
    }


def show(rows: Sequence[Row], title: str) -> None:
    cases = {row["case"]: row for row in rows}
    for case in cases:
        works = compared([row for row in rows if row["case"] == case])
        if lines := [{"Work": baselines[0]["work"], **cells(baselines)} for baselines in works]:
            columns = list(dict.fromkeys(column for line in lines for column in line))
            terminal.table(
                f"{case}: {title}", columns, [[line.get(c, "") for c in columns] for line in lines]
            )
    for case, details in (("adaptive", _adaptive), ("selection", _selection), ("subsets", _subsets)):
        if case in cases:
            details(cases[case])
    for row in rows:
        if row["case"] == "recovery":
            _recovery(row)
        if row["case"] == "scaling":
            _scaling(row)
        if row["case"] == "coverage":
            formats = {"metric": "", "truth": ".3f", "coverage": ".1%", "width": ".3f"}
            _table(f"95% intervals on {row['work']}", row["metrics"], formats)
    if sizes := [row for row in rows if row["case"] == "size"]:
        stages = dict.fromkeys(("prepare", "train", "score", "whole"), ".2f")
        _table("Milliseconds an image", sizes, {"images": ",", **stages, "megabytes": ",.0f"})


def _table(title: str, rows: Sequence[Row], formats: Mapping[str, str]) -> None:
    cells = [
        ["n/a" if row[key] is None else format(row[key], spec) for key, spec in formats.items()]
        for row in rows
    ]
    terminal.table(title, [key.replace("_", " ").capitalize() for key in formats], cells)


def _recovery(row: Row) -> None:
    stages = ", ".join(f"{count} in {stage}" for stage, count in row["stages"].items())
    verdict = "the same bytes as" if row["same"] else f"{', '.join(row['differing'])} unlike"
    terminal.note(
        f"After {row['kills']} kills ({stages}), a run ended with {verdict} one that was never stopped."
    )
    terminal.note(f"{row['compared']} files were compared: the predictions, the splits and the model.")


def _scaling(row: Row) -> None:
    terminal.note(
        f"{row['work']}: {row['gigaflops']:.1f} GFLOP an image; {row['collectives']} collectives a step, "
        f"of {row['megabytes']:.0f} MB in all."
    )
    _table(
        "An estimate, not a measurement", row["estimates"], {"devices": "", "growing": ".0%", "fixed": ".0%"}
    )


def _adaptive(row: Row) -> None:
    terminal.note(
        "Adaptive shifting is an approximation, and its baselines are exact. It used "
        f"{row['mean_shifts']:.1f} shifts an image, and made the full lattice's decision on "
        f"{row['agreement']:.2%} of {row['images']:,} images "
        f"(with no shifts: {row['unshifted_agreement']:.2%})."
    )
    if row["melanomas"]:
        terminal.note(f"On the {row['melanomas']} melanomas: {row['melanoma_agreement']:.2%}.")


def _selection(row: Row) -> None:
    terminal.note(
        f"Selection is timed cold; warm, it takes {row['warm_seconds']:.1f} s. We kept {row['kept']:,} "
        f"features, at a balanced test error of {row['test_error']:.3f}; "
        f"the baseline kept {row['peer_kept']:,}, "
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
