"""A network on shifted views in OpenVINO, ONNX Runtime and PyTorch, each at the fastest of its settings."""

import dataclasses
import functools
import io
import itertools
import threading
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from torch.fx.experimental.optimization import fuse

from jaxlesion.backbones.backbone import Variables
from jaxlesion.benchmarks.baselines import installed, torch_networks
from jaxlesion.benchmarks.timing import race
from jaxlesion.kernels.fusion import on_cpu
from jaxlesion.runtime.process import CORES

# The last is also the number of views that the settings are tried on.
_CPU_BATCHES, _GPU_BATCHES = (1, 4, 16), (64, 128, 256)
# Batch sizes and streams. With several streams, each core takes whole batches.
_CPU_SETTINGS = {*itertools.product(_CPU_BATCHES, [1]), *itertools.product(_CPU_BATCHES[:-1], [CORES])}


@dataclasses.dataclass(frozen=True)
class Engine:
    """One library at one setting. `forward` maps a whole `batch` of normalised images to logits."""

    network: str
    forward: Callable[[Any], Any]
    batch: int
    streams: int
    dtype: Any = torch.float32
    channels_last: bool = False

    def lattice(self, image: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """`[S, K]` for uint8 `[H, W, 3]`. Each roll is a window of the image tiled twice: one copy."""
        (height, width, _), x = image.shape, self._normalised(image)
        tiled = (
            x.permute(1, 2, 0).repeat(2, 2, 1).permute(2, 0, 1) if self.channels_last else x.repeat(1, 2, 2)
        )
        corners = (-offsets % (height, width)).tolist()
        return self._logits(lambda at: tiled[:, at[0] : at[0] + height, at[1] : at[1] + width], corners)

    def views(self, images: Sequence[np.ndarray], offsets: np.ndarray) -> np.ndarray:
        """`[N, S, K]`. The offsets may have a third column, their symmetry."""
        normalised = functools.lru_cache(2 * self.streams)(
            lambda row: self._normalised(images[row]).contiguous()
        )

        def view(wanted: tuple) -> Any:
            row, (dy, dx, *symmetry) = wanted
            x = normalised(row).flip(2) if sum(symmetry) & 4 else normalised(row)
            return (x.rot90(turns, (1, 2)) if (turns := sum(symmetry) % 4) else x).roll((dy, dx), (1, 2))

        wanted = list(itertools.product(range(len(images)), offsets.tolist()))
        return self._logits(view, wanted).reshape(len(images), len(offsets), -1)

    @functools.cached_property
    def _normalised(self) -> Callable[[np.ndarray], Any]:
        device = "cpu" if on_cpu() else "cuda"
        normalize = torch_networks.normalizer(self.network, device)
        return lambda image: normalize(torch.tensor(image, device=device).permute(2, 0, 1)).to(self.dtype)

    def _logits(self, view: Callable[[Any], Any], wanted: list) -> np.ndarray:
        def one_batch(start: int) -> Any:
            views = list(map(view, wanted[start : start + self.batch]))
            views += views[-1:] * (self.batch - len(views))
            if self.channels_last:
                return self.forward(torch.stack([x.permute(1, 2, 0) for x in views]).permute(0, 3, 1, 2))
            return self.forward(torch.stack(views))

        starts = range(0, len(wanted), self.batch)
        if self.streams == 1:
            torch.set_num_threads(CORES if self.channels_last else 1)
            logits = list(map(one_batch, starts))
        else:
            with ThreadPoolExecutor(self.streams, initializer=torch.set_num_threads, initargs=(1,)) as pool:
                logits = list(pool.map(one_batch, starts))
        return torch.cat(logits)[: len(wanted)].float().cpu().numpy()


def _as_onnx(network: Any, size: int) -> bytes:
    file, example = io.BytesIO(), (torch.zeros(1, 3, size, size),)
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(network, example, file, input_names=["x"], dynamic_axes={"x": [0]}, dynamo=False)
    return file.getvalue()


def _onnx_runtime(name: str, onnx: bytes, batch: int, streams: int) -> Engine:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = CORES // streams
    session = onnxruntime.InferenceSession(onnx, options, ["CPUExecutionProvider"])
    return Engine(name, lambda x: torch.from_numpy(session.run(None, {"x": x.numpy()})[0]), batch, streams)


def _openvino(name: str, onnx: bytes, batch: int, streams: int, size: int, *, exact: bool) -> Engine:
    """Unless it must be `exact`, it takes the precision that it likes: bfloat16, where the CPU has that."""
    import openvino

    core, own = openvino.Core(), threading.local()
    (model := core.read_model(onnx)).reshape([batch, 3, size, size])
    options = {"NUM_STREAMS": streams} | ({"INFERENCE_PRECISION_HINT": "f32"} if exact else {})
    compiled = core.compile_model(model, "CPU", options)

    def forward(x: Any) -> Any:
        if not hasattr(own, "request"):
            own.request = compiled.create_infer_request()
        return torch.from_numpy(own.request.infer(x.numpy(), share_inputs=True)[0])

    return Engine(name, forward, batch, streams)


def _pytorch(name: str, network: Any, dtype: Any, compiled: bool) -> list[Engine]:
    """Channels last, with BatchNorm folded into the convolutions."""
    torch.backends.cudnn.benchmark = True
    network = fuse(network).to("cpu" if on_cpu() else "cuda", dtype, memory_format=torch.channels_last)
    settings = _CPU_SETTINGS if on_cpu() else {(batch, 1) for batch in _GPU_BATCHES}
    if compiled:
        options = {"freezing": True, "triton.cudagraphs": not on_cpu()}
        network = torch.compile(network, dynamic=False, options=options)
        settings = {((_CPU_BATCHES if on_cpu() else _GPU_BATCHES)[1], 1)}

    def forward(x: Any) -> Any:
        with torch.no_grad():
            return network(x).clone()  # The next replay of a CUDA graph overwrites its output.

    return [Engine(name, forward, *setting, dtype, channels_last=True) for setting in settings]


def fastest(
    name: str, variables: Variables, size: int, *, compile: bool = False, precision: str | None = "float32"
) -> dict[str, Engine]:
    """By library. With no `precision`, those that are made for serving, each at the one that it likes."""
    network, peers = torch_networks.network(name, variables, size), {}
    if on_cpu() and precision != "bfloat16":
        onnx = _as_onnx(network, size)
        peers["ONNX Runtime"] = [_onnx_runtime(name, onnx, *own) for own in _CPU_SETTINGS]
        if not installed.missing(installed.OPENVINO):
            peers["OpenVINO"] = [
                _openvino(name, onnx, *own, size, exact=bool(precision)) for own in _CPU_SETTINGS
            ]
    for peer in ["PyTorch", "torch.compile"][: 1 + compile] if precision else ():
        peers[peer] = _pytorch(name, network, getattr(torch, precision or ""), compiled=peer != "PyTorch")
    shifts = (_CPU_BATCHES if on_cpu() else _GPU_BATCHES)[-1]
    trial, chosen = (np.zeros((size, size, 3), np.uint8), np.zeros((4 * shifts, 2), int)), {}
    for peer, engines in peers.items():
        trials = {engine: functools.partial(engine.lattice, *trial) for engine in engines}
        for engine in engines:
            engine.lattice(trial[0], trial[1][:1])  # Each library tunes or allocates in its first call.
        seconds, _ = race(f"tune {peer}, {name}", trials, 3, budget=5)
        chosen[peer] = min(engines, key=seconds.__getitem__)
    return chosen
