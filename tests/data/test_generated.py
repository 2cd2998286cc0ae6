import numpy as np
import pytest
from PIL import Image
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from jaxlesion.data import generated
from jaxlesion.data.generated import draw_dataset
from jaxlesion.data.images import decode
from jaxlesion.data.splits import make_splits
from jaxlesion.data.survey import read_catalog
from jaxlesion.errors import InputError


def test_drawn_lesions_can_be_read_split_and_learnt(tmp_path):
    catalog = read_catalog(draw_dataset(tmp_path, lesions=200, size=32, seed=0))
    assert (catalog.name, catalog.notes) == ("generated", ())
    assert "CC BY" not in catalog.licence
    lesions = catalog.rows.groupby("label")["lesion"].nunique().to_dict()
    assert lesions == {"NV": 72, "MEL": 32, "BKL": 28, "BCC": 22, "AKIEC": 18, "VASC": 14, "DF": 14}
    assert set(catalog.rows["lesion"].value_counts()) == {1, 2, 3}

    def colour_under_mask(file):
        with Image.open(tmp_path / "masks" / f"{file.id}_segmentation.png") as mask:
            pixels = decode(file, 32)[np.asarray(mask)]
        return [*pixels.mean(axis=0), *pixels.std(axis=0)]

    features = np.array([colour_under_mask(file) for file in catalog.files])
    train = make_splits(catalog, seed=0, shares=(0.6, 0.1, 0.1, 0.2), by="lesion")["part"] == "train"
    model = LinearDiscriminantAnalysis().fit(features[train], catalog.labels[train])
    assert model.score(features[~train], catalog.labels[~train]) > 0.85


def test_the_settings_fix_the_folder(tmp_path):
    def fingerprint(name, seed):
        return read_catalog(draw_dataset(tmp_path / name, lesions=8, size=16, seed=seed)).fingerprint

    assert fingerprint("a", 0) == fingerprint("a", 0) == fingerprint("b", 0) != fingerprint("a", 1)


def test_a_failure_leaves_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(generated, "_draw", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        draw_dataset(tmp_path / "a", lesions=8, size=16, seed=0)
    assert [path.name for path in tmp_path.iterdir() if path.suffix != ".lock"] == []


def test_other_files_are_not_overwritten(lay_out):
    with pytest.raises(InputError, match="holds other files"):
        draw_dataset(lay_out({"mine.txt": ""}), lesions=8, size=16, seed=0)
