"""Makes a matrix's columns orthonormal, in the way that is fast for many runs on each platform."""

import jax
import jax.numpy as jnp

from jaxac.types import Array

_MOST_COLUMNS_ONE_BY_ONE = 128


def orthonormal(matrix: Array) -> Array:
    """The Q of `matrix` = QR in which R has a positive diagonal."""
    # On a CPU, jaxlib 0.10 deadlocks if two batched QRs overlap.
    one_at_a_time = jax.custom_batching.sequential_vmap(_by_qr)
    # On a GPU, a batched QR calls cuSOLVER once for each run.
    elsewhere = gram_schmidt if matrix.shape[1] <= _MOST_COLUMNS_ONE_BY_ONE else _by_qr
    return jax.lax.platform_dependent(matrix, cpu=one_at_a_time, default=elsewhere)


def gram_schmidt(matrix: Array) -> Array:
    """Takes each column in turn out of the later ones."""
    position = jnp.arange(matrix.shape[1])

    def take_out(i: Array, q: Array) -> Array:
        column = jax.lax.dynamic_index_in_dim(q, i, 1)
        overlaps = (column * q).sum(0)
        return q - jnp.where(position > i, overlaps / overlaps[i], 0) * column

    q = jax.lax.fori_loop(0, len(position) - 1, take_out, matrix)
    return q / jnp.linalg.norm(q, axis=0)


def _by_qr(matrix: Array) -> Array:
    q, r = jnp.linalg.qr(matrix)
    return q * jnp.sign((r * jnp.eye(len(r), dtype=r.dtype)).sum(0))
