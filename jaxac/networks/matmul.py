"""A dense layer's matrix product, with a weight gradient that is fast on a CPU."""

import jax
import jax.numpy as jnp

from jaxac.types import Array


@jax.custom_jvp
def matmul(x: Array, weights: Array) -> Array:
    """`x @ weights`, for rows `x`."""
    return x @ weights


@matmul.defjvp
def _matmul_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    (x, weights), (dx, dweights) = primals, tangents
    by_weights = jax.lax.platform_dependent(x, dweights, cpu=_transposed_first, default=jnp.matmul)
    return x @ weights, dx @ weights + by_weights


def _transposed_first(x: Array, dweights: Array) -> Array:
    """`x @ dweights`, such that its gradient xᵀg makes the narrower operand's transpose for real.

    XLA's fast CPU kernel cannot read its left operand transposed. Without the barrier, XLA folds
    the transpose into the product and falls back on a kernel that takes three times as long.
    """
    barrier = jax.lax.optimization_barrier
    inputs, outputs = dweights.shape
    if inputs <= outputs:
        return jnp.einsum("ib,io->bo", barrier(x.T), dweights)
    return barrier(jnp.einsum("oi,bi->ob", barrier(dweights.T), x)).T
