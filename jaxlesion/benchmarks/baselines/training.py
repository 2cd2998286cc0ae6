"""A training epoch in PyTorch: channels last, frozen layers as in inference, and fused AdamW."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from jaxlesion.backbones.backbone import Backbone, Variables
from jaxlesion.backbones.importers.published import to_published
from jaxlesion.benchmarks.baselines import torch_networks
from jaxlesion.config.schema import Augment, Recipe
from jaxlesion.kernels.fusion import on_cpu
from jaxlesion.training.augment import DRAWS, crop_choices
from jaxlesion.training.feeding import Examples

_BICUBIC: dict[str, Any] = {"mode": "bicubic", "antialias": True}


def _cropped(images: Any, boxes: Any, moves: Any, size: int) -> Any:
    """Image by image in 8 bits, as torchvision does it, which is the CPU's fastest way."""
    crops = []
    for image, box, move in zip(
        images, (boxes * images.shape[-1]).round().int().tolist(), moves.tolist(), strict=True
    ):
        x = functional.interpolate(image[None, :, box[0] : box[2], box[1] : box[3]], size, **_BICUBIC)
        x = x.flip([axis for axis in (2, 3) if move[axis - 2]])
        crops.append(x.transpose(2, 3) if move[2] else x)
    return torch.cat(crops).float()


def _sampled(images: Any, boxes: Any, moves: Any, size: int) -> Any:
    """The whole batch at once, which is a GPU's. It is spared the antialiasing."""
    half, centre = boxes[:, 2:] - boxes[:, :2], boxes[:, 2:] + boxes[:, :2] - 1
    matrix = torch.diag_embed(torch.where(moves[:, :2], -half, half).flip(1))
    matrix = torch.where(moves[:, 2, None, None], matrix.flip(2), matrix)
    affine = torch.cat([matrix, centre.flip(1)[..., None]], 2)
    grid = functional.affine_grid(affine, [len(images), 3, size, size], align_corners=False)
    return functional.grid_sample(images.float(), grid, "bicubic", "border", align_corners=False)


def _coloured(x: Any, level: Any, draws: Any, settings: Augment) -> Any:
    signed = 2 * draws[:, 7:, None, None] - 1
    brightness, contrast, saturation = (1 + settings.colour * signed[:, :3]).split(1, 1)
    grey, tint = x.mean(1, True), 1 + settings.colour / 4 * signed[:, 3:]
    return ((level + contrast * (grey + saturation * (x - grey) - level)) * (brightness * tint)).clamp(0, 255)


def augment(images: Any, draws: np.ndarray, settings: Augment, size: int) -> Any:
    """Our crop-and-resize augmentation, from uint8 `[B, S, S, 3]` to float `[B, 3, size, size]`."""
    boxes, moves, own = (
        torch.from_numpy(array).to(images.device, non_blocking=True)
        for array in (*crop_choices(draws, settings), draws)
    )
    x = (_cropped if on_cpu() else _sampled)(images.permute(0, 3, 1, 2), boxes, moves, size)
    return _coloured(x, x.mean((1, 2, 3), True), own, settings)


def _freeze(network: Any, backbone: Backbone, variables: Variables, stages: int) -> None:
    frozen = to_published(backbone, backbone.own(variables, stages)) if stages else {}
    for name, parameter in network.named_parameters():
        parameter.requires_grad = name not in frozen
    for module in network.modules():
        if (own := list(module.parameters())) and not any(parameter.requires_grad for parameter in own):
            module.eval()


def pytorch(
    backbone: Backbone,
    variables: Variables,
    recipe: Recipe,
    augmentation: Augment,
    rows: Examples,
    trial: np.ndarray,
    *,
    half: bool,
    compiled: bool,
) -> tuple[Callable[[np.ndarray], None], np.ndarray]:
    """A function that takes the steps of a table of rows, and the logits in training for `trial` images.

    Those have no dropout or stochastic depth. The rows are decoded and on the device already, so worker
    processes would only get in the way.
    """
    device, random = "cpu" if on_cpu() else "cuda", np.random.RandomState(0)
    torch.backends.cudnn.benchmark = True
    torch.set_flush_denormal(True)
    images = torch.tensor(rows.pixels(np.arange(len(rows.labels))), device=device)
    labels, normalize = (
        torch.tensor(rows.labels, device=device),
        torch_networks.normalizer(backbone.name, device),
    )
    rates = {"drop_rate": recipe.dropout, "drop_path_rate": recipe.drop_path}
    network = torch_networks.network(backbone.name, variables, backbone.size, **rates)
    _freeze(
        network.train().to(device, memory_format=torch.channels_last),
        backbone,
        variables,
        recipe.frozen_stages,
    )
    trained = [parameter for parameter in network.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(trained, recipe.learning_rate, fused=True)

    def logits(x: Any) -> Any:
        with torch.autocast(device, torch.bfloat16, enabled=half):
            output = network(normalize(x).contiguous(memory_format=torch.channels_last))
        return getattr(output, "logits", output).float()

    random_ones = [m for m in network.modules() if m.training and not isinstance(m, torch.nn.BatchNorm2d)]
    for module in random_ones:
        module.training = False
    tried = logits(torch.tensor(trial, device=device).permute(0, 3, 1, 2)).detach().cpu().numpy()
    for module in random_ones:
        module.training = True
    mode = None if on_cpu() else "reduce-overhead"  # That replays CUDA graphs.
    forward = torch.compile(logits, dynamic=False, mode=mode) if compiled else logits

    def steps(table: np.ndarray) -> None:
        for batch in torch.tensor(table, device=device):
            optimizer.zero_grad()
            draws = random.rand(len(batch), DRAWS).astype(np.float32)
            x = augment(images[batch], draws, augmentation, backbone.size)
            loss = functional.cross_entropy(forward(x), labels[batch])
            loss.backward()
            torch.nn.utils.clip_grad_norm_(trained, recipe.clip_norm, foreach=True)
            optimizer.step()
        trained[-1].sum().item()  # Waits for the device.

    return steps, tried
