"""Uniformly random orthonormal columns, from matrix products alone.

A QR decomposition is slow under `vmap`. On a CPU it also leaves LAPACK's threads spinning for a
tenth of a second, on the cores that training needs.
"""

import functools

import jax
import jax.numpy as jnp

from jaxac.types import Array

_product = functools.partial(jnp.matmul, precision="highest")


def orthonormal(normals: Array) -> Array:
    """From standard normal draws, with no more columns than rows.

    The reflections that a QR decomposition of such draws would find are independent, so each is
    made from its own column (Stewart, 1980). Their product is I − V A⁻¹ Vᵀ, where A is the upper
    triangle of VᵀV with half its diagonal (Joffrain et al., 2006).
    """
    columns = normals.shape[1]
    axes = jnp.eye(*normals.shape, dtype=normals.dtype)
    signs = jnp.where(normals.diagonal() < 0, -1, 1)
    # With each of squared length 2, the diagonal of A is 1.
    mirrors = 2**0.5 * _unit_columns(_unit_columns(jnp.tril(normals)) + signs * axes)
    inverse = _inverse_with_unit_diagonal(jnp.triu(_product(mirrors.T, mirrors), 1))
    return signs * (_product(mirrors, _product(inverse, mirrors[:columns].T)) - axes)


def _unit_columns(matrix: Array) -> Array:
    return matrix * jax.lax.rsqrt(jnp.square(matrix).sum(0))


def _inverse_with_unit_diagonal(above: Array) -> Array:
    """Newton's iteration. Each turn doubles the number of diagonals that are exact."""

    def improve(_: int, inverse: Array) -> Array:
        return inverse + _product(inverse, identity - inverse - _product(above, inverse))

    identity = jnp.eye(len(above), dtype=above.dtype)
    return jax.lax.fori_loop(1, (len(above) - 1).bit_length(), improve, identity - above)
