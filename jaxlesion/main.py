"""The command line: flags and dispatch."""

import argparse
import atexit
import gc
import importlib
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jaxlesion.errors import InputError, Stopped
from jaxlesion.model import pretrained
from jaxlesion.runtime import process, stopping

_OVERRIDE = "--config."


def _names(text: str) -> list[str]:
    return text.split(",")


def _sizes(text: str) -> list[int]:
    return list(map(int, _names(text)))


def _parser() -> argparse.ArgumentParser:
    """Each command is the function of its name in `jaxlesion.commands`, and its flags are the arguments."""
    parser = argparse.ArgumentParser(
        prog="jaxlesion", description="Dermoscopy image classification. For research, not diagnosis."
    )
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, summary: str, *, json: bool = False) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if json:
            sub.add_argument("--json", dest="as_json", action="store_true", help="print JSON")
        return sub

    run = command("run", "Train and score a config. This is the default command.")
    run.add_argument("--config", required=True, help="a file, or a packaged name such as demo")
    run.add_argument("--workdir", help="a folder or gs:// address for the results (default: runs/<config>)")
    run.add_argument("--fold", type=int, help="work on this split alone, from 0, beside jobs on the others")
    run.epilog = "Change any setting with --config.<section>.<name>=VALUE, such as --config.data.dir=DIR."

    inspect = command("inspect", "Show what a data folder holds.", json=True)
    inspect.add_argument("folder", type=Path)
    inspect.add_argument("--config", default="custom", help="read the folder as this config does")
    inspect.epilog = "Name columns as for a run, such as --config.columns.label=NAME."

    predict = command("predict", "Classify images with a fitted model.")
    segment = command("segment", "Write each image's lesion mask.")
    embed = command("embed", "Write each image's features.")
    explain = command("explain", "Write each image's heat map.")
    export = command("export", "Write a model to take elsewhere.")
    evaluate = command("evaluate", "Score finished models on a labelled folder.")
    calibrate = command("calibrate", "Fit a model's probabilities, sets and threshold to a labelled folder.")
    for sub in (predict, segment, embed, explain):
        sub.add_argument("inputs", nargs="+", type=Path, metavar="INPUT", help="files, folders or zips")
    for sub in (evaluate, calibrate):
        sub.add_argument("folder", type=Path)
        sub.add_argument("--config", help="read the folder as this config does")
        sub.epilog = "Change how it is read as for a run, such as --config.data.class_map=MAP."
    model_help = f"a run's workdir, or an export (default: {pretrained.NAME})"
    evaluate.add_argument(
        "--model",
        dest="models",
        action="append",
        help=f"{model_help}; further ones are paired with the first",
    )
    for sub in (predict, segment, embed, explain, export, calibrate):
        sub.add_argument("--model", default=pretrained.NAME, help=model_help)
    for sub in (predict, segment, embed, explain, export, evaluate, calibrate):
        sub.add_argument(
            "--backbone",
            dest="backbones",
            action="append",
            default=[],
            metavar="FILE.py:NAME",
            help="each of your own that the model was trained with",
        )
    predict.add_argument("--output", type=Path, help="the CSV file to write (default: print a table)")
    predict.add_argument(
        "--metadata",
        type=Path,
        metavar="TABLE",
        help="each image's age, sex or site; with --by, its lesion or patient",
    )
    predict.add_argument("--details", type=Path, help=argparse.SUPPRESS)
    predict.add_argument("--format", choices=("table", "isic"), default="table")
    predict.add_argument("--by", choices=("lesion", "patient", "folder"), help="write one row for each")
    embed.add_argument("--output", required=True, type=Path, help="the .npz file to write")
    for sub in (predict, export, evaluate, calibrate):
        sub.add_argument("--shifts", help="use the shift ensemble in this mode: adaptive, all or none")
        sub.add_argument(
            "--method", help="one that the run fitted; your own as FILE.py:NAME (default: its final one)"
        )
    for sub in (segment, explain, export, evaluate, calibrate):
        sub.add_argument("--output", required=True, type=Path, help="the folder to write into")
    for sub in (run, predict, segment, embed, explain, export, evaluate, calibrate):
        sub.add_argument(
            "--force", action="store_true", help="also replace files that are not as we wrote them"
        )
    export.add_argument("--format", choices=("jax", "onnx"), default="jax", help="of the program")
    segment.add_argument("--outlines", action="store_true", help="also draw each outline on its image")

    score = command("score", "Score predictions against the truth.", json=True)
    score.add_argument("truth", type=Path)
    score.add_argument("predictions", type=Path)
    score.add_argument("--groups", type=Path, help="a table that gives each image's lesion")
    score.add_argument("--against", type=Path, help="other predictions, for paired differences")
    score.add_argument(
        "--decision",
        choices=("class", "balanced_class"),
        default="class",
        help="which column of `predict` to score",
    )

    benchmark = command("benchmark", "Time jaxlesion beside other libraries.", json=True)
    benchmark.add_argument(
        "cases",
        nargs="*",
        metavar="CASE",
        help="lattice, adaptive, training, localization, selection, preparation, startup (the default); "
        "prediction, commands, subsets, recovery, size, scaling, coverage, gpu",
    )
    benchmark.add_argument("--networks", type=_names, help="for lattice and training: all, or such as a,b+c")
    benchmark.add_argument(
        "--size", dest="sizes", type=_sizes, help="pixels (default: 128,224, or each recipe's)"
    )
    benchmark.add_argument("--model", type=Path, help="a run's workdir, for real images and features")
    benchmark.add_argument("--data", type=Path, help="a data folder to prepare; the run's, if it has moved")
    benchmark.add_argument("--images", type=int, default=100, help="how many, for the cases that take many")
    benchmark.add_argument("--update", type=Path, metavar="PAGE", help="rewrite the tables in BENCHMARKS.md")
    benchmark.add_argument("--rehearse", action="store_true", help="run the gpu case on the CPU, and small")
    benchmark.add_argument(
        "--compile",
        action=argparse.BooleanOptionalAction,
        default=True,
        help="with torch.compile, which takes minutes",
    )
    benchmark.add_argument("--mealpy", type=Path, metavar="PYTHON", help="a Python that has mealpy")
    benchmark.add_argument("--peer-iterations", type=int, default=5, help="how many of mealpy's 50 to time")
    return parser


