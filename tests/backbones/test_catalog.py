import json
import subprocess
import sys

import huggingface_hub
import pytest

from jaxlesion.backbones import catalog, variants, weights
from jaxlesion.errors import InputError
from jaxlesion.model import file
from jaxlesion.runtime.plugins import short_name

NAME = "timm/resnet34.next_years_in1k"


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """The files that the hub would give, by name."""
    files = {}
    monkeypatch.setenv("JAXLESION_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda _, name: files[name])
    return files


def write_config(path):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps({"pretrained_cfg": {"mean": [0.1, 0.2, 0.3], "std": [1, 2, 3]}}))
    return path


def test_the_repositorys_config_gives_the_preprocessing_and_a_description_keeps_it(hub, tmp_path):
    hub["config.json"] = write_config(tmp_path / "config.json")
    backbone = catalog.find(NAME).sized(96)
    assert (backbone.mean, backbone.std) == ((0.1, 0.2, 0.3), (1, 2, 3))
    hub.clear()
    restored = file._restored(json.loads(json.dumps(file._described(NAME, backbone))))
    assert (restored, repr(restored)) == (backbone, repr(backbone))


def test_without_the_network(hub, tmp_path, capsys):
    assert catalog.find("timm/tf_efficientnet_b3.ap_in1k").std == variants.CENTRED[1]
    assert catalog.find(NAME).std == variants.IMAGENET[1]
    placed = tmp_path / "weights" / "resnet34-next_years_in1k.json"
    assert str(placed) in "".join(capsys.readouterr()).replace("\n", "")
    write_config(placed)
    assert catalog.find(NAME).std == (1, 2, 3)
    placed.write_text("{")
    with pytest.raises(InputError, match="has no mean and std"):
        catalog.find(NAME)


@pytest.mark.parametrize("name", catalog.NAMES)
def test_our_names_are_restored_from_a_description_or_alone(name):
    backbone = catalog.find(name)
    assert backbone.name == short_name(name) == name
    assert file._restored(file._described(name, backbone)) == file._restored({"network": name}) == backbone


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("timm/swin_tiny_patch4_window7_224.ms_in1k", "ViT .*EfficientNet .*ConvNeXt .*ResNet .*MobileNetV2"),
        ("timm/resnet34", r"timm/resnet34\.TAG"),
        ("resnet34.a1_in1k", r"timm/resnet34\.TAG"),
        (["resnet18"], "There is no network"),
    ],
)
def test_an_unsupported_name(name, message):
    with pytest.raises(InputError, match=message):
        catalog.find(name)


def test_tiny_does_not_silently_start_from_random_weights():
    with pytest.raises(InputError, match="no published weights"):
        weights.starting(catalog.find("tiny"), "imagenet")


def test_checking_a_name_imports_no_jax():
    program = f"import sys, {catalog.__name__} as c; c.check({NAME!r}); sys.exit('jax' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
