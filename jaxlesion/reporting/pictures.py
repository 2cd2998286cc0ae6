"""The report's figures that show images, from the arrays of `experiment.report_data`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.patches import Patch, Rectangle

from jaxlesion.reporting.figures import COLOURS, legend, short

Arrays = Mapping[str, Any]

_STEPS = {
    "fused": "Fused",
    "stretched": "Log stretch",
    "opened": "Opening",
    "otsu": "Otsu",
    "contour": "Contour",
}
_FRAME = (0, 1, 1, 0)


def _show(axes: Any, picture: np.ndarray, title: str = "", **options: Any) -> None:
    axes.imshow(picture, extent=_FRAME, interpolation="none", **options)
    axes.set_axis_off()
    axes.set_title(title, fontsize=8)


def lattice(arrays: Arrays, classes: Sequence[str]) -> Figure:
    members, (dy, dx) = arrays["members"], arrays["offsets"].T[:2]
    figure = Figure((2.5 * (len(members) + 1), 3.4))
    first, *panels = figure.subplots(1, len(members) + 1)
    _show(first, arrays["pixels"], f"{short(arrays['image'])}\ntruly {short(classes[arrays['truth']])}")
    colours, cell = np.resize(COLOURS, len(classes)), np.diff(np.unique(dx)).min(initial=np.ptp(dx) + 1)
    side = 115 * cell / (np.ptp(dx) + cell)
    for number, (axes, name, decided) in enumerate(zip(panels, members, arrays["decided"], strict=True)):
        axes.scatter(dx, dy, side**2, c=colours[decided], marker="s", linewidths=0)
        given = arrays["owners"] == number
        axes.scatter(dx[given], dy[given], (side / 3) ** 2, c="white", linewidths=0)
        reach = np.abs([dy, dx]).max() + cell
        axes.set(
            title=name, xlabel="dx", ylabel="dy", xlim=(-reach, reach), ylim=(reach, -reach), aspect="equal"
        )
    shown = np.unique(arrays["decided"])
    patches = [Patch(color=colours[k]) for k in shown]
    legend(figure, patches, [classes[k] for k in shown], loc="outside lower center", ncols=7)
    return figure


def localization(arrays: Arrays) -> Figure:
    count = len(arrays["pixels"])
    figure = Figure((1.3 * (len(_STEPS) + 2), 1.4 * count + 0.1))
    for n, (first, *panels, last) in enumerate(figure.subplots(count, len(_STEPS) + 2, squeeze=False)):
        _show(first, arrays["pixels"][n], short(arrays["image"][n]))
        for axes, (step, title) in zip(panels, _STEPS.items(), strict=True):
            picture = arrays["steps"][step][n]
            _show(
                axes, picture > 0 if step in ("otsu", "contour") else picture, "" if n else title, cmap="gray"
            )
        _show(last, arrays["pixels"][n], "" if n else "Outline and box")
        for field, colour in ((arrays["truth"][n] - 0.5, "white"), (arrays["steps"]["contour"][n], "lime")):
            if field.min() < 0 < field.max():
                last.contour(field, [0], colors=colour, linewidths=0.8, extent=_FRAME, origin="upper")
        top, left, bottom, right = arrays["boxes"][n]
        last.add_patch(Rectangle((left, top), right - left, bottom - top, fill=False, color="yellow"))
        last.set(xlim=(0, 1), ylim=(1, 0))
    return figure


def heated(pixels: np.ndarray, heat: np.ndarray) -> np.ndarray:
    """The image in grey, under a map whose values are in [0, 1]."""
    colours = colormaps["inferno"](heat, bytes=True)[..., :3]
    return (0.45 * pixels.mean(-1, keepdims=True) + 0.55 * colours).astype(np.uint8)


def cases(arrays: Arrays, classes: Sequence[str]) -> Figure:
    """With any heat `maps` beside the images."""
    rows = -(-len(arrays["pixels"]) // 4)
    figure = Figure((9.6, 1.8 * rows))
    for n, pixels in enumerate(arrays["pixels"]):
        truth, decided = (short(classes[arrays[key][n]]) for key in ("truth", "decided"))
        title = f"{short(arrays['image'][n])}\ntruly {truth}\n"
        title += f"called {decided}, p = {arrays['probability'][n]:.3f}"
        axes = figure.add_subplot(rows, 4, n + 1)
        panels = [pixels, heated(pixels, arrays["maps"][n])] if "maps" in arrays else [pixels]
        _show(axes, np.hstack(panels), title, aspect=1 / len(panels))
    return figure