def _take_overrides(arguments: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """Takes out `--config.a=V`, `--config.a V`, and a bare `--config.a`, which means True."""
    waiting, rest, overrides = list(arguments), [], {}
    while waiting:
        argument = waiting.pop(0)
        if not argument.startswith(_OVERRIDE):
            rest.append(argument)
            continue
        key, equals, value = argument.removeprefix(_OVERRIDE).partition("=")
        if not equals:
            value = waiting.pop(0) if waiting and not waiting[0].startswith("--") else "True"
        overrides[key] = value
    return rest, overrides


def parse(arguments: Sequence[str]) -> tuple[str, dict[str, Any]]:
    """The command's name, and its flags."""
    arguments = list(arguments) or ["--help"]
    if arguments[0].startswith("-") and arguments[0] not in ("-h", "--help"):
        arguments.insert(0, "run")
    extra: dict[str, Any] = {}
    if arguments[0] in ("run", "inspect", "evaluate", "calibrate"):
        arguments, extra["overrides"] = _take_overrides(arguments)
    flags = vars(_parser().parse_args(arguments)) | extra
    return flags.pop("command"), flags


def main(arguments: Sequence[str] | None = None) -> int:
    name, flags = parse(sys.argv[1:] if arguments is None else arguments)
    process.keep_freed_memory()
    # Importing and tracing make millions of objects that live on, and looking for garbage among them is slow.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    try:
        with stopping.handled():
            status = getattr(importlib.import_module(f"jaxlesion.commands.{name}"), name)(**flags)
            sys.stdout.flush()  # Or a failure to write the results would show only as Python ends.
            return status
    except (InputError, OSError) as error:
        print(f"jaxlesion: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt as stop:
        print(f"jaxlesion: stopped.{' The same command resumes.' * (name == 'run')}", file=sys.stderr)
        return 128 + stop.number if isinstance(stop, Stopped) else 130


if __name__ == "__main__":
    sys.exit(main())
