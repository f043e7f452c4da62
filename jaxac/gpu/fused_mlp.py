"""An MLP as two kernels, forward and backward, whose activations never reach the GPU's memory.

The loss between them is plain JAX, so every agent has one loss for all devices.
"""

import functools
from collections.abc import Sequence

import jax
from jax.extend import core

from jaxac.gpu import tiles
from jaxac.gpu.layers import (
    MOST_HIDDEN_LAYERS,
    WIDEST_LAYER,
    Arithmetic,
    Layer,
    as_vector,
    has_wide_input,
)
from jaxac.gpu.mlp_backward import Wanted, backward
from jaxac.gpu.mlp_forward import FEW_ROWS, forward
from jaxac.networks.matmul import product
from jaxac.types import Array, PyTree

# While a rollout is traced to become one kernel, an MLP is this one operation.
as_one_operation = jax.make_user_context(False)
OPERATION = core.Primitive("jaxac_mlp")


@OPERATION.def_abstract_eval
def _shape_of_outputs(rows: PyTree, *weights: PyTree, arithmetic: Arithmetic) -> PyTree:
    return rows.update(shape=(rows.shape[0], weights[-2].size))


def fits(widths: Sequence[int], rows: int, needs_whole_tiles: bool) -> bool:
    """`needs_whole_tiles` is for an activation that looks at a whole row, and so at its padding."""
    hidden = widths[1:-1]
    if needs_whole_tiles and any(width != tiles.side_for(width) for width in hidden):
        return False
    is_addressable = 0 < rows * WIDEST_LAYER < 2**31
    is_small = 0 < len(hidden) <= MOST_HIDDEN_LAYERS and max(widths[1:]) <= WIDEST_LAYER
    return is_addressable and is_small


def apply(arithmetic: Arithmetic, layers: list[Layer], rows: Array) -> Array:
    if as_one_operation.value:
        return OPERATION.bind(rows, *jax.tree.leaves(layers), arithmetic=arithmetic)
    if has_wide_input(layers) and len(rows) > FEW_ROWS:
        layers, rows = _after_first_product(arithmetic, layers, rows)
    return _mlp(arithmetic, layers, rows)


def _after_first_product(
    arithmetic: Arithmetic, layers: list[Layer], rows: Array
) -> tuple[list[Layer], Array]:
    """XLA makes a wide first product, and its derivative. The kernels go on from there."""
    (bias, kernel), *others = layers
    return [Layer(bias, None), *others], product(rows, kernel, arithmetic.dtype)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _mlp(arithmetic: Arithmetic, layers: list[Layer], rows: Array) -> Array:
    # Acting has few rows and separate arrays. Learning has many, and slices of one vector.
    weights = jax.tree.leaves(layers) if len(rows) <= FEW_ROWS else [as_vector(layers)]
    return forward(arithmetic, layers, weights, rows)


def _mlp_with_residuals(arithmetic: Arithmetic, *args: PyTree) -> tuple[Array, PyTree]:
    wanted = Wanted(*(any(x.perturbed for x in jax.tree.leaves(arg)) for arg in args))
    layers, rows = jax.custom_derivatives.custom_vjp_primal_tree_values(args)
    # These are slices of the optimiser's vector. XLA makes them one slice, and so one copy.
    return forward(arithmetic, layers, [as_vector(layers)], rows), (layers, rows, wanted)


def _mlp_pull_back(arithmetic: Arithmetic, residuals: PyTree, cotangent: Array) -> PyTree:
    layers, rows, wanted = residuals
    if not has_wide_input(layers):
        return backward(arithmetic, layers, rows, cotangent, wanted)
    first_product = functools.partial(_after_first_product, arithmetic)
    (layers, rows), pull_back = jax.vjp(first_product, layers, rows)
    return pull_back(backward(arithmetic, layers, rows, cotangent, Wanted()))


_mlp.defvjp(_mlp_with_residuals, _mlp_pull_back, symbolic_zeros=True)
