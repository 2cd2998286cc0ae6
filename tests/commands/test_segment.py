import numpy as np
import pandas as pd
import pytest
from PIL import Image

from jaxlesion.main import main
from jaxlesion.model.file import load


def test_segment_writes_the_masks_that_the_run_measured(both, data, tmp_path):
    assert main(["segment", f"--model={both}", str(data), f"--output={tmp_path}"]) == 0
    for image, dice in pd.read_csv(both / "localization.csv", index_col="image")["dice"].items():
        ours, truth = (
            np.array(Image.open(f / f"{image}_segmentation.png")) > 0 for f in (tmp_path, data / "masks")
        )
        assert 2 * (ours & truth).sum() / (ours.sum() + truth.sum()) == pytest.approx(dice)


def test_segment_on_rotated_blank_and_unreadable_images(both, data, tmp_path, capsys):
    photos, output = tmp_path / "photos", tmp_path / "out"
    photos.mkdir()
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.open(min(data.rglob("*.jpg"))).resize((90, 60)).save(photos / "rotated.jpg", exif=exif)
    Image.new("RGB", (5, 7), "white").save(photos / "blank.png")
    (photos / "bad.jpg").write_bytes(b"no picture")
    for _ in range(2):  # Its own files may be replaced.
        assert main(["segment", f"--model={both}", str(photos), f"--output={output}", "--outlines"]) == 2
        said = capsys.readouterr().err
        assert "bad.jpg" in said
        assert "whole image: blank" in said
    mask = np.array(Image.open(output / "rotated_segmentation.png"))
    assert mask.shape == (90, 60)
    assert np.unique(mask).tolist() == [0, 255]
    np.testing.assert_array_equal(load(both).segment(photos / "rotated.jpg")[0], mask > 0)
    outline = (np.array(Image.open(output / "rotated_segmentation_outline.png")) == (0, 255, 0)).all(-1)
    assert 0 < outline.sum() < (mask > 0).sum() / 2
    assert np.array(Image.open(output / "blank_segmentation.png")).all()
    with (output / "rotated_segmentation.png").open("ab") as corrected:
        corrected.write(b"\0")
    flags = ["segment", f"--model={both}", str(photos / "rotated.jpg"), f"--output={output}"]
    assert [main(flags), main([*flags, "--force"])] == [2, 0]


def test_segment_never_overwrites_true_masks(both, data, capsys):
    assert main(["segment", f"--model={both}", str(data), f"--output={data / 'masks'}"]) == 2
    assert "would overwrite" in capsys.readouterr().err
