"""The kernel for an MLP's outputs."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl

from jaxac.gpu import tiles
from jaxac.gpu.layers import Arithmetic, Layer, has_wide_input, load, stored_in
from jaxac.gpu.tiles import Blocks, Stored, span
from jaxac.networks.matmul import product
from jaxac.types import Array

# So few rows go in the smallest blocks, which end soonest, and may have an input of any width.
FEW_ROWS = 64
_BLOCK_ROWS, _MOST_PROGRAMS, _COLUMNS_AT_A_TIME = 64, 1056, 128


def forward(
    arithmetic: Arithmetic, layers: list[Layer], weights: list[Array], rows: Array
) -> Array:
    """`weights` are the arrays of `layers`, or one vector of them all."""
    blocks = Blocks.of(len(rows), _BLOCK_ROWS, _MOST_PROGRAMS)
    if len(rows) <= FEW_ROWS:
        blocks = Blocks.of(len(rows), tiles.SHORTEST_SIDE, _MOST_PROGRAMS, fewest_each=1)
    like = jax.ShapeDtypeStruct((len(rows), layers[-1].bias.size), jnp.float32)

    def mlp_forward(weight_refs: list[Any], rows_ref: Any, out_ref: Any) -> None:
        inputs, stored, wide = Stored(rows_ref, rows.shape), stored_in(weight_refs, layers), None
        if has_wide_input(layers):
            wide, stored[0] = stored[0].kernel, stored[0]._replace(kernel=None)
        loaded, rows_of = load(stored), blocks.indexer()

        @pl.loop(0, blocks.each)
        def _(block: Array) -> None:
            at = rows_of(block)
            x = inputs.load(at) if wide is None else _in_parts(inputs, at, wide, arithmetic.dtype)
            Stored(out_ref, like.shape).store(arithmetic.outputs(x, loaded), at)

    return tiles.launch(mlp_forward, blocks.programs, [weights, rows], like)


def _in_parts(inputs: Stored, rows: Array, kernel: Stored, dtype: Any) -> Array:
    """The product of some rows with a kernel that is too tall for one tile."""
    starts = range(0, kernel.shape[0], _COLUMNS_AT_A_TIME)
    parts = (span(_COLUMNS_AT_A_TIME, start) for start in starts)
    terms = (product(inputs.load(rows, part), kernel.load(part), dtype) for part in parts)
    return functools.reduce(jnp.add, terms)
