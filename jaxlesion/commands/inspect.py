"""`jaxlesion inspect`: what a data folder holds, and what would stop a run on it."""

import json
import textwrap
from pathlib import Path
from typing import Any

from jaxlesion.data.catalog import survey
from jaxlesion.data.images import try_decode
from jaxlesion.data.parallel import map_images
from jaxlesion.errors import InputError

# JPEG decodes to so small a size at a fraction of the cost, and still reads to the end of the file.
_TRIAL_SIZE = 8


def inspect(folder: Path, *, as_json: bool) -> int:
    """Prints the summary. Problems are its findings, so the exit status is 0 with or without them."""
    summary = _summarise(folder)
    print(json.dumps(summary, indent=2) if as_json else _as_text(summary))
    return 0


def _summarise(folder: Path) -> dict[str, Any]:
    catalog, problems = survey(folder)
    trials = map_images(lambda file: try_decode(file, _TRIAL_SIZE), catalog.files, "Checking images")
    problems += [str(trial) for trial in trials if isinstance(trial, InputError)]
    by_class = catalog.rows.groupby("label")["lesion"]
    return {
        "name": catalog.name,
        "licence": catalog.licence,
        "images": len(catalog.rows),
        "lesions": catalog.rows["lesion"].nunique(),
        "groups": catalog.rows["group"].nunique(),
        "missing": catalog.skipped,
        "classes": by_class.size()[list(catalog.classes)].to_dict(),
        "lesions_by_class": by_class.nunique()[list(catalog.classes)].to_dict(),
        "problems": problems,
        "notes": list(catalog.notes),
    }


def _as_text(summary: dict[str, Any]) -> str:
    lines = [
        f"{summary['name']}: {summary['images']:,} labelled images of {summary['lesions']:,} lesions",
        textwrap.fill(f"Licence: {summary['licence']}", 100),
        "",
        f"{'Class':<8}{'Images':>8}{'Share':>8}{'Lesions':>9}",
        *(
            f"{name:<8}{count:>8,}{count / summary['images']:>8.1%}{summary['lesions_by_class'][name]:>9,}"
            for name, count in summary["classes"].items()
        ),
        "",
        *(f"Note: {note}" for note in summary["notes"]),
        *([f"Problem: {problem}" for problem in summary["problems"]] or ["No problems found."]),
    ]
    return "\n".join(lines)
