"""Stratified splits that keep each lesion in one part."""

import collections
import hashlib
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from jaxlesion.data.catalog import Catalog
from jaxlesion.data.published import HAM_NUMBERS, isic_number
from jaxlesion.errors import InputError

PARTS = ("train", "validation", "calibration", "test")

# For each group, how many images of each class it has.
Groups = Mapping[str, collections.Counter[str]]


def make_splits(
    catalog: Catalog,
    *,
    seed: int,
    shares: tuple[float, float, float, float],
    by: Literal["lesion", "image"],
    repeats: int = 1,
    folds: int = 0,
    fixed_test: bool = False,
) -> pd.DataFrame:
    """`image, lesion, label, fold, part`: all the catalog's rows, in its order, once for each split.

    Args:
        catalog: the images to split. If a split came with them, only the parts that it lacks are assigned.
        seed: with the ids, fixes the result on any machine and for any order of rows.
        shares: of the images, for each of `PARTS`. Any but training may have none.
        by: "lesion" keeps each group in one part; "image" lets a lesion's images part.
        repeats: how many independent splits, or independent rounds of k-fold.
        folds: from 2 up, each group is tested in exactly one of this many splits, and the other parts
            share the rest in proportion.
        fixed_test: the test images do not depend on how the other parts share the rest.
    """
    _check_settings(shares, by, repeats, folds)
    if by == "lesion":
        if catalog.leaks:
            raise InputError(catalog.leaks[0])
        _check_lesions_are_known(catalog)
    keys = catalog.rows["group" if by == "lesion" else "image"]
    groups = _count(keys, catalog.rows["label"])
    wanted = {part: share for part, share in zip(PARTS, shares, strict=True) if share > 0}
    if catalog.parts:
        if repeats > 1 or folds:
            raise InputError(
                "The data comes with one split, and the config asks for several. "
                "Have the images assigned anew with --config.split.given=False, or ask for one split."
            )
        assigned = [_complete(catalog, keys, wanted, f"{seed}/0", by)]
    else:
        _check_class_sizes(catalog.classes, groups, len(wanted), folds, by)
        assigned = []
        for repeat in range(repeats):
            salt = f"{seed}/{repeat}"
            assign = _with_fixed_test if fixed_test and "test" in wanted else _assign
            assigned += _k_fold(groups, wanted, folds, salt) if folds else [assign(groups, wanted, salt)]
    rows = catalog.rows[["image", "lesion", "label"]]
    blocks = [rows.assign(fold=fold, part=keys.map(parts)) for fold, parts in enumerate(assigned)]
    for block in blocks:
        # The parts that the user filled may lack a class, if it is trained on.
        _check_coverage(block, catalog.classes, ["train"] if catalog.parts else list(wanted))
    return pd.concat(blocks, ignore_index=True)


def leak(catalog: Catalog, parts: ArrayLike) -> float:
    """The share of test images whose group is also in training. `parts` names each catalog row's part."""
    parts, groups = np.asarray(parts), catalog.rows["group"]
    leaked = groups[parts == "test"].isin(groups[parts == "train"])
    return float(leaked.sum() / max(len(leaked), 1))


def known_leak(catalog: Catalog, parts: ArrayLike) -> float | None:
    """`leak`, or None if a test or training image has neither a lesion id nor a patient id."""
    concerned = catalog.rows["image"][np.isin(parts, ("train", "test"))]
    return None if concerned.isin(catalog.ungrouped).any() else leak(catalog, parts)


def assign_folds(keys: pd.Series, labels: pd.Series, folds: int) -> np.ndarray:
    """Each row's fold, from 0. Folds are stratified, and rows with one key stay together."""
    assigned = _assign(_count(keys, labels), dict.fromkeys(map(str, range(folds)), 1.0), "folds")
    return keys.map(assigned).to_numpy(int)


def _count(keys: pd.Series, labels: pd.Series) -> Groups:
    groups: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    for key, label in zip(keys.tolist(), labels.tolist(), strict=True):
        groups[key][label] += 1
    return groups


def _assign(groups: Groups, shares: Mapping[str, float], salt: str) -> dict[str, str]:
    """Gives each group to the part that is furthest behind its share of the group's rarest class.

    Rare classes go first, as they have the least room for error, and single images last, to even out the
    counts. Otherwise the order is that of a hash, which no library's version can change.
    """
    totals: collections.Counter[str] = collections.Counter()
    for counts in groups.values():
        totals.update(counts)
    rarest = {
        key: min((totals[label], label.upper(), label) for label in counts) for key, counts in groups.items()
    }

    def turn(key: str) -> tuple[tuple[int, str, str], bool, bytes]:
        return rarest[key], groups[key].total() == 1, hashlib.sha256(f"{salt}/{key}".encode()).digest()

    held = {part: collections.Counter[str]() for part in shares}
    parts = {}
    for key in sorted(groups, key=turn):
        label = rarest[key][-1]
        *_, part = min(
            (held[part][label] / share, -share, held[part].total(), part) for part, share in shares.items()
        )
        parts[key] = part
        held[part].update(groups[key])
    return parts


