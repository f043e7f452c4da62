"""On a CPU, works through a batch in slices, so that activations stay in the cache."""

import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp

from jaxac.parallel import varying_like
from jaxac.types import Array, PyTree

_FEWEST_ROWS = 64


def rows_for(obs: Array) -> int:
    """The most rows in a slice. A lone device takes more, if narrow, for its threads to share."""
    is_narrow = math.prod(obs.shape[1:]) <= 64
    return 2048 if is_narrow and jax.local_device_count() == 1 else 512


def mean_over(function: Callable[..., PyTree], arrays: Sequence[Array], most_rows: int) -> PyTree:
    """`function(*arrays)`, which must be a mean over the arrays' rows."""

    def sliced(*slices: Array) -> PyTree:
        one = jax.jit(function)
        shapes = one.eval_shape(*(array[0] for array in slices))
        zeros = varying_like(jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), shapes), arrays)
        total, _ = jax.lax.scan(
            lambda total, rows: (jax.tree.map(jnp.add, total, one(*rows)), None), zeros, slices
        )
        return jax.tree.map(lambda leaf: leaf / len(slices[0]), total)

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
    size = max(size for size in range(1, most_rows + 1) if rows % size == 0)
    if size == rows or size < _FEWEST_ROWS:
        return whole(*arrays)
    return jax.lax.platform_dependent(
        *arrays,
        cpu=lambda *arrays: sliced(*(x.reshape(-1, size, *x.shape[1:]) for x in arrays)),
        default=whole,
    )
