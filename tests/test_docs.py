"""The manual's examples, run as they are printed."""

import functools
import json
import re
import shlex
import shutil
from pathlib import Path

import pytest

import jaxlesion
from jaxlesion import main
from jaxlesion.config.loading import load_config
from jaxlesion.data.survey import read_catalog
from tests.runs import ROOT

PAGES = [ROOT / name for name in ("README.md", "BENCHMARKS.md", "pretrained/ham10000/README.md")]
PAGES += sorted(ROOT.glob("docs/*.md"))


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def test_the_config_file_and_the_table(data, tmp_path):
    (tmp_path / "mine.py").write_text(*blocks(ROOT / "docs/configs.md", "python"))
    assert jaxlesion.load_config(str(tmp_path / "mine.py")).train.epochs["resnet50"] == 6
    (tmp_path / "labels.csv").write_text(*blocks(ROOT / "docs/own-data.md", "csv"))
    for number, image in zip("123", sorted(data.rglob("*.jpg")), strict=False):
        shutil.copy(image, tmp_path / f"00{number}.jpg")
    assert list(read_catalog(tmp_path).rows["label"]) == ["melanoma", "melanoma", "nevus"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_parse_and_links_lead_somewhere(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "configs", "configs")
    for program in blocks(page, "python"):
        if named := re.match(r"# (\w+\.py)\n", program):
            Path(named[1]).write_text(program)
    text = "".join(blocks(page, "sh")).replace("\\\n", " ")
    for line in re.findall(r"(?:^jaxlesion|-m jaxlesion\.main) (.*)", text, re.MULTILINE):
        _, flags = main.parse(shlex.split(line, comments=True))
        if "config" in flags:
            jaxlesion.load_config(flags["config"], flags["overrides"])
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w-]", "", heading.replace(" ", "-")) for heading in headings]


@pytest.mark.slow
def test_the_manuals_python_examples(both, data, arguments, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(both, "runs/demo")
    for name, image in zip("ab", sorted(data.rglob("*.jpg")), strict=False):
        shutil.copy(image, f"{name}.jpg")
    # The page's run is the demo's, made short.
    _, short = main.parse(arguments)
    monkeypatch.setattr(
        jaxlesion, "load_config", functools.partial(load_config, overrides=short["overrides"]), raising=False
    )
    names, page = {}, ROOT / "docs/python.md"
    for program in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL):
        exec(program, names)
    assert list(names["table"]["class"]) == list(names["result"].labels)


@pytest.mark.slow
@pytest.mark.parametrize("example", range(3), ids=["backbone", "loss", "method"])
def test_the_examples_of_extending(example, data, arguments, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = ROOT / "docs/extending.md"
    program = blocks(page, "python")[example]
    Path(program.split()[1]).write_text(program)
    Path("photos").mkdir()
    for image in sorted(data.rglob("*.jpg"))[:3]:
        shutil.copy(image, "photos")
    for line in blocks(page, "sh")[example].splitlines():
        name, *flags = shlex.split(line)[1:]
        assert main.main([name, *flags, *arguments[1:] * name.startswith("--config")]) == 0
    (model,) = Path("runs").glob("*/metrics.json")
    assert json.loads(model.read_text())["balanced_accuracy"] > 2 / 7
