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

    def add(total: PyTree, numbered: tuple[Array, PyTree]) -> tuple[PyTree, None]:
        return jax.tree.map(jnp.add, total, _if_used(one, used_rows)(numbered)), None

    def sliced(*slices: PyTree) -> PyTree:
        firsts, _ = numbered = _numbered(slices)
        zeros = zeros_like_result(one, *jax.tree.map(lambda leaf: leaf[0], slices))
        total, _ = jax.lax.scan(add, zeros, numbered)
        return jax.tree.map(lambda leaf: leaf / len(firsts), total)

    return _sliced_on_cpu(function, sliced, arrays, most_rows)


def map_over(
    function: Callable[..., Array], arrays: Sequence[PyTree], used_rows: Array | None = None
) -> Array:
    """`function(*arrays)`, which gives a number for each row. From `used_rows` on, it may be 0."""

    def sliced(*slices: PyTree) -> Array:
        return jax.lax.map(_if_used(function, used_rows), _numbered(slices)).reshape(-1)

    return _sliced_on_cpu(function, sliced, arrays, rows_for(arrays))


def _numbered(slices: PyTree) -> tuple[Array, PyTree]:
    """Each slice with the number of its first row."""
    count, size = jax.tree.leaves(slices)[0].shape[:2]
    return jnp.arange(count) * size, slices


def _if_used(function: Callable[..., PyTree], used_rows: Array | None) -> Callable[..., PyTree]:
    def of_slice(numbered: tuple[Array, PyTree]) -> PyTree:
        first, rows = numbered
        if used_rows is None:
            return function(*rows)
        return zeros_unless(first < used_rows, function, *rows)

    return of_slice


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
