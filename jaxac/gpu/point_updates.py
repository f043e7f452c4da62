"""Turns an environment's `grid.at[y, x].set(value)` into a select over the whole grid.

A scatter is a kernel of its own and splits the step in two, while a select fuses with the rest.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend import core

from jaxac.gpu import jaxprs
from jaxac.types import Array, PyTree

_LARGEST_GRID = 4096
_COMBINE = {"scatter": lambda old, new: new, "scatter-add": operator.add}


def as_selects(function: Callable[..., PyTree]) -> Callable[..., PyTree]:
    """`function`, which must not be vmapped yet, with the same results."""

    def rewritten(*args: PyTree) -> PyTree:
        traced, shapes = jax.make_jaxpr(function, return_shape=True)(*args)
        results = jaxprs.run(traced.jaxpr, [*traced.consts, *jax.tree.leaves(args)], _apply)
        return jax.tree.unflatten(jax.tree.structure(shapes), map(jnp.asarray, results))

    return rewritten


def _apply(step: core.JaxprEqn, inputs: list[Any]) -> list[Any]:
    primitive = step.primitive
    if primitive.name in _COMBINE and _is_point_update(*inputs, **step.params):
        grid, index, value = inputs
        axes = step.params["dimension_numbers"].scatter_dims_to_operand_dims
        new = jnp.broadcast_to(_COMBINE[primitive.name](grid, jnp.reshape(value, ())), grid.shape)
        return [jax.lax.select(_mask(grid.shape, dict(zip(axes, index, strict=True))), new, grid)]
    results = primitive.bind(*inputs, **primitive.get_bind_params(step.params))
    return results if primitive.multiple_results else [results]


def _is_point_update(grid: Array, index: Array, value: Array, mode: Any, **_: Any) -> bool:
    """One entry of a small array, where an index out of bounds changes nothing."""
    is_one_entry = jnp.size(value) == 1 and index.shape == (grid.ndim,)
    drops = mode == jax.lax.GatherScatterMode.FILL_OR_DROP
    return is_one_entry and drops and grid.ndim > 0 and grid.size <= _LARGEST_GRID


def _mask(shape: tuple[int, ...], position: dict[int, Array]) -> Array:
    matches = (
        jax.lax.broadcasted_iota(jnp.int32, shape, axis) == i for axis, i in position.items()
    )
    return functools.reduce(operator.and_, matches)
