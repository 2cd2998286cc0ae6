"""Paper B's tables for one split, from its entry in `metrics.json`."""

from collections.abc import Mapping
from typing import Any

from jaxlesion.reporting import terminal, words
from jaxlesion.reporting.terminal import with_interval

Entry = Mapping[str, Any]

_OVERLAPS = {"dice": "Dice", "jaccard": "Jaccard", "thresholded_jaccard": "Thresholded\nJaccard"}


def localization(entry: Entry) -> None:
    def row(part: str, own: Entry) -> list[str]:
        overlaps = (with_interval(own.get(name), own.get("intervals", {}).get(name)) for name in _OVERLAPS)
        return [part, f"{own['masks']:,} of {own['images']:,}", *overlaps, f"{own['fallbacks']:,}"]

    rows = [row(part, entry[part]) for part in ("validation", "test") if part in entry]
    headings = ["Part", "Images\nwith a mask", *_OVERLAPS.values(), "No lesion\nfound"]
    if rows:
        terminal.table(f"The localizer {words.localizer_origin(entry)}: mean [95% interval]", headings, rows)


def selection(entry: Entry) -> None:
    rows = [
        [name, f"{own['kept']:,}", f"{own['error']:.4f}", f"{own['fitness']:.4f}"]
        for name, own in entry["searches"].items()
    ]
    slots = entry["slots"]
    terminal.note(
        f"Fusion filled {entry['features']:,} slots: {slots['paired']:,} with pairs, "
        f"{sum(slots['retried']):,} with pairs of neighbour sums, "
        f"{slots['unpaired']:,} with single features. The classifier's penalty is {entry['l2']:g}.\n"
    )
    title = "Searches, on the validation rows that they tuned on"
    terminal.table(title, ["Search", "Features kept", "Error term", "Fitness"], rows)


def choice(entry: Entry, rule: str) -> None:
    if measured := entry["validation"]:
        each = (f"{name} {own:.3f}{' (cross-fitted)' * (name == 'whale')}" for name, own in measured.items())
        terminal.note(
            f"The final method is {entry['method']}. "
            f"Validation {rule.replace('_', ' ')}: {', '.join(each)}.\n"
        )
