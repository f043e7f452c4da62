"""On a CPU, works through a batch in slices, so that activations stay in the cache."""

import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp

from jaxac.parallel import zeros_like_result, zeros_unless
from jaxac.types import Array, PyTree

_FEWEST_ROWS = 64


def largest_divisor(number: int, most: int) -> int:
    return max((size for size in range(1, most + 1) if number % size == 0), default=1)


def rows_for(obs: PyTree) -> int:
    """The most rows in a slice. A lone device takes more, if narrow, for its threads to share."""
    is_narrow = sum(math.prod(leaf.shape[1:]) for leaf in jax.tree.leaves(obs)) <= 64
    return 2048 if is_narrow and jax.local_device_count() == 1 else 512


def mean_over(
    function: Callable[..., PyTree],
    arrays: Sequence[PyTree],
    most_rows: int,
    used_rows: Array | None = None,
) -> PyTree:
    """`function(*arrays)`, which must be a mean over rows. Those from `used_rows` on add zero."""
    one = jax.jit(function)

    def add(total: PyTree, inputs: tuple[Array, tuple[Array, ...]]) -> tuple[PyTree, None]:
        first, rows = inputs
        term = one(*rows) if used_rows is None else zeros_unless(first < used_rows, one, *rows)
        return jax.tree.map(jnp.add, total, term), None

    def sliced(*slices: PyTree) -> PyTree:
        count, size = jax.tree.leaves(slices)[0].shape[:2]
        zeros = zeros_like_result(one, *jax.tree.map(lambda leaf: leaf[0], slices))
        total, _ = jax.lax.scan(add, zeros, (jnp.arange(count) * size, slices))
        return jax.tree.map(lambda leaf: leaf / count, total)

    return _sliced_on_cpu(function, sliced, arrays, most_rows)


def map_over(function: Callable[..., Array], arrays: Sequence[PyTree]) -> Array:
    """`function(*arrays)`, which must give one number for each row."""

    def sliced(*slices: PyTree) -> Array:
        return jax.lax.map(lambda rows: function(*rows), slices).reshape(-1)

    return _sliced_on_cpu(function, sliced, arrays, rows_for(arrays))


def _sliced_on_cpu(
    whole: Callable[..., PyTree],
    sliced: Callable[..., PyTree],
    arrays: Sequence[PyTree],
    most_rows: int,
) -> PyTree:
    rows = len(jax.tree.leaves(arrays)[0])
    size = largest_divisor(rows, most_rows)
    if size == rows or size < _FEWEST_ROWS:
        return whole(*arrays)

    def in_slices(array: Array) -> Array:
        return array.reshape(-1, size, *array.shape[1:])

    return jax.lax.platform_dependent(
        *arrays,
        cpu=lambda *arrays: sliced(*jax.tree.map(in_slices, arrays)),
        default=whole,
    )
