"""What the rest of the package knows of a network: any Linen module from images to features."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax.core.tracers import current_trace

from jaxlesion.backbones.layers import Chain, DropPath
from jaxlesion.backbones.variants import IMAGENET
from jaxlesion.errors import InputError
from jaxlesion.kernels.operation import plain_xla

Variables = dict[str, Any]
# The classifier's layer is called "head", so a module's own layer of that name is stored under another.
STORED_NAMES = {"head": "backbone_head"}
_MOST_STATISTICS_MAPS = 4


class Layout(NamedTuple):
    """What tracing a module shows: its variables' shapes, and where its maps and `DropPath`s are."""

    variables: Variables
    width: int
    stages: tuple[str, ...]
    mapped: tuple[str, ...]
    branches: tuple[tuple[str, ...], ...]


class _FarEnough(Exception):
    """Ends a forward pass."""


@dataclasses.dataclass(frozen=True)
class Backbone:
    """A network without its classifier, and the pixels that it expects.

    Args:
        module: `module(images, train)` maps normalised float `[B, H, W, 3]` to `[B, D]`.
        mean: of each channel, for pixels in [0, 1].
        std: likewise.
        weights: what training starts from: Flax variables, a function that returns them, or a safetensors
            file with keys such as `params/Conv_0/kernel`. Without them it starts from random weights.
        size: the images' side, which fixes any variables whose shape depends on it. `sized` sets it.
        name: what messages call it.
        fingerprint: changes with the source of a module from outside this package.

    >>> class Mean(nn.Module):
    ...     @nn.compact
    ...     def __call__(self, images, train):
    ...         return nn.Dense(4)(nn.relu(nn.Conv(8, (3, 3))(images)).mean((1, 2)))
    >>> Backbone(Mean()).stages
    ('Conv_0', 'Dense_0')
    """

    module: nn.Module
    mean: tuple[float, ...] = IMAGENET[0]
    std: tuple[float, ...] = IMAGENET[1]
    weights: Any = dataclasses.field(default=None, repr=False, compare=False)
    size: int = 224
    name: str = ""
    fingerprint: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.module, nn.Module):
            raise InputError(f"A Backbone takes an instance of a Flax Linen module, not {self.module!r}.")
        for field in ("mean", "std"):
            values = np.ravel(getattr(self, field)).astype(float)
            if (
                len(values) not in (1, 3)
                or not np.isfinite(values).all()
                or (field == "std" and min(values) <= 0)
            ):
                raise InputError(
                    f"A Backbone's {field} is {getattr(self, field)}. The mean and std are each one number "
                    "or three, and the std is positive."
                )
            object.__setattr__(self, field, tuple(np.broadcast_to(values, 3).tolist()))
        object.__setattr__(self, "name", self.name or type(self.module).__name__)

    def __hash__(self) -> int:
        # A module's own hash fails on a field that is a list.
        return hash((type(self.module), self.name, self.size, self.fingerprint))

    def input_size(self, wanted: int) -> int:
        """The nearest side that it takes: a transformer's is a whole number of patches."""
        patch = self.module.patch if isinstance(self.module, Chain) else 1
        return max((wanted + patch // 2) // patch, 1) * patch

    def sized(self, wanted: int) -> Backbone:
        return dataclasses.replace(self, size=self.input_size(wanted))

    @property
    def layout(self) -> Layout:
        """Raises `InputError` if the module does not keep the contract."""
        return _layout(self)

    @property
    def stages(self) -> tuple[str, ...]:
        """The top-level groups of its parameters, in the order in which it makes them."""
        return self.module.stages if isinstance(self.module, Chain) else self.layout.stages

    @property
    def mapped(self) -> tuple[str, ...]:
        """The stages that give a map, `[B, h, w, C]`."""
        return self.stages[:-1] if isinstance(self.module, Chain) else self.layout.mapped

    @property
    def explains(self) -> bool:
        """Whether it has a map for Grad-CAM."""
        return bool(self.mapped)

    def require_maps(self, feature: str, stages: int | None = None) -> None:
        """Raises `InputError` unless one of the first `stages` stages gives the map that `feature` needs."""
        if not set(self.stages[:stages]) & set(self.mapped):
            which = "top-level layers" if stages is None else f"first {stages} stages"
            raise InputError(
                f"{feature} needs feature maps, and none of the {which} of {self.name} gives [B, h, w, C]."
            )

    def init(self, key: jax.Array) -> Variables:
        with plain_xla():  # The quickest to trace, and the outputs are not used.
            return _as_stored(self.module.init(key, jnp.zeros((1, self.size, self.size, 3)), False))

    def normalised(self, images: jax.Array, dtype: Any = jnp.float32) -> jax.Array:
        mean, std = (255 * np.asarray(values, np.float32) for values in (self.mean, self.std))
        return ((images - mean) * (1 / std)).astype(dtype)

    def run(self, variables: Variables, x: Any, train: bool, **options: Any) -> tuple[Any, Variables]:
        """The module itself, with our names for its variables."""
        own = _renamed(_without(variables, "head"), {stored: name for name, stored in STORED_NAMES.items()})
        mutable = [kind for kind in variables if train and kind != "params"]
        output, updated = self.module.apply(own, x, train, mutable=mutable, **options)
        return output, _as_stored(updated)

    def features(self, variables: Variables, images: jax.Array, dtype: Any = jnp.float32) -> jax.Array:
        """float32 `[B, D]`, for pixels in [0, 255], `[B, H, W, 3]`."""
        return jnp.asarray(self.run(variables, self.normalised(images, dtype), False)[0], jnp.float32)

    def maps(self, variables: Variables, images: jax.Array, stages: int | None = None) -> list[jax.Array]:
        """The maps, each `[B, h, w, C]`, of the first `stages` stages. The later stages are not run."""
        with contextlib.suppress(_FarEnough), self._recording(stages, stop=True) as found:
            self.features(variables, images)
        return list(found.values())

    @contextlib.contextmanager
    def _recording(self, stages: int | None, *, stop: bool) -> Iterator[dict[str, jax.Array]]:
        """Collects the maps of a forward pass for that many stages, and may `stop` it after them."""
        mapped, later, found, past = self.mapped, self._after(stages), {}, False

        def record(stage: str, call: Callable) -> Any:
            nonlocal past
            past |= stage in later
            if past and stop:
                raise _FarEnough
            output = call()
            if stage in mapped and not past:
                found[stage] = map_of(output)
            return output

        with around_stages(record):
            yield found

    def _after(self, stages: int | None) -> tuple[str, ...]:
        return () if stages is None else self.stages[stages:]

    def own(self, variables: Variables, stages: int | None = None) -> Variables:
        """The part of `variables` that the first `stages` stages need."""
        # A bare parameter stays, since the module may ask for it at any point.
        layers = [
            name for name in self._after(stages) if isinstance(variables["params"].get(name, {}), Mapping)
        ]
        return _without(variables, "head", *layers)

    def statistics(self, variables: Variables, images: jax.Array) -> jax.Array:
        """The mean and deviation of up to four maps from before the last stage, or else the features.

        Fine-tuning teaches the last stage to see a lesion in anything. The earlier ones can still tell a cat.
        """
        maps = self.maps(variables, images, len(self.stages) - 1)
        return _moments(maps) if maps else self.features(variables, images)

    def features_and_statistics(self, variables: Variables, images: jax.Array) -> tuple[jax.Array, jax.Array]:
        """From one forward pass."""
        with self._recording(len(self.stages) - 1, stop=False) as found:
            features = self.features(variables, images)
        return features, _moments(list(found.values())) if found else features


def _moments(maps: list[jax.Array]) -> jax.Array:
    spread = np.linspace(0, len(maps) - 1, min(len(maps), _MOST_STATISTICS_MAPS)).round().astype(int)
    return jnp.concatenate([part for i in spread for part in (maps[i].mean((1, 2)), maps[i].std((1, 2)))], 1)


def map_of(output: Any) -> Any:
    """A stage that hands on more than its map returns a tuple, with the map first."""
    return output[0] if isinstance(output, tuple) else output


def stage_of(context: Any) -> str:
    """The top-level layer that an intercepted call belongs to, if any."""
    layer = context.module
    if context.method_name == "setup" or not (layer.scope and layer.path):
        return ""
    return STORED_NAMES.get(layer.path[0], layer.path[0])


@contextlib.contextmanager
def around_stages(replace: Callable[[str, Callable[[], Any]], Any]) -> Iterator[None]:
    """In this block, each call that a module makes of a top-level layer gives `replace(its name, call)`."""
    inside = False

    def intercept(method: Callable, arguments: tuple, keywords: dict, context: Any) -> Any:
        nonlocal inside
        call = functools.partial(method, *arguments, **keywords)
        if inside or not (stage := stage_of(context)):
            return call()
        inside = True
        try:
            return replace(stage, call)
        finally:
            inside = False

    with nn.intercept_methods(intercept):
        yield


def around_layers(kind: type, replace: Callable[..., Any]) -> contextlib.AbstractContextManager:
    """In this block, a layer of that kind gives `replace(layer, its input, call)`. `call(x)` runs it."""

    def intercept(method: Callable, arguments: tuple, keywords: dict, context: Any) -> Any:
        if not (isinstance(context.module, kind) and context.method_name == "__call__" and arguments):
            return method(*arguments, **keywords)
        return replace(context.module, arguments[0], lambda x: method(x, *arguments[1:], **keywords))

    return nn.intercept_methods(intercept)


def _without(variables: Variables, *names: str) -> Variables:
    return {kind: {n: own for n, own in tree.items() if n not in names} for kind, tree in variables.items()}


def _renamed(variables: Mapping, names: Mapping[str, str]) -> Variables:
    return {kind: {names.get(n, n): own for n, own in tree.items()} for kind, tree in variables.items()}


def _as_stored(variables: Mapping) -> Variables:
    return _renamed(variables, STORED_NAMES)


def _is_map(shape: tuple[int, ...]) -> bool:
    """Of a square image. Not a gate's one pixel, and attention's one channel or `[B, heads, N, N]`."""
    return len(shape) == 4 and 1 < shape[1] == shape[2] and shape[3] > 1


@functools.cache
def _layout(backbone: Backbone) -> Layout:
    stages: list[str] = []
    shapes: dict[str, tuple[int, ...]] = {}
    branches: dict[tuple[str, ...], None] = {}

    def note_shape(outermost: Any, stage: str, call: Callable) -> Any:
        output = call()
        if (
            current_trace() == outermost
        ):  # What a stage under `nn.remat` or `nn.scan` gives cannot be taken out.
            shapes[stage] = getattr(map_of(output), "shape", ())
        return output

    def note_branch(layer: nn.Module, branch: jax.Array, call: Callable) -> Any:
        branches[layer.path] = None
        return call(branch)

    def trace(images: jax.Array) -> tuple:
        with (
            plain_xla(),
            around_stages(functools.partial(note_shape, current_trace())),
            around_layers(DropPath, note_branch),
        ):
            features, variables = backbone.module.init_with_output(jax.random.key(0), images, True)
        variables = {"params": {}} | _as_stored(variables)
        stages.extend(variables["params"])  # Here, since a dict comes out of a trace in alphabetical order.
        return features, variables

    images = jax.ShapeDtypeStruct((2, backbone.size, backbone.size, 3), jnp.float32)
    contract = f"module(images, train) must map float {list(images.shape)} to [2, D]"
    try:
        features, variables = jax.eval_shape(trace, images)
    except Exception as error:  # The module is the user's own program.
        raise InputError(f"{backbone.name} fails ({type(error).__name__}: {error}). {contract}.") from error
    shape: tuple[int, ...] = getattr(features, "shape", ())
    if len(shape) != 2 or shape[0] != 2:
        raise InputError(f"{backbone.name} gives {list(shape) or type(features).__name__}. {contract}.")
    mapped = [stage for stage in stages if stage in shapes and _is_map(shapes[stage])]
    return Layout(variables, shape[1], tuple(stages), tuple(mapped), tuple(branches))
