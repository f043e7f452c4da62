"""A dense layer's matrix product, with a weight gradient that is fast on a CPU."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxac.types import Array


def matmul(x: Array, weights: Array, dtype: Any = jnp.float32) -> Array:
    """`x @ weights`, for rows `x`."""
    return _matmul(x, weights) if dtype == jnp.float32 else product(x, weights, dtype)


def product(a: Array, b: Array, dtype: Any) -> Array:
    """Of operands rounded to `dtype`, summed in float32."""
    return jax.lax.dot(a.astype(dtype), b.astype(dtype), preferred_element_type=jnp.float32)


@jax.custom_jvp
def _matmul(x: Array, weights: Array) -> Array:
    return x @ weights


@_matmul.defjvp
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
