import re

import pytest

from jaxlesion import InputError, load_config
from jaxlesion.config.checks import checked
from jaxlesion.config.schema import SETTINGS
from jaxlesion.experiment.planning import check
from jaxlesion.experiment.training import stem_weights
from tests.runs import ROOT


@pytest.mark.parametrize("path", sorted(ROOT.glob("configs/*.py")), ids=lambda path: path.stem)
def test_each_config_loads_by_path_and_by_name(path):
    assert load_config(str(path)) == load_config(path.stem)


@pytest.mark.parametrize(
    ("key", "text", "value"),
    [
        ("members", "resnet18", ("resnet18",)),
        ("members", "resnet18, tiny", ("resnet18", "tiny")),
        ("members", "('resnet18','tiny')", ("resnet18", "tiny")),
        ("split.shares", "[0.7,0.1,0,0.2]", (0.7, 0.1, 0, 0.2)),
        ("data.skip_missing", "true", True),
        ("data.dir", "2018", "2018"),
        ("data.dir", "{year}", "{year}"),
        ("train.learning_rate", "1e-3", 0.001),
    ],
)
def test_overrides_as_people_type_them(key, text, value):
    assert load_config("demo", {key: text})[key] == value


@pytest.mark.parametrize(
    ("overrides", "epochs"),
    [
        ({"train.epochs": "1"}, [1, 1]),
        ({"members": "tiny,tiny,tiny", "train.epochs.tiny": "2", "train.epochs.tiny_2": "5"}, [2, 5, 2]),
        ({"train.epochs": "3", "train.epochs.resnet18": "2"}, [3, 2]),
        ({"train.epochs": "{'mobilenet_v2': 4, 'resnet18': 5}"}, [4, 5]),
    ],
)
def test_settings_for_each_network(overrides, epochs):
    config = checked(load_config("ham_quick", {"members": "mobilenet_v2,resnet18"} | overrides))
    assert [recipe.epochs for recipe in config.recipes.values()] == epochs


@pytest.mark.parametrize(
    ("key", "text", "message"),
    [
        ("train.learning_rate", "nan", "a finite number"),
        ("train.dropout", "1", "less than 1"),
        ("train.epochs", "2.5", "integer"),
        ("train.epochs", "{'resnet18': 1}", "no value for tiny"),
        ("members", "vgg", "one of mobilenet_v2"),
        ("members", "", "at least 1"),
        ("shifting.rho", "1", "give 0 shifts"),
        ("shifting.rho", "80", "wraps round"),
        ("data.skip_missing", "maybe", "boolean"),
    ],
)
def test_impossible_values(key, text, message):
    with pytest.raises(InputError, match=re.escape(message)):
        check(checked(load_config("demo", {key: text})), "workdir")


@pytest.mark.parametrize(
    ("config", "overrides", "wanted"),
    [
        ("ham_whale", {"train.weights": "random"}, "random"),
        ("ham_whale", {"train.weights.darknet19": "mine.weights"}, "mine.weights"),
        ("ham_quick", {"members": "resnet18", "train.weights": "resnet.pth"}, "imagenet"),
        ("demo", {"members": "resnet18", "train.weights": "imagenet"}, "random"),
    ],
)
def test_what_the_localizer_starts_from(config, overrides, wanted):
    assert stem_weights(checked(load_config(config, overrides))) == wanted


def test_a_typo_in_a_config_file_is_not_ignored(tmp_path):
    path = tmp_path / "mine.py"
    path.write_text(
        "import jaxlesion\ndef get_config():\n c = jaxlesion.defaults()\n c.data.sise = 3\n return c\n"
    )
    with pytest.raises(InputError, match=re.escape("Did you mean config.data.size?")):
        load_config(str(path))


def test_the_manual_gives_every_setting_with_its_default():
    rows = dict(
        re.findall(r"^\| `([\w.]+)` \| `(.*?)` \|", (ROOT / "docs/configs.md").read_text(), re.MULTILINE)
    )
    assert rows == {key: repr(setting.default) for key, setting in SETTINGS.items()}


@pytest.mark.parametrize(
    ("old", "new", "text"),
    [
        ("shifting.turns", "shifting.flips_and_rotations", "True"),
        ("confidence.unfamiliar", "confidence.ood_rate", "0.05"),
        ("evaluate.lean", "evaluate.logit_adjustment", "0.25"),
        ("evaluate.details", "evaluate.metadata", "0.25"),
    ],
)
def test_a_renamed_setting_is_refused_with_its_new_name(tmp_path, old, new, text):
    assert str(load_config("demo", {new: text})[new]) == text
    (path := tmp_path / "mine.py").write_text(
        f"import jaxlesion\ndef get_config():\n c = jaxlesion.defaults()\n c.{old} = {text}\n return c\n"
    )
    for given in (("demo", {old: text}), (path,)):
        with pytest.raises(InputError, match=f"config.{old} is now called config.{new}"):
            load_config(*given)
