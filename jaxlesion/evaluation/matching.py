"""Which rows of a truth table a file of predictions is scored on."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from jaxlesion.errors import InputError, some

# No test subset is this large a share of its data set. Predictions that cover more are for the whole
# table, and leaving out the rest could only be a mistake, or a way to drop the hard images.
_LARGEST_SUBSET = 2 / 3


@dataclasses.dataclass(frozen=True, eq=False)
class Truth:
    path: Path
    classes: tuple[str, ...]
    rows: pd.DataFrame  # by image: label, lesion ("" if none), weight, line
    tests: tuple[frozenset[str], ...] | None  # for a table of splits, each split's test images


def scored_images(truth: Truth, predicted: Mapping[str, int], path: Path) -> list[str]:
    """The images to score, sorted. `predicted` gives each predicted image's line in the file `path`."""
    if strangers := [image for image in predicted if image not in truth.rows.index]:
        more = f", nor for {some(map(repr, strangers[1:]))}" if strangers[1:] else ""
        raise InputError(
            f"{path}, line {predicted[strangers[0]]}: {truth.path} has no label for {strangers[0]!r}{more}. "
            "Use the truth table of these images, or remove their rows."
        )
    weighted = set(truth.rows.index[truth.rows["weight"] > 0])
    images = weighted.intersection(predicted)
    if truth.tests is None:
        if len(images) > _LARGEST_SUBSET * len(weighted):
            _require(weighted, images, "images", truth, path)
    else:
        tests = [weighted & test for test in truth.tests]
        covered = set().union(*(test for test in tests if test <= images))
        # A test image outside every whole test part shows that its own part is short of rows.
        short = [test for test in tests if not covered or (test & images) - covered]
        if short:
            _require(max(short, key=lambda test: len(test & images)), images, "test images", truth, path)
        images = covered
    if not images:
        raise InputError(
            f"{truth.path} leaves nothing in {path} to score: none is a test image with a weight above 0. "
            "Check its part and score_weight columns."
        )
    return sorted(images)


def _require(wanted: set[str], images: set[str], kind: str, truth: Truth, path: Path) -> None:
    if missing := sorted(wanted - images):
        places = (f"{image} (line {truth.rows.at[image, 'line']})" for image in missing)
        raise InputError(
            f"{path} is missing {len(missing):,} of the {len(wanted):,} {kind} in {truth.path}: "
            f"{some(places)}. Add their predictions, or take them out of a copy of the truth table."
        )
