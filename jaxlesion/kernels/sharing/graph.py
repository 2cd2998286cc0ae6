"""A traced function as one flat list of operations, in which convolutions and pools are recognised."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend import core

from jaxlesion.kernels.convolution import Convolution
from jaxlesion.kernels.operation import TRACED, Operation
from jaxlesion.kernels.pooling import Maximum, Sum
from jaxlesion.kernels.windows import Window

# A value is a number, which indexes `Graph.types`.
IMAGES = 0
Values = dict[int, jax.Array]
NHWC, NCHW = (0, 1, 2, 3), (0, 2, 3, 1)
# The calls that are opened, and the parameter that holds what they call.
_CALLS = {
    "jit": "jaxpr",
    "remat2": "jaxpr",
    "closed_call": "call_jaxpr",
    "custom_jvp_call": "call_jaxpr",
    "custom_vjp_call": "call_jaxpr",
}


@dataclasses.dataclass(frozen=True)
class Sliding:
    """A window's operation on a node's first input. The orders take input, output and kernel to its axes."""

    operation: Operation
    source: tuple[int, ...] = NHWC
    target: tuple[int, ...] = NHWC
    kernel: tuple[int, ...] = NHWC

    def weights(self, arrays: Iterable[jax.Array]) -> list[jax.Array]:
        return [jnp.transpose(array, self.kernel) if jnp.ndim(array) else array for array in arrays]


@dataclasses.dataclass(frozen=True)
class Node:
    primitive: core.Primitive
    params: tuple[tuple[str, Any], ...]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    sliding: Sliding | None
    context: Any = dataclasses.field(compare=False)

    def __getitem__(self, name: str) -> Any:
        return dict(self.params)[name]

    def bind(self, *arrays: Any, **changes: Any) -> list[jax.Array]:
        """The operation as it was traced, but for any changed parameters."""
        with self.context.manager:
            result = self.primitive.bind(
                *arrays, **self.primitive.get_bind_params(dict(self.params) | changes)
            )
        return list(result) if self.primitive.multiple_results else [result]


@dataclasses.dataclass(frozen=True)
class Graph:
    """Holds no array, so that equal functions give equal graphs whatever their weights.

    Attributes:
        given: the values of the arrays that the function closes over.
        literals: its scalars. Each is its value's number, its `repr` (-0.0 equals 0.0) and itself.
        fixed: the nodes that do not depend on the images.
        nodes: those that do.
    """

    types: tuple[jax.ShapeDtypeStruct, ...]
    given: tuple[int, ...]
    literals: tuple[tuple[int, str, Any], ...]
    fixed: tuple[Node, ...]
    nodes: tuple[Node, ...]
    output: int

    def shape(self, value: int, order: Iterable[int] | None = None) -> tuple[int, ...]:
        shape = self.types[value].shape
        return shape if order is None else tuple(shape[axis] for axis in order)

    def is_precise(self, value: int) -> bool:
        """Whether it has the digits for the CPU forms, which add in its own type."""
        return self.types[value].dtype.itemsize >= 4

    def constants(self, arrays: Sequence[jax.Array]) -> Values:
        """Every value that does not depend on the images."""
        values = dict(zip(self.given, arrays, strict=True))
        values |= {value: jnp.asarray(scalar, self.types[value].dtype) for value, _, scalar in self.literals}
        for node in self.fixed:
            values.update(zip(node.outputs, node.bind(*(values[v] for v in node.inputs)), strict=True))
        return values


def flatten(jaxpr: Any, closed_over: Sequence[jax.Array]) -> tuple[Graph, list[jax.Array]]:
    """For a `Jaxpr` of one input and one output: its graph, and the arrays that are `given`."""
    types: list[jax.ShapeDtypeStruct] = []
    given: dict[int, jax.Array] = {}
    literals, nodes = [], []

    def new(variable: Any) -> int:
        types.append(jax.ShapeDtypeStruct(variable.aval.shape, variable.aval.dtype))
        return len(types) - 1

    def walk(jaxpr: Any, arrays: Sequence[jax.Array], inputs: Sequence[int]) -> list[int]:
        values = dict(zip(jaxpr.invars, inputs, strict=True))
        for variable, array in zip(jaxpr.constvars, arrays, strict=True):
            values[variable] = new(variable)
            given[values[variable]] = array

        def read(atom: Any) -> int:
            if not isinstance(atom, core.Literal):
                return values[atom]
            value = new(atom)
            if types[value].shape:
                given[value] = atom.val
            else:
                scalar = types[value].dtype.type(atom.val)
                literals.append((value, repr(scalar.item()), scalar))
            return value

        for equation in jaxpr.eqns:
            inputs, sliding = tuple(map(read, equation.invars)), _sliding(equation)
            if equation.primitive.name in _CALLS and not sliding:
                called = equation.params[_CALLS[equation.primitive.name]]
                outputs = walk(getattr(called, "jaxpr", called), getattr(called, "consts", ()), inputs)
            else:
                outputs, params = list(map(new, equation.outvars)), tuple(equation.params.items())
                nodes.append(Node(equation.primitive, params, inputs, tuple(outputs), sliding, equation.ctx))
            values.update(zip(equation.outvars, outputs, strict=True))
        return list(map(read, jaxpr.outvars))

    (output,) = walk(jaxpr, closed_over, [new(jaxpr.invars[0])])
    varying, fixed, rest = {IMAGES}, [], []
    for node in needed(nodes, [output]):
        if varying.isdisjoint(node.inputs):
            fixed.append(node)
        else:
            varying.update(node.outputs)
            # A kernel that is made from the image is not a weight.
            rest.append(
                node if varying.isdisjoint(node.inputs[1:]) else dataclasses.replace(node, sliding=None)
            )
    graph = Graph(tuple(types), tuple(given), tuple(literals), tuple(fixed), tuple(rest), output)
    return graph, list(given.values())


def needed(nodes: Sequence[Node], outputs: Iterable[int]) -> list[Node]:
    wanted, kept = set(outputs), []
    for node in reversed(nodes):
        if not wanted.isdisjoint(node.outputs):
            wanted.update(node.inputs)
            kept.append(node)
    return kept[::-1]


def _sliding(equation: Any) -> Sliding | None:
    name, params = equation.primitive.name, equation.params
    if name == "jit":
        return Sliding(TRACED[params["jaxpr"]]) if params["jaxpr"] in TRACED else None
    if name not in ("conv_general_dilated", "reduce_window_max", "reduce_window_sum"):
        return None
    x, y = equation.invars[0].aval, equation.outvars[0].aval
    if (
        x.ndim != 4
        or not (x.size and y.size)
        or x.dtype != y.dtype
        or not jnp.issubdtype(x.dtype, jnp.floating)
    ):
        return None
    return _convolution(params, equation.invars[1].aval) if len(equation.invars) == 2 else _pool(name, params)


def _convolution(params: dict[str, Any], kernel: Any) -> Sliding | None:
    if set(params["lhs_dilation"]) != {1} or params["batch_group_count"] != 1:
        return None
    source, (features, channels, *taps), target = params["dimension_numbers"]
    size = [kernel.shape[axis] for axis in taps]
    window = window_of(size, params["window_strides"], params["padding"], params["rhs_dilation"])
    source, target = ((batch, *spatial, channel) for batch, channel, *spatial in (source, target))
    return Sliding(Convolution(window, params["precision"]), source, target, (*taps, channels, features))


def _pool(name: str, params: dict[str, Any]) -> Sliding | None:
    fields = [params[key] for key in ("window_dimensions", "window_strides", "padding", "window_dilation")]
    for order in (NHWC, NCHW):
        inner, outer = (
            [[field[axis] for axis in axes] for field in fields] for axes in (order[1:3], order[::3])
        )
        if window_of(*outer) == Window() and set(params["base_dilation"]) == {1}:
            return Sliding((Maximum if name == "reduce_window_max" else Sum)(window_of(*inner)), order, order)
    return None


def window_of(*fields: Any) -> Window:
    """From sequences that may hold NumPy's integers."""

    def plain(field: Any) -> Any:
        return tuple(map(plain, field)) if isinstance(field, Sequence) else int(field)

    return Window(*map(plain, fields))
