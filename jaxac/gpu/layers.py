"""An MLP's layers as the kernels hold them, and what they compute on a tile of rows."""

import dataclasses
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.experimental.pallas import triton

from jaxac.gpu import tiles
from jaxac.gpu.tiles import Stored
from jaxac.networks.matmul import product
from jaxac.types import Array

# The backward kernel holds the weights' gradients in registers, and these fill them.
WIDEST_LAYER, MOST_HIDDEN_LAYERS, WIDEST_INPUT = 64, 2, 32


class Layer(NamedTuple):
    """Of arrays, of `Stored` ones, or of tiles."""

    bias: Any
    kernel: Any  # None if the input has been multiplied already


@dataclasses.dataclass(frozen=True)
class Arithmetic:
    activate: Callable[[Array], Array]
    dtype: Any

    def affine(self, x: Array, layer: Layer) -> Array:
        x = x if layer.kernel is None else product(x, layer.kernel, self.dtype)
        return x + layer.bias[None]

    def outputs(self, x: Array, layers: Sequence[Layer]) -> Array:
        for layer in layers[:-1]:
            x = self.activate(self.affine(x, layer))
        return self.affine(x, layers[-1])


@jax.custom_jvp
def tanh(x: Array) -> Array:
    """One instruction, which rounds no more than the next matrix product will."""
    return jnp.tanh(x) if tiles.interpreting.value else triton.approx_tanh(x)


tanh.defjvps(lambda dx, y, x: dx * (1 - y * y))


def has_wide_input(layers: list[Layer]) -> bool:
    return layers[0].kernel is not None and layers[0].kernel.shape[0] > WIDEST_INPUT


def as_vector(layers: list[Layer]) -> Array:
    return jnp.concatenate([leaf.ravel() for leaf in jax.tree.leaves(layers)])


def stored_in(refs: list[Any], like: list[Layer], offset: Array | int = 0) -> list[Layer]:
    """`refs` has one for each array, or one for them all `as_vector`."""
    leaves, structure = jax.tree.flatten(like)
    shapes = [leaf.shape for leaf in leaves]
    if len(refs) > 1:
        return jax.tree.unflatten(structure, map(Stored, refs, shapes))
    starts = itertools.accumulate((leaf.size for leaf in leaves), initial=offset)
    return jax.tree.unflatten(structure, map(Stored, itertools.repeat(refs[0]), shapes, starts))


def load(stored: list[Layer]) -> list[Layer]:
    return [Layer(bias.load(), kernel and kernel.load()) for bias, kernel in stored]
