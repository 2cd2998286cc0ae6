"""`jaxlesion inspect`: what a data folder holds, and what would stop a run on it."""

import collections
import json
import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jaxlesion.config.checks import checked
from jaxlesion.config.loading import load_config
from jaxlesion.data.images import try_decode
from jaxlesion.data.parallel import map_images
from jaxlesion.data.splits import known_leak
from jaxlesion.errors import InputError
from jaxlesion.experiment.planning import Plan, draft
from jaxlesion.reporting import terminal

# JPEG decodes to so small a size at a fraction of the cost, and still reads to the end of the file.
_TRIAL_SIZE = 8


def inspect(
    folder: Path, *, as_json: bool, config: str = "custom", overrides: Mapping[str, str] | None = None
) -> int:
    """Prints the summary. Problems are its findings, so the exit status is 0 with or without them."""
    plan = draft(checked(load_config(config, {**(overrides or {}), "data.dir": str(folder)})))
    summary = _summarise(plan)
    if as_json:
        print(json.dumps(summary, indent=2))
    else:
        terminal.note(_as_text(summary, plan.catalog.remarks))
    return 0


def _summarise(plan: Plan) -> dict[str, Any]:
    catalog, problems = plan.catalog, list(plan.problems)
    # A run finds these as it decodes the images, which is its next step.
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
        "ungrouped": len(catalog.ungrouped),
        "near_duplicates": list(catalog.duplicates),
        "split": dict(collections.Counter(catalog.parts.values())),
        "patients": catalog.patients,
        "leak": known_leak(catalog, plan.splits["part"][: len(catalog.rows)]) if len(plan.splits) else None,
        "masks": len(catalog.masks),
        "columns": catalog.roles,
        "unused_columns": list(catalog.unused_columns),
        "unused_files": list(catalog.unused_files),
        "left_out": {reason: len(names) for reason, names in catalog.left_out.items()},
        "problems": problems,
        "notes": list(catalog.notes),
    }


def _as_text(summary: dict[str, Any], remarks: list[str]) -> str:
    width = max(map(len, ["Class", *summary["classes"]])) + 2
    given = ", ".join(f"{count:,} {part}" for part, count in summary["split"].items())
    columns = "; ".join(
        f"{role}: {names if isinstance(names, str) else ', '.join(names)}"
        for role, names in summary["columns"].items()
    )
    patients = f"{summary['patients']:,}" if summary["patients"] else "not known"
    lines = [
        f"{summary['name']}: {summary['images']:,} labelled images of {summary['lesions']:,} lesions",
        textwrap.fill(f"Licence: {summary['licence']}", 100),
        "",
        f"{'Class':<{width}}{'Images':>8}{'Share':>8}{'Lesions':>9}",
        *(
            f"{name:<{width}}{count:>8,}{count / summary['images']:>8.1%}"
            f"{summary['lesions_by_class'][name]:>9,}"
            for name, count in summary["classes"].items()
        ),
        "",
        f"Groups that a split keeps together: {summary['groups']:,}. Patients: {patients}. "
        f"Masks: {summary['masks']:,}.",
        *([f"Columns read. {columns}."] if columns else []),
        *([f"A split is given: {given}."] if given else []),
        *(f"Note: {note}" for note in remarks),
        *([f"Problem: {problem}" for problem in summary["problems"]] or ["No problems found."]),
    ]
    return "\n".join(lines)
