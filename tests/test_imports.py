"""Imports point only down the list of docs/architecture.md."""

import ast

from tests.runs import ROOT

# Packages on one line may not import each other.
LAYERS = (
    "main",
    "commands",
    "benchmarks",
    "experiment",
    "reporting",
    "model",
    "methods",
    "posterior",
    "shifting",
    "localization selection",
    "training",
    "evaluation",
    "backbones",
    "data",
    "kernels",
    "config",
    "runtime",
    "errors",
)
DEPTHS = {package: depth for depth, line in enumerate(LAYERS) for package in line.split()}


def imported(path):
    """The packages of ours that a file imports, inside functions and for annotations too."""
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                names = [*(getattr(node, "module", None) or "").split("."), *alias.name.split("."), ""]
                top, package, *_ = names if names[0] else names[1:]
                if top == "jaxlesion" and package in DEPTHS:
                    yield package


def test_imports_point_down():
    upward = []
    for path in (ROOT / "jaxlesion").rglob("*.py"):
        if (own := path.relative_to(ROOT).parts[1].removesuffix(".py")) != "__init__":
            upward += [
                f"{path.relative_to(ROOT)} imports {package}"
                for package in set(imported(path))
                if package != own and DEPTHS[package] <= DEPTHS[own]
            ]
    assert not upward, "\n".join(upward)
