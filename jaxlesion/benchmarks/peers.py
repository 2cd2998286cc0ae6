"""The same networks, with the same weights, in PyTorch and ONNX Runtime. They need the `peers` extra."""

import functools
import importlib.util
import io
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from jaxlesion.benchmarks.timing import race
from jaxlesion.models.convert import to_published
from jaxlesion.models.network import Variables
from jaxlesion.models.zoo import ARCHITECTURES, PUBLISHED
from jaxlesion.runtime.process import CORES

# Neither timm nor torchvision has DarkNet19 or NASNet-Mobile.
NETWORKS = tuple(name for name in PUBLISHED if name not in ("darknet19", "nasnet_mobile"))
INSTALL = 'Install the peers with: pip install ".[peers]"'
_BATCHES = (1, 2, 4, 8, 16, 32)

# Maps a uint8 image [H, W, 3] and offsets [S, 2] to logits [S, K].
Lattice = Callable[[np.ndarray, np.ndarray], np.ndarray]


def missing() -> list[str]:
    needed = ("torch", "torchvision", "timm", "onnx", "onnxruntime")
    return [name for name in needed if not importlib.util.find_spec(name)]


def torch_network(name: str, variables: Variables) -> Any:
    """The reference library's own network, holding `variables`."""
    import timm
    import torch
    import torchvision

    classes = len(variables["params"]["head"]["bias"])
    if name == "googlenet":
        network = torchvision.models.GoogLeNet(classes, aux_logits=False, init_weights=False, dropout=0.0)
    else:
        network = timm.create_model(PUBLISHED[name].source.removeprefix("timm/"), num_classes=classes)
    network.load_state_dict(
        {key: torch.from_numpy(value) for key, value in to_published(name, variables).items()}
    )
    return network.eval()


def normalized(name: str, pixels: np.ndarray) -> np.ndarray:
    architecture = ARCHITECTURES[name]
    return ((pixels / 255 - architecture.mean) / architecture.std).astype(np.float32)


def _lattice(name: str, forward: Callable, batch: int, *, channels_last: bool, streams: int = 1) -> Lattice:
    def logits(image: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        x = normalized(name, image)
        x, axes = (x, (0, 1)) if channels_last else (x.transpose(2, 0, 1).copy(), (1, 2))

        def one_batch(start: int) -> np.ndarray:
            return forward(np.stack([np.roll(x, offset, axes) for offset in offsets[start : start + batch]]))

        starts = range(0, len(offsets), batch)
        if streams == 1:
            return np.concatenate([one_batch(start) for start in starts])
        with ThreadPoolExecutor(streams) as pool:
            return np.concatenate(list(pool.map(one_batch, starts)))

    return logits


def _onnx_runtime(name: str, network: Any, size: int) -> list[Lattice]:
    """All cores on one batch, or a batch on each core."""
    import onnxruntime
    import torch

    file = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        example = (torch.zeros(1, 3, size, size),)
        torch.onnx.export(network, example, file, input_names=["x"], dynamic_axes={"x": [0]}, dynamo=False)
    settings = []
    for streams in {1, CORES}:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = CORES // streams
        session = onnxruntime.InferenceSession(file.getvalue(), options, ["CPUExecutionProvider"])

        def forward(x: np.ndarray, session: Any = session) -> np.ndarray:
            return session.run(None, {"x": x})[0]

        settings += [
            _lattice(name, forward, batch, channels_last=False, streams=streams) for batch in _BATCHES
        ]
    return settings


def _pytorch(name: str, network: Any, compiled: bool) -> list[Lattice]:
    """Channels last, with BatchNorm folded into the convolutions."""
    import torch
    from torch.fx.experimental.optimization import fuse

    network = fuse(network).to(memory_format=torch.channels_last)
    if compiled:
        network = torch.compile(network, dynamic=False, options={"freezing": True})

    def forward(x: np.ndarray) -> np.ndarray:
        # Each new shape would be compiled anew, so a short last batch is filled up.
        full = np.resize(x, (4, *x.shape[1:])) if compiled and len(x) < 4 else x
        with torch.no_grad():
            return network(torch.from_numpy(full).permute(0, 3, 1, 2)).numpy()[: len(x)]

    return [_lattice(name, forward, batch, channels_last=True) for batch in ((4,) if compiled else _BATCHES)]


def lattice_peers(name: str, variables: Variables, size: int, *, compile: bool) -> dict[str, Lattice]:
    """Each peer at the fastest of its settings."""
    network = torch_network(name, variables)
    peers = {"ONNX Runtime": _onnx_runtime(name, network, size), "PyTorch": _pytorch(name, network, False)}
    if compile:
        peers["torch.compile"] = _pytorch(name, network, True)
    trial = np.zeros((size, size, 3), np.uint8), np.zeros((_BATCHES[-1], 2), int)
    fastest = {}
    for peer, settings in peers.items():
        seconds, _ = race(f"tune {peer}, {name}", {s: functools.partial(s, *trial) for s in settings}, 2)
        fastest[peer] = min(settings, key=seconds.__getitem__)
    return fastest
