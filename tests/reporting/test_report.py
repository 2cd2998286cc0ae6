"""A clinic's folder with awkward names, from `custom.py` to the page in a browser."""

import json
import os
import shutil
from xml.etree import ElementTree

import pandas as pd
import pytest
from selenium import webdriver
from tensorboardX.proto.event_pb2 import Event

from jaxlesion.main import main

NAMES = {
    "mel": "Melanoma",
    "nv": "<img src=x onerror=\"document.title='run'\">",
    "bkl": "=1+1",
    "bcc": "_$a^$ 痣",
}


@pytest.fixture(scope="module")
def clinic(arguments, data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("clinic")
    shutil.copytree(data, folder / "data", ignore=shutil.ignore_patterns("*.csv"))
    table = pd.read_csv(data / "metadata.csv")
    # Three classes as one, and one as two, so that there are mistakes to show.
    table["dx"] = table["dx"].map(NAMES).fillna(table["sex"])
    table.drop(columns="dx_type").to_csv(folder / "data/labels.csv", sep=";", index=False)
    settings = [
        *(f"data.dir={folder / 'data'}", "members=tiny,tiny", "train.weights=random", "train.epochs=2"),
        *("train.learning_rate=5e-3", "train.frozen_stages=0", "shifting.rho=10", "report.enabled"),
        *("localize.enabled", "localize.network=tiny", "localize.stages=2", "localize.context=False"),
        *("localize.steps=100", "evaluate.resamples=50", "split.pooled_below=0", "augment.crop=0"),
    ]
    flags = [*arguments, "--config=custom", *(f"--config.{setting}" for setting in settings)]
    assert main([*flags, f"--workdir={folder / 'data/run'}"]) == 0
    page = (folder / "data/run/report.html").read_bytes()
    # The workdir lies in the data folder, and none of its tables may be taken for labels.
    assert main([*flags, f"--workdir={folder / 'data/run'}"]) == 0
    assert (folder / "data/run/report.html").read_bytes() == page
    return folder / "data/run"


@pytest.mark.slow
def test_tables_and_figures_are_saved_and_names_stay_text(clinic):
    split = json.loads((clinic / "metrics.json").read_text())["splits"][0]
    methods = pd.read_csv(clinic / "report/methods.csv", index_col="Method")
    assert methods.loc["final", "Balanced accuracy"] == pytest.approx(
        split["methods"]["final"]["balanced_accuracy"]
    )
    subgroups = pd.read_csv(clinic / "report/subgroups.csv").groupby("By")["Images"].sum()
    assert subgroups.to_dict() == dict.fromkeys(["age", "sex", "site"], split["images"]["test"])
    assert "'=1+1" in set(pd.read_csv(clinic / "report/classes.csv")["Class"])
    assert "no threshold for Melanoma" in (clinic / "report.html").read_text()
    assert set(methods["Decision"]) == {"balanced_class"}
    assert pd.read_csv(clinic / "report/decisions.csv")["Macro AUC"].nunique() == 1
    drawn = {
        path.stem: "".join(ElementTree.parse(path).getroot().itertext())
        for path in clinic.glob("report/*.svg")
    }
    assert {"roc", "reliability", "training", "lattice", "localization", "mistakes"} < set(drawn)
    assert NAMES["bcc"] in drawn["roc"]


@pytest.mark.slow
def test_training_curves_go_to_tensorboard(clinic):
    (file,) = (clinic / "tensorboard/fold0/tiny").iterdir()
    content, losses = file.read_bytes(), []
    while content:  # A record is its length, a checksum, an event and a checksum.
        length = int.from_bytes(content[:8], "little")
        event, content = Event.FromString(content[12 : 12 + length]), content[16 + length :]
        losses += [value.simple_value for value in event.summary.value if value.tag == "train/loss"]
    assert losses == pytest.approx(
        json.loads((clinic / "members/fold0/tiny/history.json").read_text())["loss"]
    )


@pytest.mark.skipif(not shutil.which("chromedriver"), reason="needs Chromium and chromedriver on PATH")
def test_the_page_in_a_browser(clinic, tmp_path):
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium") or ""
    quiet = ("background-networking", "component-update", "sync", "quic", "gpu")
    root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    for flag in ("--headless", "--no-first-run", *(f"--disable-{name}" for name in quiet), *root):
        options.add_argument(flag)
    options.add_argument(f"--user-data-dir={tmp_path / 'profile'}")
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as browser:
        browser.get(shutil.copyfile(clinic / "report.html", tmp_path / "alone.html").as_uri())
        text = browser.execute_script("return document.body.innerText")
        assert NAMES["nv"] in text
        assert (
            text.index("not a diagnostic device")
            < text.index("measured leak is 0.0%")
            < text.index("Balanced")
        )
        loaded = browser.execute_script("return [...document.images].map(image => image.naturalWidth > 0)")
        assert loaded == [True] * len(list(clinic.glob("report/*.svg")))
        for width in (1280, 360):
            metrics = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
            browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
            assert browser.execute_script("return document.documentElement.scrollWidth") <= width
