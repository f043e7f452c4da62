"""Starts kernels, and moves their tiles to and from memory.

A kernel sees every array flat. A tile's sides are powers of two, and its padding is zero.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl
from jax.experimental.pallas import triton

from jaxac.types import Array, PyTree

SHORTEST_SIDE = 16  # that a matrix product takes

# Runs kernels as plain JAX, so that they can be tested without a GPU.
interpreting = jax.make_user_context(False)


def launch(
    kernel: Callable[..., None],
    programs: int,
    inputs: Sequence[PyTree],
    outputs: PyTree,
) -> PyTree:
    """Calls `kernel(*inputs, outputs)` once for each program. `outputs` are shapes and dtypes."""
    varying = jax.typeof(jax.tree.leaves(inputs)[0]).manual_axis_type
    flat = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct((x.size,), x.dtype, manual_axis_type=varying), outputs
    )
    call = pl.pallas_call(
        kernel,
        [flat],
        grid=(programs,),
        name=kernel.__name__,
        interpret=interpreting.value,
        compiler_params=triton.CompilerParams(num_warps=4, num_stages=1),
    )
    (results,) = call(*jax.tree.map(jnp.ravel, inputs))
    return jax.tree.map(lambda result, like: result.reshape(like.shape), results, outputs)


def side_for(size: int) -> int:
    return max(pl.next_power_of_2(size), SHORTEST_SIDE)


def span(count: int, first: Array | int = 0) -> Array:
    return first + jnp.arange(count, dtype=jnp.int32)


class Stored(NamedTuple):
    """A row-major array that lies in `ref` from `offset` on."""

    ref: Any
    shape: tuple[int, ...]
    offset: Array | int = 0

    def load(self, *indices: Array) -> Array:
        """The tile at these indices along the first axes, and along the others all of it."""
        window, mask = self._window(indices)
        return triton.load(window, mask=mask, other=0)

    def store(self, tile: Array, *indices: Array) -> None:
        window, mask = self._window(indices)
        triton.store(window, tile, mask=mask)

    def _window(self, indices: tuple[Array, ...]) -> tuple[Any, Array]:
        indices += tuple(span(side_for(size)) for size in self.shape[len(indices) :])
        if len(indices) == 1:
            return self.ref.at[self.offset + indices[0]], indices[0] < self.shape[0]
        row, column, (height, width) = indices[0][:, None], indices[1][None], self.shape
        return self.ref.at[self.offset + row * width + column], (row < height) & (column < width)


class Blocks(NamedTuple):
    """Rows in blocks of one tile, of which each program takes several in turn."""

    rows: int
    each: int
    programs: int

    @classmethod
    def of(cls, rows: int, most_rows: int, most_programs: int, fewest_each: int = 2) -> "Blocks":
        size = min(side_for(rows), most_rows)
        count = pl.cdiv(rows, size)
        each = min(max(pl.cdiv(count, most_programs), fewest_each), count)
        return cls(size, each, pl.cdiv(count, each))

    def indexer(self) -> Callable[[Array | int], Array]:
        """From the number of one of this program's blocks to its rows."""
        first = pl.program_id(0) * self.each
        return lambda block: span(self.rows, (first + block) * self.rows)
