"""What the HAM10000 recipes add to the papers: turns, the lean, details, and training on every image."""

import json

import jax
import numpy as np
import pandas as pd
import pytest

import jaxlesion
from jaxlesion.data.generated import draw_dataset
from jaxlesion.data.images import decode
from jaxlesion.main import main
from jaxlesion.models.network import Network
from jaxlesion.models.tiny import TINY
from jaxlesion.pipeline.predictor import predictor

RECIPE = ("shifting.turns", "shifting.rho=4", "evaluate.lean=0.25", "evaluate.details=1", "report.enabled")


@pytest.fixture(scope="module")
def tuned(arguments, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("tuned")
    settings = (*RECIPE, "train.choose_by=last")
    assert main([*arguments, f"--workdir={workdir}", *(f"--config.{s}" for s in settings)]) == 0
    return workdir


@pytest.fixture
def predict(tuned, tmp_path):
    def call(*arguments):
        assert main(["predict", f"--model={tuned}", *map(str, arguments), f"--output={tmp_path}/o.csv"]) == 0
        return pd.read_csv(tmp_path / "o.csv", index_col="image")

    return call


def test_each_member_sees_all_eight_turns(tuned, data):
    model, path = jaxlesion.load(tuned), min(data.rglob("*.jpg"))
    pixels, outputs = decode(path, model.size), []
    for name, share in zip(model.networks, model.shifting.shares(), strict=True):
        assert list(share[:, 2]) == list(range(8))
        views = [np.roll(np.rot90(pixels[:, :: 1 - t // 4 * 2], t), (y, x), (0, 1)) for y, x, t in share]
        logits = jax.jit(Network(TINY, 7).apply)(model.folds[0].members[name], np.stack(views))
        outputs.extend(jax.nn.softmax(logits))
    wanted = model.using("all").posterior.probabilities(np.mean(outputs, 0)[None])
    np.testing.assert_allclose(model.predict(path, shifts="all").probabilities, wanted, atol=1e-5)
    exported = jax.jit(predictor(model.using("all")))(pixels[None])
    np.testing.assert_allclose(exported["probabilities"], wanted, atol=1e-5)
    training = json.loads((tuned / "metrics.json").read_text())["splits"][0]["training"]
    assert [history["chosen_epoch"] for history in training.values()] == [8, 8]


def test_details_count_only_when_given_and_reproduce_the_run(predict, tuned, data, tmp_path):
    alone, informed = (
        pd.read_csv(tuned / f"predictions/{name}.csv", index_col="image")
        for name in ("final", "final_with_details")
    )
    assert (alone - informed).abs().max(axis=None) > 0.01
    np.testing.assert_allclose(predict(data, "--format=isic").loc[alone.index], alone, atol=1e-7)
    table = pd.read_csv(data / "metadata.csv")[["image_id", "age", "sex", "localization"]]
    table = table[table["image_id"] != alone.index[0]].assign(sex=table["sex"].str[0].str.upper())
    table.columns = ["File", "AGE", "Gender", "Body site"]
    (tmp_path / "cases.csv").write_text(
        "Our cases\n\n" + table[::-1].to_csv(sep=";", decimal=",", index=False)
    )
    found = predict(data, "--format=isic", f"--details={tmp_path / 'cases.csv'}").loc[alone.index]
    np.testing.assert_allclose(found, pd.concat([alone[:1], informed[1:]]), atol=1e-7)


def test_details_from_python_may_be_missing_and_have_their_own_calibration(tuned, data):
    model, path = jaxlesion.load(tuned), min(data.rglob("*.jpg"))
    given = [{"age": 60, "sex": "Female"}, {"age": "60 years", "sex": " f", "site": "the moon"}, {}]
    found, alone = model.predict([path] * 3, details=given).scores, model.predict(path).scores[0]
    np.testing.assert_allclose(found[1:], [found[0], alone], atol=1e-7)
    assert not np.allclose(found[0], alone, rtol=0.01, atol=0)
    assert model.with_details().posterior.thresholds != model.posterior.thresholds
    with pytest.raises(jaxlesion.InputError, match="3 rows for 1 images"):
        model.predict(path, details=given)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("image,weight\nDRAWN_0000000,70\n", "Name one age or sex or site"),
        ("image,age\nanother,70\n", "names none of the images"),
        ("image,age\nDRAWN_0000000,70\nDRAWN_0000000,30\n", "Conflicting ages"),
    ],
)
def test_a_table_of_details_that_cannot_serve_is_refused(tuned, data, tmp_path, capsys, text, message):
    (tmp_path / "cases.csv").write_text(text)
    flags = [f"--model={tuned}", f"--details={tmp_path / 'cases.csv'}", f"--output={tmp_path / 'o.csv'}"]
    assert main(["predict", str(min(data.rglob("*.jpg"))), *flags]) == 2
    assert message in capsys.readouterr().err


def test_a_model_without_details_refuses_them(finished, data):
    with pytest.raises(jaxlesion.InputError, match="takes no age"):
        jaxlesion.load(finished).predict(min(data.rglob("*.jpg")), details=[{"age": 60}])


def test_training_on_every_image_writes_a_submission(run, data, tmp_path, capsys):
    everything = ("split.shares=1,0,0,0", "train.epochs=2", "members=tiny", "report.enabled")
    assert run(*everything, "whale.enabled") == 2
    assert run(*everything, f"submit.dir={tmp_path / 'absent'}") == 2
    assert not (tmp_path / "workdir").exists()
    assert run(*everything, f"submit.dir={data / 'images'}") == 0
    assert "There is no test part" in capsys.readouterr().out
    splits, submission = (pd.read_csv(tmp_path / f"workdir/{name}.csv") for name in ("splits", "submission"))
    assert set(splits["part"]) == {"train"}
    assert list(submission) == ["image", "MEL", "NV", "BCC", "AKIEC", "BKL", "DF", "VASC"]
    assert list(submission["image"]) == list(splits["image"])
    others = draw_dataset(tmp_path / "others", lesions=60, size=48, seed=1).rglob("*.jpg")
    assert jaxlesion.load(tmp_path / "workdir").predict(sorted(others)).unfamiliar.mean() < 0.2
    assert "balanced_accuracy" not in json.loads((tmp_path / "workdir/metrics.json").read_text())
