"""NASNet-A Mobile (Zoph et al., 2018), as in Keras. Each cell reads the outputs of the two before it."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxlesion.backbones.layers import Conv, ConvNorm, Pool, batch_norm
from jaxlesion.kernels.pooling import average_pool, max_pool
from jaxlesion.kernels.windows import pad, same_padding

EPSILON = 1e-3
Unit = functools.partial(ConvNorm, epsilon=EPSILON)
smooth = functools.partial(average_pool, size=3, stride=1, padding=1)

# For stages 1 to 4, Keras's names of the reduction cell and of the normal cells after it.
CELLS = {
    1: ("stem_1", range(0)),
    2: ("stem_2", range(4)),
    3: ("reduce_4", range(5, 9)),
    4: ("reduce_8", range(9, 13)),
}


class Separable(nn.Module):
    """ReLU, a depthwise and a pointwise convolution, and BatchNorm: all twice."""

    features: int
    size: int
    stride: int = 1

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        for number, stride in ((1, self.stride), (2, 1)):
            padding = same_padding(x, self.size, stride)
            spatial = Conv(
                x.shape[-1], self.size, stride, depthwise=True, padding=padding, name=f"filter{number}"
            )
            x = Unit(self.features, name=f"mix{number}")(spatial(nn.relu(x)), train)
        return x


class Halve(nn.Module):
    """Half of the channels come from the even rows and columns, and half from the odd ones."""

    features: int

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        halves = [
            Conv(self.features // 2, stride=2, padding=((-start, start),) * 2, name=f"conv{start + 1}")(x)
            for start in (0, 1)
        ]
        return batch_norm(self, jnp.concatenate(halves, -1), train, EPSILON)


class Cell(nn.Module):
    features: int
    reduces: bool

    @nn.compact
    def __call__(self, current: jax.Array, previous: jax.Array | None, train: bool) -> jax.Array:
        if previous is None:
            p = current
        else:
            adjust = Unit if previous.shape[1:3] == current.shape[1:3] else Halve
            p = adjust(self.features, name="adjust")(nn.relu(previous), train)
        h = Unit(self.features, name="squeeze")(nn.relu(current), train)

        def branch(name: str, x: jax.Array, size: int, stride: int = 1) -> jax.Array:
            return Separable(self.features, size, stride, name=name)(x, train)

        if self.reduces:
            # In Keras these zeros count, in the maximum and in the average.
            padded = pad(h, same_padding(h, 3, 2))
            largest = max_pool(padded, 3, stride=2)
            first = branch("left1", h, 5, 2) + branch("right1", p, 7, 2)
            second = largest + branch("right2", p, 7, 2)
            third = average_pool(padded, 3, stride=2) + branch("right3", p, 5, 2)
            parts = [second, third, second + smooth(first), branch("left4", first, 3) + largest]
        else:
            first = branch("left1", h, 5) + branch("right1", p, 3)
            second = branch("left2", p, 5) + branch("right2", p, 3)
            parts = [p, first, second, smooth(h) + p, 2 * smooth(p), branch("left5", h, 3) + h]
        return jnp.concatenate(parts, -1)


Pair = tuple[jax.Array, jax.Array | None]


class Stem(nn.Module):
    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> Pair:
        return Unit(32, 3, 2, padding=0, name="stem")(x, train), None


class Stage(nn.Module):
    index: int

    @nn.compact
    def __call__(self, pair: Pair, train: bool) -> Pair | jax.Array:
        reduction, normals = CELLS[self.index]
        features = 11 * 2**self.index
        # The first two reductions belong to the paper's stem, and are half as wide.
        width = features if self.index > 2 else features // 2
        pair = Cell(width, reduces=True, name=f"reduction_{reduction}")(*pair, train), pair[0]
        for normal in normals:
            pair = Cell(features, reduces=False, name=f"normal_{normal}")(*pair, train), pair[0]
        return Pool()(nn.relu(pair[0])) if self.index == 4 else pair


def stage(index: int, name: str) -> nn.Module:
    return Stage(index, name=name) if index else Stem(name=name)
