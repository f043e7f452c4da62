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


def rows_for(obs: Array) -> int:
    """The most rows in a slice. A lone device takes more, if narrow, for its threads to share."""
    is_narrow = math.prod(obs.shape[1:]) <= 64
    return 2048 if is_narrow and jax.local_device_count() == 1 else 512


def mean_over(
    function: Callable[..., PyTree],
    arrays: Sequence[Array],
    most_rows: int,
    used_rows: Array | None = None,
) -> PyTree:
    """`function(*arrays)`, which must be a mean over rows. Those from `used_rows` on add zero."""
    one = jax.jit(function)

    def add(total: PyTree, inputs: tuple[Array, tuple[Array, ...]]) -> tuple[PyTree, None]:
        first, rows = inputs
        term = one(*rows) if used_rows is None else zeros_unless(first < used_rows, one, *rows)
        return jax.tree.map(jnp.add, total, term), None

    def sliced(*slices: Array) -> PyTree:
        count, size = slices[0].shape[:2]
        zeros = zeros_like_result(one, *(array[0] for array in slices))
        total, _ = jax.lax.scan(add, zeros, (jnp.arange(count) * size, slices))
        return jax.tree.map(lambda leaf: leaf / count, total)

    return _sliced_on_cpu(function, sliced, arrays, most_rows)


def map_over(function: Callable[[Array], Array], obs: Array) -> Array:
    """`function(obs)`, which must give one number for each row."""
    return _sliced_on_cpu(
        function, lambda slices: jax.lax.map(function, slices).reshape(-1), [obs], rows_for(obs)
    )


def _sliced_on_cpu(
    whole: Callable[..., PyTree],
    sliced: Callable[..., PyTree],
    arrays: Sequence[Array],
    most_rows: int,
) -> PyTree:
    rows = len(arrays[0])
    size = largest_divisor(rows, most_rows)
    if size == rows or size < _FEWEST_ROWS:
        return whole(*arrays)
    return jax.lax.platform_dependent(
        *arrays,
        cpu=lambda *arrays: sliced(*(x.reshape(-1, size, *x.shape[1:]) for x in arrays)),
        default=whole,
    )
