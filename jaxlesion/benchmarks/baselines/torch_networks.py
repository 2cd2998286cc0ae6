"""Our networks in PyTorch, with the same weights: timm's or torchvision's own wherever they have one."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
import timm
import torch
import torchvision
from torch import nn

from jaxlesion.backbones import darknet, nasnet, variants
from jaxlesion.backbones.backbone import Backbone, Variables
from jaxlesion.backbones.catalog import find, is_known
from jaxlesion.backbones.importers.published import to_published
from jaxlesion.benchmarks.inputs import unseen


def _convolution(kernel: np.ndarray, bias: np.ndarray | None = None, groups: int = 1, **window: Any) -> Any:
    *size, channels, features = kernel.shape
    layer = nn.Conv2d(
        channels * groups, features, tuple(size), groups=groups, bias=bias is not None, **window
    )
    layer.weight.data = torch.tensor(np.transpose(kernel, (3, 2, 0, 1)).copy())
    if bias is not None:
        layer.bias.data = torch.tensor(bias)
    return layer


class _Weights:
    """Makes layers from one of our modules' variables."""

    def __init__(self, variables: Variables, epsilon: float) -> None:
        self._variables, self._epsilon, self.params = variables, epsilon, variables["params"]

    def __getitem__(self, name: str) -> _Weights:
        return _Weights({kind: tree.get(name, {}) for kind, tree in self._variables.items()}, self._epsilon)

    def norm(self) -> Any:
        layer, statistics = (
            nn.BatchNorm2d(len(self.params["scale"]), self._epsilon),
            self._variables["batch_stats"],
        )
        layer.weight.data, layer.bias.data = (torch.tensor(self.params[key]) for key in ("scale", "bias"))
        layer.running_mean, layer.running_var = (
            torch.tensor(statistics[key]) for key in ("mean", "variance")
        )
        return layer

    def unit(self, **window: Any) -> list[Any]:
        return [_convolution(self.params["conv"]["kernel"], **window), self.norm()]

    def head(self) -> list[Any]:
        kernel, bias = (self.params["head"][key] for key in ("kernel", "bias"))
        return [nn.AdaptiveAvgPool2d(1), _convolution(kernel[None, None], bias), nn.Flatten()]


