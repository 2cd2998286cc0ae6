"""A small clinic's study: from another model's weights, with a class map, and pooled over folds."""

import itertools
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from sklearn.metrics import roc_auc_score

import jaxlesion
from jaxlesion.config.schema import Confidence
from jaxlesion.data.catalog import Catalog
from jaxlesion.evaluation.intervals import evaluate
from jaxlesion.experiment import starting
from jaxlesion.experiment.calibration import HeldOut
from jaxlesion.posterior.decision import Decision
from tests.runs import metrics, split


@pytest.fixture(scope="module")
def study(shared_run, site, finished):
    return shared_run(
        "study",
        *("localize.enabled", "localize.steps=100"),
        *(f"data.dir={site}", f"train.weights={finished}", "split.pooled_below=3000", "split.folds=3"),
        *("data.class_map=MEL|BCC|AKIEC=malignant; *=benign", "train.epochs=2", "evaluate.resamples=50"),
        *(
            "evaluate.subgroups=camera",
            "evaluate.readers=clinician",
            "evaluate.metadata=0.5",
            "report.enabled",
        ),
    )


@pytest.mark.slow
def test_each_new_image_is_tested_once_and_the_model_learns_from_all(study, site):
    table, splits = pd.read_csv(site / "labels.csv", index_col="image_id"), pd.read_csv(study / "splits.csv")
    cases, tested = pd.read_csv(study / "cases.csv", index_col="image"), splits[splits["part"] == "test"]
    assert sorted(cases.index) == sorted(tested["image"]) == sorted(table.index[~table["seen"]])
    assert cases["fold"].to_dict() == tested.set_index("image")["fold"].to_dict()
    assert cases.groupby(table["patient"])["fold"].nunique().max() == 1
    assert set(splits[splits["fold"] == 3]["part"]) == {"train"}
    truth = table["dx"][cases.index].isin(["mel", "bcc", "akiec"])
    assert metrics(study)["macro_auc"] == pytest.approx(roc_auc_score(truth, cases["p_malignant"]))
    assert split(study)["leak"] == 0
    assert split(study)["methods"]["final"]["lesions"] == table["lesion_id"][cases.index].nunique()

    model = jaxlesion.load(study)
    assert (model.classes, len(model.folds)) == (("benign", "malignant"), 1)
    assert sum(model.posterior.lesions) == table[~table["seen"]]["lesion_id"].nunique()
    assert model.predict(sorted(site.glob("*.jpg"))).trained_on.all()


@pytest.mark.slow
def test_it_remembers_the_starting_models_images(study, finished, data):
    splits = pd.read_csv(finished / "splits.csv").drop_duplicates("lesion").groupby("part").tail(5)
    seen = (
        jaxlesion.load(study).predict([data / f"images/{image}.jpg" for image in splits["image"]]).trained_on
    )
    assert list(seen) == list(splits["part"] == "train")


@pytest.mark.slow
def test_the_report_says_what_ran(study):
    paragraph, report = (study / "report/methods.txt").read_text(), study / "report"
    for words in (
        "3 stratified folds",
        "the weights of finished",
        "2 epochs",
        "out-of-fold scores",
        "50 draws",
    ):
        assert words in paragraph
    assert {path.stem for path in report.glob("*.pdf")} == {path.stem for path in report.glob("*.svg")}
    assert r"\%)" in (report / "table-1.tex").read_text()
    flow = pd.read_csv(report / "flow.csv", index_col="Step")["Images"]
    assert flow["Included"] == flow.filter(like="fold").sum() + flow["In training alone"]
    assert list(pd.read_csv(report / "readers.csv")["Of"]) == ["reader", "model", "model less reader"]


def test_a_model_keeps_its_head_for_classes_that_it_knows(finished):
    model = jaxlesion.load(finished)
    (name, member), prior = next(iter(model.members.items())), np.array([0.9, 0.1])
    start, old = starting.variables(member.backbone, str(finished)), model.folds[0].weights.members[name]
    head = starting.with_head(member.backbone, start, str(finished), ["nevus", "melanoma"], prior)["params"][
        "head"
    ]
    np.testing.assert_array_equal(head["kernel"], old["params"]["head"]["kernel"][:, [1, 0]])
    new = starting.with_head(member.backbone, start, str(finished), ["nevus", "scar"], prior)["params"][
        "head"
    ]
    assert not new["kernel"].any()
    assert special.softmax(new["bias"]) == pytest.approx(prior)


def test_a_model_without_the_member_is_refused(run, finished, capsys):
    assert run(f"train.weights={finished}", "members=resnet18") == 2
    assert "--config.members=tiny" in capsys.readouterr().err


@pytest.mark.slow
def test_cross_fitted_sets_and_pooled_intervals_cover():
    """The scores are overconfident, and their true AUC is that of two normal distributions 1.5 apart."""
    labels, names = np.arange(200) % 4 // 3, list(map(str, range(200)))
    rows = pd.DataFrame(
        {"image": names, "lesion": names, "group": names, "label": np.take(["a", "b"], labels)}
    )
    shared = {
        "fold": SimpleNamespace(catalog=Catalog("custom", ("a", "b"), rows, (), tuple(names))),
        "config": SimpleNamespace(confidence=Confidence()),
    }
    folds = [SimpleNamespace(rows=own, **shared) for own in np.split(np.arange(200), 5)]
    start, held, covered = Decision((0.5, 0.5), (0.75, 0.25), "accuracy").uncalibrated(), [], []
    others = [HeldOut(own) for own in itertools.combinations(folds[::-1], 4)]
    for seed in range(80):
        risk = special.expit(3 * np.random.default_rng(seed).normal(1.5 * labels - 0.75))
        scores, answers = np.column_stack([1 - risk, risk]), []
        for fold, rest in zip(folds, others, strict=True):
            posterior = rest.fit(start, scores[np.concatenate([own.rows for own in rest.subsets])])
            answers.append(posterior.answers(scores[fold.rows], np.zeros(40, bool), "accuracy"))
        sets, probabilities = (
            np.concatenate([own[key] for own in answers]) for key in ("set", "probabilities")
        )
        held.append([sets[labels == k, k].mean() for k in (0, 1)])
        low, high = evaluate(labels, {"": probabilities}, names, "ab", resamples=200)[""]["intervals"][
            "macro_auc"
        ]
        covered.append(low <= stats.norm.cdf(1.5 / 2**0.5) <= high)
    assert np.mean(held, 0) == pytest.approx([0.92, 0.92], abs=0.025)
    assert np.mean(covered) >= 0.92
