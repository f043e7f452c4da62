"""Uniformly random orthonormal columns, from matrix products alone.

A QR decomposition is slow under `vmap`. On a CPU it also leaves LAPACK's threads spinning for a
tenth of a second, on the cores that training needs.
"""

import functools

import jax
import jax.numpy as jnp

from jaxac.types import Array

_MOST_PADDED = 2**20  # rows × columns²
_product = functools.partial(jnp.matmul, precision="highest")


def each_orthonormal(matrices: list[Array]) -> list[Array]:
    """The small ones go as one padded batch, since they take longer to compile than to compute."""
    small = {i: x for i, x in enumerate(matrices) if x.size * x.shape[1] <= _MOST_PADDED}
    height = max((len(x) for x in small.values()), default=0)
    width = max((x.shape[1] for x in small.values()), default=0)

    def padded(x: Array) -> Array:
        rows, columns = x.shape
        later_axes = jnp.eye(height, width, dtype=x.dtype) * (jnp.arange(width) >= columns)
        return later_axes + jnp.pad(x, [(0, height - rows), (0, width - columns)])

    done: dict[int, Array] = {}
    if small:
        batch = jax.vmap(orthonormal)(jnp.stack([*map(padded, small.values())]))
        done = dict(zip(small, batch, strict=True))
    return [
        done[i][: len(x), : x.shape[1]] if i in done else orthonormal(x)
        for i, x in enumerate(matrices)
    ]


def orthonormal(normals: Array) -> Array:
    """From standard normal draws, with no more columns than rows.

    The reflections that a QR decomposition of such draws would find are independent, so each is
    made from its own column (Stewart, 1980). Their product is I − V A⁻¹ Vᵀ, where A is the upper
    triangle of VᵀV with half its diagonal (Joffrain et al., 2006).
    """
    columns, diagonal = jnp.tril(normals), normals.diagonal()
    axes = jnp.eye(len(normals), len(diagonal), dtype=normals.dtype)
    lengths, signs = jnp.linalg.norm(columns, axis=0), jnp.where(diagonal < 0, -1, 1)
    # Each has the squared length 2, so that the diagonal of A is 1.
    mirrors = (columns + signs * lengths * axes) / jnp.sqrt(lengths * (lengths + abs(diagonal)))
    inverse = _inverse_with_unit_diagonal(jnp.triu(_product(mirrors.T, mirrors), 1))
    return signs * (_product(mirrors, _product(inverse, mirrors[: len(inverse)].T)) - axes)


def _inverse_with_unit_diagonal(above: Array) -> Array:
    """Newton's iteration. Each turn doubles the number of diagonals that are exact."""

    def improve(_: int, inverse: Array) -> Array:
        return inverse + _product(inverse, identity - inverse - _product(above, inverse))

    identity = jnp.eye(len(above), dtype=above.dtype)
    return jax.lax.fori_loop(1, (len(above) - 1).bit_length(), improve, identity - above)
