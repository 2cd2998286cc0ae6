"""A model that takes the patient's age and sex, and the lesion's site."""

import numpy as np
import pandas as pd
import pytest

import jaxlesion
from jaxlesion.main import main


@pytest.fixture
def predict(tuned, tmp_path):
    def call(*arguments):
        assert main(["predict", f"--model={tuned}", *map(str, arguments), f"--output={tmp_path}/o.csv"]) == 0
        return pd.read_csv(tmp_path / "o.csv", index_col="image")

    return call


@pytest.mark.slow
def test_metadata_counts_only_when_given_and_reproduces_the_run(predict, tuned, data, tmp_path):
    alone, with_metadata = (
        pd.read_csv(tuned / f"predictions/{name}.csv", index_col="image")
        for name in ("final", "final_with_details")
    )
    assert (alone - with_metadata).abs().max(axis=None) > 0.01
    np.testing.assert_allclose(predict(data, "--format=isic").loc[alone.index], alone, atol=1e-7)
    table = pd.read_csv(data / "metadata.csv")[["image_id", "age", "sex", "localization"]]
    table = table[table["image_id"] != alone.index[0]].assign(sex=table["sex"].str[0].str.upper())
    table.columns = ["File", "AGE", "Gender", "Body site"]
    (tmp_path / "cases.csv").write_text(
        "Our cases\n\n" + table[::-1].to_csv(sep=";", decimal=",", index=False)
    )
    found = predict(data, "--format=isic", f"--metadata={tmp_path / 'cases.csv'}").loc[alone.index]
    np.testing.assert_allclose(found, pd.concat([alone[:1], with_metadata[1:]]), atol=1e-7)


@pytest.mark.slow
def test_metadata_from_python_may_be_missing_and_has_its_own_calibration(tuned, data):
    model, path = jaxlesion.load(tuned), min(data.rglob("*.jpg"))
    given = [{"age": 60, "sex": "Female"}, {"age": "60 years", "sex": " f", "site": "the moon"}, {}]
    found, alone = model.predict([path] * 3, metadata=given).scores, model.predict(path).scores[0]
    np.testing.assert_allclose(found[1:], [found[0], alone], atol=1e-7)
    assert not np.allclose(found[0], alone, rtol=0.01, atol=0)
    assert model.with_metadata().posterior.thresholds != model.posterior.thresholds
    with pytest.raises(jaxlesion.InputError, match="3 rows for 1 images"):
        model.predict(path, metadata=given)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("image,weight\nDRAWN_0000000,70\n", "Name one age or sex or site"),
        ("image,age\nanother,70\n", "names none of the images"),
        ("image,age\nDRAWN_0000000,70\nDRAWN_0000000,30\n", "Conflicting ages"),
    ],
)
def test_a_table_of_metadata_that_cannot_serve_is_refused(tuned, data, tmp_path, capsys, text, message):
    (tmp_path / "cases.csv").write_text(text)
    flags = [f"--model={tuned}", f"--metadata={tmp_path / 'cases.csv'}", f"--output={tmp_path / 'o.csv'}"]
    assert main(["predict", str(min(data.rglob("*.jpg"))), *flags]) == 2
    assert message in capsys.readouterr().err


def test_a_model_without_metadata_refuses_it(finished, data):
    with pytest.raises(jaxlesion.InputError, match="takes no age"):
        jaxlesion.load(finished).predict(min(data.rglob("*.jpg")), metadata=[{"age": 60}])


@pytest.mark.slow
def test_the_former_flag_and_argument_are_refused_with_the_new_name(tuned, data, tmp_path, capsys):
    path, flags = min(data.rglob("*.jpg")), [f"--model={tuned}", f"--output={tmp_path / 'o.csv'}"]
    assert main(["predict", str(path), *flags, f"--details={data / 'metadata.csv'}"]) == 2
    assert "now called --metadata" in capsys.readouterr().err
    with pytest.raises(jaxlesion.InputError, match="now called metadata="):
        jaxlesion.load(tuned).predict(path, details=[{"age": 60}])