def _darknet19(variables: Variables) -> Any:
    weights, layers = _Weights(variables, darknet.Unit19.keywords["epsilon"]), []
    for stage, units in enumerate(darknet.CONVOLUTIONS19):
        for number, (_, size) in units.items():
            layers += [nn.MaxPool2d(2, ceil_mode=True)] * (number in darknet.POOLED_BEFORE19)
            layers += [
                *weights[f"stage{stage}"][f"unit{number}"].unit(padding=size // 2),
                nn.LeakyReLU(0.1, True),
            ]
    return nn.Sequential(*layers, *weights.head())


def _same(length: int, size: int, stride: int) -> tuple[int, int]:
    extra = (-(-length // stride) - 1) * stride + size - length
    return extra // 2, extra - extra // 2


def _separable(weights: _Weights, length: int, stride: int) -> Any:
    layers = []
    for number, step in ((1, stride), (2, 1)):
        kernel = weights.params[f"filter{number}"]["kernel"]
        before, after = _same(length, len(kernel), step)
        layers += [nn.ReLU(), *[nn.ZeroPad2d((before, after) * 2)] * (before != after)]
        layers += [
            _convolution(kernel, None, kernel.shape[3], stride=step, padding=before * (before == after))
        ]
        layers += weights[f"mix{number}"].unit()
    return nn.Sequential(*layers)


class _Halve(nn.Module):
    def __init__(self, weights: _Weights) -> None:
        super().__init__()
        self.even, self.odd = (_convolution(weights.params[f"conv{n}"]["kernel"], stride=2) for n in (1, 2))
        self.shift, self.norm = nn.ZeroPad2d((-1, 1, -1, 1)), weights.norm()

    def forward(self, x: Any) -> Any:
        x = x.relu()
        return self.norm(torch.cat([self.even(x), self.odd(self.shift(x))], 1))


class _Cell(nn.Module):
    def __init__(self, weights: _Weights, length: int, reduces: bool) -> None:
        super().__init__()
        self.reduces, adjust = reduces, weights["adjust"]
        self.adjust = nn.Identity()
        if adjust.params:
            self.adjust = (
                nn.Sequential(nn.ReLU(), *adjust.unit()) if "conv" in adjust.params else _Halve(adjust)
            )
        self.squeeze = nn.Sequential(nn.ReLU(), *weights["squeeze"].unit())
        self.pad, self.smooth = nn.ZeroPad2d(_same(length, 3, 2) * 2), nn.AvgPool2d(3, 1, 1, False, False)
        for name in weights.params.keys() - {"adjust", "squeeze"}:
            self.add_module(name, _separable(weights[name], length, 2 if reduces and name != "left4" else 1))

    def forward(self, current: Any, previous: Any) -> Any:
        h, p = self.squeeze(current), self.adjust(previous)
        first = self.left1(h) + self.right1(p)
        if not self.reduces:
            second = self.left2(p) + self.right2(p)
            return torch.cat([p, first, second, self.smooth(h) + p, 2 * self.smooth(p), self.left5(h) + h], 1)
        padded = self.pad(h)
        largest = nn.functional.max_pool2d(padded, 3, 2)
        second, third = largest + self.right2(p), nn.functional.avg_pool2d(padded, 3, 2) + self.right3(p)
        return torch.cat([second, third, second + self.smooth(first), self.left4(first) + largest], 1)


class _NasNet(nn.Module):
    def __init__(self, variables: Variables, size: int) -> None:
        super().__init__()
        weights, length = _Weights(variables, nasnet.EPSILON), (size - 1) // 2
        self.stem, self.cells = nn.Sequential(*weights["stage0"]["stem"].unit(stride=2)), nn.ModuleList()
        for index, (reduction, normals) in nasnet.CELLS.items():
            stage = weights[f"stage{index}"]
            self.cells.append(_Cell(stage[f"reduction_{reduction}"], length, reduces=True))
            length = -(-length // 2)
            self.cells.extend(_Cell(stage[f"normal_{normal}"], length, reduces=False) for normal in normals)
        self.head = nn.Sequential(nn.ReLU(), *weights.head())

    def forward(self, x: Any) -> Any:
        current = previous = self.stem(x)
        for cell in self.cells:
            current, previous = cell(current, previous), current
        return self.head(current)


class _Unseen(nn.Module):
    def __init__(self, weights: unseen.Weights) -> None:
        super().__init__()
        self.layers = nn.ModuleDict()
        for name, (*_, stride, dilation, groups) in unseen.LAYERS.items():
            window: dict[str, Any] = {"stride": stride, "dilation": dilation, "padding": unseen.padding(name)}
            self.layers[name] = _convolution(*weights[name], groups, **window)

    def forward(self, x: Any) -> Any:
        functions = nn.functional
        library = unseen.Library(
            lambda name, x: self.layers[name](x),
            functions.silu,
            torch.sigmoid,
            lambda x: functions.max_pool2d(x, 2),
            lambda x: functions.avg_pool2d(x, 2),
            lambda x: functions.adaptive_avg_pool2d(x, 1),
        )
        return unseen.forward(library, x)


def timm_network(backbone: Backbone, classes: int, **rates: float) -> Any:
    """Without weights. A transformer resamples its position embeddings to each input, as ours does."""
    source = backbone.weights.source
    name = re.sub(r"facebook/dinov2-(\w+)", r"vit_\1_patch14_dinov2", source).removeprefix("timm/")
    options = (
        {"dynamic_img_size": True} if isinstance(variants.of_repository(source), variants.Transformer) else {}
    )
    return timm.create_model(name.partition(".")[0], num_classes=classes, **options, **rates)


def network(name: str, variables: Variables, size: int, **rates: float) -> Any:
    """It takes `[B, 3, size, size]`, as `normalizer` gives them. `rates` are timm's `drop_` ones."""
    if name == unseen.NAME:
        return _Unseen(variables).eval()
    if name in ("darknet19", "nasnet_mobile"):
        return (_darknet19(variables) if name == "darknet19" else _NasNet(variables, size)).eval()
    backbone, classes = find(name, download=False), len(variables["params"]["head"]["bias"])
    if name == "googlenet":
        twin = torchvision.models.GoogLeNet(classes, aux_logits=False, init_weights=False, dropout=0.0)
    else:
        twin = timm_network(backbone, classes, **rates)
    twin.load_state_dict(
        {key: torch.from_numpy(value) for key, value in to_published(backbone, variables).items()}
    )
    if hasattr(twin, "set_input_size"):  # So the position embeddings are resampled once.
        twin.set_input_size(size)
    return twin.eval()


def normalizer(name: str, device: str) -> Callable[[Any], Any]:
    """For pixels in [0, 255], `[..., 3, H, W]`."""
    backbone = find(name, download=False) if is_known(name) else None
    moments = (backbone.mean, backbone.std) if backbone else ([0.0], [1.0])
    mean, std = (255 * torch.tensor(values, device=device)[:, None, None] for values in moments)
    return lambda pixels: (pixels - mean) / std
