import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from jaxlesion.main import main
from tests.runs import scores


@pytest.fixture
def predict(finished, tmp_path):
    def call(*arguments, status=0):
        output = tmp_path / "out.csv"
        assert main(["predict", f"--model={finished}", *map(str, arguments), f"--output={output}"]) == status
        return pd.read_csv(output, index_col="image")

    return call


def test_predict_reproduces_the_runs_test_predictions_among_other_images(predict, finished, data):
    final = pd.read_csv(finished / "predictions/final.csv", index_col="image")
    np.testing.assert_allclose(predict(data, "--format=isic").loc[final.index], final, rtol=0, atol=1e-7)
    table, cases = predict(data), pd.read_csv(finished / "cases.csv", index_col="image").drop(columns="fold")
    pd.testing.assert_frame_equal(table.loc[final.index].drop(columns="path"), cases, atol=1e-6)
    assert list(cases["balanced_class"]) == list(final.idxmax(axis=1))
    assert list(table["class"]) == list(table.filter(like="p_").idxmax(axis=1).str[2:])
    assert (table["class"] != table["balanced_class"]).any()
    assert all(Path(path).is_file() and Path(path).stem == image for image, path in table["path"].items())
    assert all(row["class"] in row["set"].split("|") for _, row in table.iterrows())
    np.testing.assert_allclose(table.filter(like="p_").sum(axis=1), 1)
    parts = pd.read_csv(finished / "splits.csv", index_col="image")["part"]
    assert table["trained_on"].to_dict() == (parts == "train").to_dict()


def test_without_an_output_the_table_is_printed(predict, finished, data, tmp_path, capsys):
    image = tmp_path / "[red]a\x1b[2J.jpg"
    image.write_bytes(min(data.rglob("*.jpg")).read_bytes())
    written = predict(image).iloc[0]
    capsys.readouterr()
    assert main(["predict", f"--model={finished}", str(image)]) == 0
    _, headings, _, cells = map(str.split, capsys.readouterr().out.strip().splitlines())
    printed = dict(zip(headings, cells, strict=True))
    assert printed["image"] == r"[red]a\x1b[2J"
    for name in ("class", "balanced_class", "set", "unfamiliar", "trained_on"):
        assert printed[name] == str(written[name])
    for name, value in written.filter(like="p_").items():
        assert printed[name] == f"{value:.3f}"
    assert main(["predict", f"--model={finished}", str(data), "--by=folder"]) == 0
    assert capsys.readouterr().out.splitlines()[1].split()[:3] == ["folder", "images", "class"]
    assert main(["predict", f"--model={finished}", str(image), "--format=isic"]) == 2
    assert "Name it with --output" in capsys.readouterr().err


def test_an_unreadable_image_does_not_lose_the_others(predict, data, tmp_path, capsys):
    good, bad = min(data.rglob("*.jpg")), tmp_path / "bad.jpg"
    bad.write_bytes(b"no picture")
    assert list(predict(bad, good, status=2).index) == [good.stem]
    assert "bad.jpg" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("flags", "name"),
    [
        ([], "final"),
        (["--method=whale"], "whale"),
        (["--shifts=none"], "unshifted_ensemble"),
        (["--method=shifting"], "shifted_ensemble"),
    ],
)
def test_predict_reproduces_each_method_from_the_files(both, data, tmp_path, flags, name):
    output, wanted = tmp_path / "out.csv", scores(both, name)
    assert main(["predict", f"--model={both}", str(data), f"--output={output}", "--format=isic", *flags]) == 0
    np.testing.assert_allclose(pd.read_csv(output, index_col="image").loc[wanted.index], wanted, atol=1e-5)


@pytest.mark.slow
def test_predict_waits_for_no_library_that_it_does_not_need(finished, data, tmp_path):
    flags = [f"--model={finished}", f"--output={tmp_path / 'out.csv'}", "--shifts=all"]
    command = [sys.executable, "-X", "importtime", "-m", "jaxlesion.main", "predict", *flags]
    done = subprocess.run([*command, min(data.rglob("*.jpg"))], capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    slow = {
        "jax",
        "pandas",
        "scipy.special",
        "scipy.sparse",
        "sklearn",
        "optax",
        "pydantic",
        "huggingface_hub",
    }
    assert imported & slow == {"jax"}
