"""Networks in plain `lax`, drawn layer by layer from a seed. Each layer takes and gives `[B, H, W, C]`."""

import jax
import jax.numpy as jnp
import numpy as np


def _weights(random, *shape):
    return (random.standard_normal(shape) / np.sqrt(np.prod(shape[:-1]))).astype(np.float32)


def _window(random, x, keep_size):
    """Size, stride, padding and dilation, for a window that fits."""
    size, dilation = random.randint(1, 5, 2), random.choice([1, 1, 2], 2)
    if keep_size or min(x.shape[1:3]) < 9:
        return (
            size,
            (1, 1),
            jax.lax.padtype_to_pads(x.shape[1:3], (size - 1) * dilation + 1, (1, 1), "SAME"),
            dilation,
        )
    return size, random.choice([1, 1, 2, 3], 2), [tuple(random.randint(0, n, 2)) for n in size], dilation


def convolution(random, x, keep_size=False):
    size, stride, padding, dilation = _window(random, x, keep_size)
    channels = x.shape[-1]
    groups = random.choice([g for g in (1, 1, 2, channels) if channels % g == 0])
    features = channels if keep_size else groups * random.randint(1, 3) if groups > 2 else 6
    kernel = _weights(random, *size, channels // groups, features)
    if random.rand() < 0.7:
        axes = ("NHWC", "HWIO", "NHWC")
        return jax.lax.conv_general_dilated(x, kernel, stride, padding, None, dilation, axes, groups)
    x, kernel = x.transpose(0, 3, 1, 2), kernel.transpose(3, 2, 0, 1)
    y = jax.lax.conv_general_dilated(x, kernel, stride, padding, None, dilation, None, groups)
    return y.transpose(0, 2, 3, 1)


def wide(random, x):
    """A 3x3 convolution with enough channels for Winograd's form."""
    x = jnp.tanh(x @ _weights(random, x.shape[-1], 16))
    padding = random.choice(["SAME", "VALID"]) if min(x.shape[1:3]) > 8 else "SAME"
    axes = ("NHWC", "HWIO", "NHWC")
    return jax.lax.conv_general_dilated(
        x, _weights(random, 3, 3, 16, 16), (1, 1), str(padding), None, None, axes
    )


def pool(random, x, keep_size=False):
    size, stride, padding, _ = _window(random, x, keep_size)
    start, combine = [(-np.inf, jax.lax.max), (0.0, jax.lax.add)][random.randint(2)]
    sides = "SAME" if keep_size or min(x.shape[1:3]) < 9 else [(0, 0), *padding, (0, 0)]
    return jax.lax.reduce_window(x, start, combine, (1, *size, 1), (1, *stride, 1), sides)


def activation(random, x):
    choices = [jax.nn.relu, jax.nn.gelu, jax.nn.standardize, lambda x: jnp.where(x > 0.1, x, 0)]
    return choices[random.randint(len(choices))](x + _weights(random, x.shape[-1]))


def residual(random, x):
    return x + convolution(random, activation(random, x), keep_size=True)


def branches(random, x):
    return jnp.concatenate([x[..., :2], convolution(random, x, True), pool(random, x, True)], -1)


def pad_and_slice(random, x):
    x = jnp.pad(x, [(0, 0), *random.randint(1, 3, (2, 2)), (0, 0)], constant_values=0.5)
    return jax.lax.slice(x, (0, 1, 0, 0), x.shape, (1, 1, random.randint(1, 3), 1))


def flattened(random, x):
    shape = [(-1, x.shape[-1]), (len(x), -1, x.shape[-1])][random.randint(2)]
    return jnp.tanh(x.reshape(shape) @ _weights(random, x.shape[-1], 4)).reshape(*x.shape[:3], 4)


def per_image(random, x):
    """As libraries do it that write a layer for one image."""
    return jax.vmap(lambda image: convolution(random, image[None], keep_size=True)[0])(x)


def gate(random, x):
    return x * jax.nn.sigmoid(x.max((1, 2), keepdims=True) @ _weights(random, x.shape[-1], x.shape[-1]))


def by_position(random, x):
    """Terms and moves that depend on where a value is, some of which look pointwise."""
    _, height, width, channels = x.shape
    choices = [
        lambda: x + _weights(random, height, width, channels),
        lambda: x * jnp.broadcast_to(jnp.linspace(1, 2, width)[:, None], x.shape),
        lambda: x + x[:, ::-1],
        lambda: x + x[:, :1],
        lambda: x + x.reshape(-1, width, height, channels).swapaxes(1, 2),
        lambda: x + x.swapaxes(1, 2).reshape(x.shape),
        lambda: jnp.pad(x, [(0, 0), (1, 1), (0, 1), (0, 0)], "edge"),
        lambda: jnp.cumsum(x, 2) / width,
        lambda: x.reshape(len(x), -1, channels).swapaxes(1, 2).reshape(x.shape),
        lambda: (x.swapaxes(2, 3) @ _weights(random, width, width)).swapaxes(2, 3),
    ]
    return choices[random.randint(len(choices))]()


SHAREABLE = (convolution, wide, pool, activation, residual, branches, pad_and_slice, flattened, per_image)
ENDING = (gate, by_position)


def network(seed, layers):
    """Its scores weigh every position differently, so that one out of place shows."""

    def apply(x):
        random = np.random.RandomState(seed)
        for layer in layers:
            x = layer(random, x)
        return x.reshape(len(x), -1) @ _weights(random, x[0].size, 5)

    return apply
