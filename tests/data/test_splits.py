import dataclasses

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxlesion.data.catalog import Catalog
from jaxlesion.data.splits import PARTS, known_leak, leak, make_splits
from jaxlesion.errors import InputError

SHARES = (0.6, 0.1, 0.1, 0.2)


def from_rows(rows):
    rows = pd.DataFrame(rows, columns=["image", "lesion", "group", "label"])
    return Catalog("custom", tuple(sorted(set(rows["label"]))), rows, (), ())


def with_lesions(**sizes):
    """For each class, the number of images of each of its lesions."""
    return from_rows(
        (f"{label}{lesion}-{view}", f"{label}{lesion}", f"{label}{lesion}", label)
        for label, counts in sizes.items()
        for lesion, count in enumerate(counts)
        for view in range(count)
    )


def split(catalog, **settings):
    return make_splits(catalog, **dict(seed=0, shares=SHARES, by="lesion") | settings)


LARGE = with_lesions(A=[1, 1, 2, 1] * 80, B=[3, 1, 1] * 20)
LESIONS = st.lists(st.integers(1, 6), min_size=6, max_size=20)


@given(a=LESIONS, b=LESIONS, seed=st.integers(0, 2**40), folds=st.sampled_from([0, 5]))
def test_groups_stay_whole_and_every_subset_has_every_class(a, b, seed, folds):
    catalog = with_lesions(A=a, B=b)
    for _, block in split(catalog, seed=seed, folds=folds).groupby("fold"):
        assert list(block["image"]) == list(catalog.rows["image"])
        assert block.groupby("lesion")["part"].nunique().max() == 1
        assert len(block.groupby(["label", "part"])) == 8


@pytest.mark.parametrize("shares", [SHARES, (0.7, 0.1, 0, 0.2)])
def test_each_class_gets_the_shares(shares):
    splits = split(LARGE, shares=shares)
    assert list(splits.columns) == ["image", "lesion", "label", "fold", "part"]
    counts = pd.crosstab(splits["label"], splits["part"]).reindex(columns=PARTS, fill_value=0)
    assert counts.to_numpy().tolist() == [[round(total * share) for share in shares] for total in (400, 100)]


def test_k_fold_tests_each_image_once_a_round():
    splits = split(LARGE, folds=5, repeats=2)
    tested = splits[splits["part"] == "test"]
    assert list(tested.groupby("fold").size()) == [100] * 10
    assert list(tested.groupby(tested["fold"] // 5)["image"].nunique()) == [500, 500]
    assert list(splits[splits["part"] == "train"].groupby("fold").size()) == [300] * 10


def test_repeats_and_seeds_are_independent():
    splits = pd.concat([split(LARGE, repeats=2), split(LARGE, seed=1).assign(fold=2)])
    first, *others = (set(block["image"]) for _, block in splits[splits["part"] == "test"].groupby("fold"))
    assert [8 < len(first & other) < 36 for other in others] == [True, True]


def test_row_order_does_not_matter():
    shuffled = from_rows(LARGE.rows.sample(frac=1, random_state=0).to_numpy())
    assert (
        split(shuffled).set_index("image")["part"].to_dict()
        == split(LARGE).set_index("image")["part"].to_dict()
    )


def test_a_seed_keeps_its_split():
    """Published scores rest on this."""
    parts = split(with_lesions(A=[1] * 10, B=[1] * 10))["part"]
    assert "".join(str(PARTS.index(part)) for part in parts) == "33000000120000210330"


def test_leak():
    assert leak(with_lesions(A=[3, 2]), ["train", "test", "test", "validation", "test"]) == pytest.approx(
        2 / 3
    )
    assert leak(LARGE, split(LARGE)["part"]) == 0
    assert leak(LARGE, split(LARGE, by="image")["part"]) > 0.15


def test_patients_with_two_classes_stay_whole():
    rows = [(f"{n}", f"{n}", f"p{n // 3}", "B" if n % 6 == 0 else "A") for n in range(120)]
    splits = split(from_rows(rows))
    assert splits.groupby(splits.index // 3)["part"].nunique().max() == 1
    assert list(splits[splits["label"] == "B"]["part"].value_counts()[list(PARTS)]) == [12, 2, 2, 4]


def test_a_class_too_small():
    catalog = with_lesions(A=[1] * 9, B=[1] * 4, C=[5, 5, 5])
    with pytest.raises(
        InputError, match=r"needs 4 lesions for 4 parts, but C has 3.*classes=\"\('A', 'B'\)\""
    ):
        split(catalog)
    with pytest.raises(InputError, match="needs 5 lesions for 4 parts and 5 folds, but B has 4, C has 3"):
        split(catalog, folds=5)
    assert set(split(catalog, shares=(0.7, 0.1, 0, 0.2))["part"]) == {"train", "validation", "test"}


@pytest.mark.parametrize(
    "settings",
    [
        {"shares": (0.6, 0.1, 0.1, 0.1)},
        {"shares": (0, 0.8, 0, 0.2)},
        {"shares": (0.8, 0.2)},
        {"by": "patient"},
        {"repeats": 0},
        {"folds": 1},
    ],
)
def test_impossible_settings(settings):
    with pytest.raises(InputError):
        split(LARGE, **settings)


def test_a_leak_is_not_known_without_ids():
    catalog, parts = with_lesions(A=[2, 1, 1]), ["train", "test", "test", "validation"]
    for unknown, expected in [((), 0.5), (["A2-0"], 0.5), (["A1-0"], None), (["A0-0"], None)]:
        assert known_leak(dataclasses.replace(catalog, ungrouped=frozenset(unknown)), parts) == expected


def test_fixed_test_rows_are_those_of_the_default_shares():
    names = [f"{number}" for number in range(300)]
    rows = pd.DataFrame({"image": names, "lesion": [name[:-1] + "x" * (int(name) % 3) for name in names]})
    rows = rows.assign(group=rows["lesion"], label=["ab"[len(name) % 2] for name in rows["lesion"]])
    catalog = Catalog("custom", ("a", "b"), rows, (), ())

    def parts(*shares, **options):
        return make_splits(catalog, seed=0, shares=shares, by="lesion", **options)["part"]

    usual, fixed = parts(0.6, 0.1, 0.1, 0.2), parts(0.7, 0.05, 0.05, 0.2, fixed_test=True)
    assert list(usual == "test") == list(fixed == "test") != list(parts(0.7, 0.05, 0.05, 0.2) == "test")
    assert (fixed == "train").mean() == pytest.approx(0.7, abs=0.03)