def _with_fixed_test(groups: Groups, shares: Mapping[str, float], salt: str) -> dict[str, str]:
    """The test groups are those of a split whose other parts stand as 6:1:1, as they do by default."""
    usual = {part: round((1 - shares["test"]) * n / 8, 9) for part, n in zip(PARTS, (6, 1, 1), strict=False)}
    parts = _assign(groups, usual | {"test": shares["test"]}, salt)
    rest = {key: counts for key, counts in groups.items() if parts[key] != "test"}
    return parts | _assign(rest, {part: share for part, share in shares.items() if part != "test"}, salt)


def _complete(
    catalog: Catalog, keys: pd.Series, shares: Mapping[str, float], salt: str, unit: str
) -> dict[str, str]:
    """The given split, with the parts that it lacks assigned from its training part."""
    parts = catalog.rows["image"].map(catalog.parts)
    trains = parts == "train"
    lacking = {part: share for part, share in shares.items() if part == "train" or part not in set(parts)}
    groups = _count(keys[trains], catalog.rows["label"][trains])
    _check_class_sizes(catalog.classes, groups, len(lacking), 0, f"training {unit}")
    return dict(zip(keys, parts, strict=True)) | _assign(groups, lacking, salt)


def _k_fold(groups: Groups, shares: Mapping[str, float], folds: int, salt: str) -> list[dict[str, str]]:
    names = [str(fold) for fold in range(folds)]
    tested_in = _assign(groups, dict.fromkeys(names, 1.0), salt)
    others = {part: share for part, share in shares.items() if part != "test"}
    return [
        dict.fromkeys(groups, "test")
        | _assign(
            {key: counts for key, counts in groups.items() if tested_in[key] != name}, others, salt + name
        )
        for name in names
    ]


def _check_settings(shares: Sequence[float], by: str, repeats: int, folds: int) -> None:
    sound = len(shares) == len(PARTS) and math.isclose(sum(shares), 1, abs_tol=1e-6)
    if not (sound and shares[0] > 0 and min(shares) >= 0):
        raise InputError(
            f"The split's shares are {tuple(shares)}. Give four that sum to 1, for {', '.join(PARTS)}; "
            "any but the first may be 0."
        )
    if by not in ("lesion", "image"):
        raise InputError(f"A split is by 'lesion' or by 'image', not by {by!r}.")
    if repeats < 1 or folds < 0 or folds == 1:
        raise InputError(
            f"The split has repeats={repeats} and folds={folds}. "
            "Give 1 or more repeats, and 0 folds or 2 or more."
        )


def _check_lesions_are_known(catalog: Catalog) -> None:
    """HAM10000 is known to show lesions several times, so its images are never taken as independent."""
    if count := sum(isic_number(image) in HAM_NUMBERS for image in catalog.unlisted):
        table = "ISIC2018_Task3_Training_LesionGroupings.csv or HAM10000_metadata.csv"
        if catalog.name == "isic2019":
            table = "ISIC_2019_Training_Metadata.csv"
        raise InputError(
            f"No table gives the lesions of {count:,} HAM10000 images, so one lesion could be in both "
            f"training and test. Put {table} in the data folder, or accept that leak with "
            "--config.split.by=image."
        )


def _check_class_sizes(classes: Sequence[str], groups: Groups, parts: int, folds: int, unit: str) -> None:
    if len(classes) < 2:
        raise InputError(f"Every image is of class {', '.join(classes)}. Add images of a second class.")
    need = parts
    if folds:
        # One group for each fold, and one for each other part beside the largest fold.
        need = next(n for n in itertools.count(folds) if n - math.ceil(n / folds) >= parts - 1)
    sizes = collections.Counter(label for counts in groups.values() for label in counts)
    if small := [f"{name} has {sizes[name]}" for name in classes if sizes[name] < need]:
        enough = tuple(name for name in classes if sizes[name] >= need)
        choice = f', or leave out those classes with --config.data.classes="{enough}"' if enough[1:] else ""
        raise InputError(
            f"A class is too small to split: each needs {need} {unit}s for {parts} parts"
            f"{f' and {folds} folds' if folds else ''}, but {', '.join(small)}. "
            f"Add images, ask for fewer parts or folds{choice}."
        )


def _check_coverage(block: pd.DataFrame, classes: Sequence[str], parts: Sequence[str]) -> None:
    """Enough groups can still fall badly, when patients tie classes together or folds are uneven."""
    covered = set(block[["label", "part"]].drop_duplicates().itertuples(index=False, name=None))
    for name, part in itertools.product(classes, parts):
        if (name, part) not in covered:
            raise InputError(
                f"Class {name} is too small to split: its {(block['label'] == name).sum()} images lie in so "
                f"few lesions or patients that the {part} part gets none. Add images, ask for fewer parts "
                "or folds, or leave it out with --config.data.classes."
            )
