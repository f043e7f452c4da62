"""A dense layer's matrix product, in the forms that are fast on a CPU."""

import functools
from typing import Any

import jax
import jax.numpy as jnp

from jaxac.parallel import is_divided
from jaxac.types import Array

_FEW, _LEAST_REDUCED_BY_LIBRARY = 8, 4096


def matmul(x: Array, weights: Array, dtype: Any = jnp.float32) -> Array:
    """`x @ weights`, for rows `x`."""
    return _matmul(x, weights) if dtype == jnp.float32 else product(x, weights, dtype)


def product(a: Array, b: Array, dtype: Any) -> Array:
    """Of operands rounded to `dtype`, summed in float32."""
    return jax.lax.dot(a.astype(dtype), b.astype(dtype), preferred_element_type=jnp.float32)


@jax.custom_jvp
def _matmul(x: Array, weights: Array) -> Array:
    """Written out, a tiny product fuses with what is around it, and saves a call to a library."""
    (rows, inputs), outputs = x.shape, weights.shape[1]
    # One row is mostly one of very many under `vmap`.
    if jax.export.is_symbolic_dim(rows) or not 1 < rows <= _FEW:
        return x @ weights
    if 0 < inputs <= _FEW:
        return functools.reduce(jnp.add, (x[:, i, None] * weights[i] for i in range(inputs)))
    is_tiny = outputs <= _FEW and x.size * outputs < _LEAST_REDUCED_BY_LIBRARY
    return (x[:, None] * weights.T).sum(-1) if is_tiny else x @ weights


@_matmul.defjvp
def _matmul_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    (x, weights), (dx, dweights) = primals, tangents
    by_weights = jax.lax.platform_dependent(x, dweights, cpu=_transposed_first, default=jnp.matmul)
    return _matmul(x, weights), dx @ weights + by_weights


def _transposed_first(x: Array, dweights: Array) -> Array:
    """`x @ dweights`, such that its gradient xᵀg makes the narrower operand's transpose for real.

    XLA's fast CPU kernel cannot read its left operand transposed. Without the barrier, XLA folds
    the transpose into the product and falls back on a kernel that takes three times as long.
    """
    inputs, outputs = dweights.shape
    if inputs <= outputs:
        return jnp.einsum("ib,io->bo", _in_memory(x.T), dweights)
    return _in_memory(jnp.einsum("oi,bi->ob", jax.lax.optimization_barrier(dweights.T), x)).T


def _in_memory(matrix: Array) -> Array:
    """Flat, since XLA would keep a matrix in its old layout and then copy it a second time."""
    stored = jax.lax.optimization_barrier(matrix if is_divided(matrix) else matrix.ravel())
    return stored.reshape(matrix.shape)
