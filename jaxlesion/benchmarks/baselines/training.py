"""A training epoch in PyTorch: a `DataLoader`, our augmentation on whole batches, and fused AdamW."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from jaxlesion.backbones.backbone import Variables
from jaxlesion.benchmarks.baselines import torch_networks
from jaxlesion.config.schema import Augment, Recipe
from jaxlesion.shifting.views import on_cpu
from jaxlesion.training.augment import DRAWS
from jaxlesion.training.feeding import Examples


def _augment(images: Any, draws: Any, settings: Augment) -> Any:
    """Square uint8 `[B, H, W, 3]` to float `[B, 3, H, W]`."""
    size, signed = images.shape[1], 2 * draws[:, 3:] - 1
    angle = torch.where(draws[:, 2] < settings.rotate, np.deg2rad(settings.degrees) * signed[:, 0], 0)
    rotation = torch.stack([angle.cos(), -angle.sin(), angle.sin(), angle.cos()], 1).view(-1, 2, 2)
    scale = torch.where(draws[:, :2] < settings.flip, -1, 1) * (1 + settings.zoom) ** signed[:, 1:2]
    shift = settings.translate * signed[:, 2:4] * 2 * size / (size - 1)
    # PyTorch's coordinates are (x, y), and run from -1 to 1.
    affine = torch.cat([(rotation * scale[:, None]).flip(1, 2), shift.flip(1)[..., None]], 2)
    pixels = images.permute(0, 3, 1, 2).float()
    grid = torch.nn.functional.affine_grid(affine, pixels.shape, align_corners=True)
    x = torch.nn.functional.grid_sample(pixels, grid, padding_mode="reflection", align_corners=True)
    brightness, contrast, saturation = (1 + settings.colour * signed[:, 4:7]).T[..., None, None, None]
    tint = 1 + settings.colour / 4 * signed[:, 7:10, None, None]
    grey, level = x.mean(1, True), pixels.mean((1, 2, 3), True)
    return ((level + contrast * (grey + saturation * (x - grey) - level)) * (brightness * tint)).clamp(0, 255)


def pytorch(
    name: str,
    variables: Variables,
    recipe: Recipe,
    augmentation: Augment,
    rows: Examples,
    first_draws: np.ndarray,
    *,
    compiled: bool,
) -> Callable[[np.ndarray], float]:
    """A function that takes the steps of a table of rows, and gives the first one's loss.

    The images are decoded and on the device already, so worker processes would only get in the way.
    """
    device, half = "cpu" if on_cpu() else "cuda", recipe.precision == "bfloat16"
    torch.backends.cudnn.benchmark = True
    images = torch.tensor(rows.pixels(np.arange(len(rows.labels))), device=device)
    data = torch.utils.data.TensorDataset(images, torch.tensor(rows.labels, device=device))
    network = (
        torch_networks.network(name, variables, images.shape[1])
        .train()
        .to(device, memory_format=torch.channels_last)
    )
    optimizer = torch.optim.AdamW(network.parameters(), recipe.learning_rate, fused=True)
    normalize, first = torch_networks.normalizer(name, device), torch.tensor(first_draws, device=device)

    def loss_of(images: Any, labels: Any, draws: Any) -> Any:
        x = normalize(_augment(images, draws, augmentation)).contiguous(memory_format=torch.channels_last)
        with torch.autocast(device, torch.bfloat16, enabled=half):
            output = network(x)
        return torch.nn.functional.cross_entropy(getattr(output, "logits", output).float(), labels)

    # On a GPU the step is replayed as CUDA graphs, whose outputs the next replay overwrites.
    forward = torch.compile(loss_of, mode=None if on_cpu() else "reduce-overhead") if compiled else loss_of

    def steps(table: np.ndarray) -> float:
        losses: list[Any] = []
        for images, labels in torch.utils.data.DataLoader(
            data, None, sampler=torch.tensor(table, device=device)
        ):
            optimizer.zero_grad()
            loss = forward(images, labels, torch.rand(len(first), DRAWS, device=device) if losses else first)
            loss.backward()
            optimizer.step()
            losses.append(loss.detach().clone())
        return torch.stack(losses).tolist()[0]

    return steps
