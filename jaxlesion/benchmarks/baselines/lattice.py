"""The lattice in ONNX Runtime and PyTorch, each at the fastest of its settings."""

import functools
import io
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from torch.fx.experimental.optimization import fuse

from jaxlesion.backbones.backbone import Variables
from jaxlesion.benchmarks.baselines import torch_networks
from jaxlesion.benchmarks.timing import race
from jaxlesion.runtime.process import CORES
from jaxlesion.shifting.views import on_cpu

# Batch sizes. The last is also the number of shifts that the settings are tried on.
_CPU_BATCHES, _GPU_BATCHES = (1, 4, 16), (64, 128, 256)

# Maps a uint8 image [H, W, 3] and offsets [S, 2] to logits [S, K].
Lattice = Callable[[np.ndarray, np.ndarray], np.ndarray]


def _lattice(
    name: str, forward: Callable, batch: int, streams: int, dtype: Any, channels_last: bool
) -> Lattice:
    """With several streams, each core takes whole batches."""
    device = "cpu" if on_cpu() else "cuda"
    normalize = torch_networks.normalizer(name, device)

    def logits(image: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        height, width, _ = image.shape
        x = normalize(torch.tensor(image, device=device).permute(2, 0, 1)).to(dtype)
        # Each roll is a window of the image tiled twice, so a batch is one copy.
        tiled = x.permute(1, 2, 0).repeat(2, 2, 1) if channels_last else x.repeat(1, 2, 2).permute(1, 2, 0)
        corners = (-offsets % (height, width)).tolist()

        def one_batch(start: int) -> Any:
            views = [
                tiled[top : top + height, left : left + width] for top, left in corners[start : start + batch]
            ]
            if channels_last:
                return forward(torch.stack(views).permute(0, 3, 1, 2))
            return forward(torch.stack([view.permute(2, 0, 1) for view in views]))

        starts = range(0, len(offsets), batch)
        if streams == 1:
            torch.set_num_threads(CORES if channels_last else 1)
            return torch.cat([one_batch(start) for start in starts]).float().cpu().numpy()
        with ThreadPoolExecutor(streams, initializer=torch.set_num_threads, initargs=(1,)) as pool:
            return torch.cat(list(pool.map(one_batch, starts))).float().numpy()

    return logits


def _onnx_runtime(name: str, network: Any, size: int) -> list[Lattice]:
    import onnxruntime

    file = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        example = (torch.zeros(1, 3, size, size),)
        torch.onnx.export(network, example, file, input_names=["x"], dynamic_axes={"x": [0]}, dynamo=False)
    settings = []
    for streams in {1, CORES}:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = CORES // streams
        session = onnxruntime.InferenceSession(file.getvalue(), options, ["CPUExecutionProvider"])

        def forward(x: Any, session: Any = session) -> Any:
            return torch.from_numpy(session.run(None, {"x": x.numpy()})[0])

        batches = _CPU_BATCHES if streams == 1 else _CPU_BATCHES[:-1]
        settings += [_lattice(name, forward, b, streams, torch.float32, channels_last=False) for b in batches]
    return settings


def _pytorch(name: str, network: Any, dtype: Any, compiled: bool) -> list[Lattice]:
    """Channels last, with BatchNorm folded into the convolutions."""
    torch.backends.cudnn.benchmark = True
    network = fuse(network).to("cpu" if on_cpu() else "cuda", dtype, memory_format=torch.channels_last)
    batches = _CPU_BATCHES if on_cpu() else _GPU_BATCHES
    if compiled:
        options = {"freezing": True, "triton.cudagraphs": not on_cpu()}
        network = torch.compile(network, dynamic=False, options=options)

    def forward(x: Any) -> Any:
        # Each new shape would be compiled anew, so a short last batch is filled up.
        full = x[torch.arange(batches[1]) % len(x)] if compiled and len(x) < batches[1] else x
        with torch.no_grad():
            # The next replay of a CUDA graph overwrites its output.
            return network(full.contiguous(memory_format=torch.channels_last))[: len(x)].clone()

    choices = [(batch, 1) for batch in (batches[1:2] if compiled else batches)]
    if on_cpu() and not compiled:
        choices += [(batch, CORES) for batch in batches[:-1]]
    return [_lattice(name, forward, *choice, dtype, channels_last=True) for choice in choices]


def fastest(
    name: str, variables: Variables, size: int, *, compile: bool, precision: str = "float32"
) -> dict[str, Lattice]:
    network, dtype = torch_networks.network(name, variables, size), getattr(torch, precision)
    peers = (
        {"ONNX Runtime": _onnx_runtime(name, network, size)} if on_cpu() and precision == "float32" else {}
    )
    peers["PyTorch"] = _pytorch(name, network, dtype, compiled=False)
    if compile:
        peers["torch.compile"] = _pytorch(name, network, dtype, compiled=True)
    shifts = (_CPU_BATCHES if on_cpu() else _GPU_BATCHES)[-1]
    trial = np.zeros((size, size, 3), np.uint8), np.zeros((shifts, 2), int)
    chosen = {}
    for peer, settings in peers.items():
        trials = {setting: functools.partial(setting, *trial) for setting in settings}
        # cuDNN tunes itself for each shape. On the CPU one call warms all the settings.
        for warm_up in list(trials.values())[: 1 if on_cpu() else None]:
            warm_up()
        seconds, _ = race(f"tune {peer}, {name}", trials, 3, budget=5)
        chosen[peer] = min(settings, key=seconds.__getitem__)
    return chosen
