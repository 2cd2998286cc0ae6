"""How long the command takes to answer, and to finish its first training step."""

import functools
import subprocess
import sys
import tempfile
from pathlib import Path

from jaxlesion.benchmarks.baselines import installed
from jaxlesion.benchmarks.children import COMMAND, watch
from jaxlesion.benchmarks.timing import Row, row, timed
from jaxlesion.config.loading import load_config

ROUNDS = 3
# The least that a PyTorch program does: it reads no data and no weights.
_PYTORCH_STEP = """import torch, timm
network = timm.create_model("mobilenetv2_100", num_classes=7)
network(torch.rand({batch}, 3, {size}, {size})).sum().backward()
torch.optim.AdamW(network.parameters()).step()"""


def _answer(command: list[str], status: int) -> float:
    seconds, done = timed(lambda: subprocess.run(command, capture_output=True, text=True))
    if done.returncode != status:
        raise RuntimeError(f"{command} gave status {done.returncode}: {done.stderr}")
    return seconds


def _first_step(arguments: list[str], cache: Path) -> float:
    """Each step is saved, so the first is over once its checkpoint appears. Then the run is ended."""
    with tempfile.TemporaryDirectory() as workdir:
        return watch(
            [*arguments, f"--workdir={workdir}", "--config.train.checkpoint_steps=1"],
            {"JAX_COMPILATION_CACHE_DIR": cache},
            lambda: any(Path(workdir).glob("members/*/*/checkpoints/1*")),
        ).seconds


def run(data: Path | None) -> list[Row]:
    """With `data` the run is ham_quick's, and otherwise the demo's. A cold run has compiled nothing."""

    def best(command: list[str], status: int = 0) -> float:
        return min(_answer(command, status) for _ in range(ROUNDS))

    def peer(name: str, program: str) -> tuple[str | None, float | None]:
        return (
            (None, None)
            if installed.missing(installed.PYTORCH)
            else (name, best([sys.executable, "-c", program]))
        )

    name = "ham_quick" if data else "demo"
    arguments = [
        f"--config={name}",
        "--config.localize.enabled=False",
        *[f"--config.data.dir={data}"] * bool(data),
    ]
    config, importing = load_config(name, {}), peer("importing PyTorch", "import torch")
    with tempfile.TemporaryDirectory() as cache:
        first_step = functools.partial(_first_step, arguments, Path(cache))
        cold, warm = first_step(), min(first_step() for _ in range(ROUNDS))
    step = _PYTORCH_STEP.format(batch=config.train.batch_size, size=config.data.size)
    return [
        row("startup", "--help", best([*COMMAND, "--help"]), *importing),
        row(
            "startup",
            "a config error",
            best([*COMMAND, "--config=demo", "--config.train.epochs=-1"], 2),
            *importing,
        ),
        row("startup", f"{name}'s first step", warm, *peer("a bare PyTorch step", step), cold_seconds=cold),
    ]
