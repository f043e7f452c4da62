"""Epochs of minibatch gradient descent, and the slicing that keeps it in a CPU's cache."""

from collections.abc import Callable
from typing import TypeAlias

import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree

from jaxac.optimizers import clip_by_global_norm
from jaxac.parallel import mean_over_shards, varying_like
from jaxac.shuffle import permutations
from jaxac.types import Array, Key, Metrics, PyTree, Scalar

# (params, observations, the samples' other data) -> each sample's loss and metrics
Loss: TypeAlias = Callable[[PyTree, Array, PyTree], tuple[Array, Metrics]]

import os

_SLICE_ROWS = int(os.environ.get("SL", 1024))


def descend(
    loss: Loss,
    optimizer: optax.GradientTransformation,
    params: PyTree,
    opt_state: PyTree,
    obs: Array,
    data: PyTree,
    key: Key,
    *,
    epochs: int,
    minibatches: int,
    max_grad_norm: Scalar,
    shards: int = 1,
) -> tuple[PyTree, PyTree, Metrics]:
    """Minimises the mean of `loss` over the rows of `obs` and `data`.

    Returns new parameters, the optimiser's state, and metrics averaged over the gradient steps.
    """
    # Packed into one array, all of `data` costs a minibatch one gather.
    _, unpack = ravel_pytree(jax.tree.map(lambda leaf: leaf[0], data))
    packed = jax.vmap(lambda row: ravel_pytree(row)[0])(data)

    def gradient_of(params: PyTree, obs: Array, packed: Array) -> tuple[PyTree, Metrics]:
        def mean_loss(params: PyTree) -> tuple[Array, Metrics]:
            losses, metrics = loss(params, obs, jax.vmap(unpack)(packed))
            return losses.mean(), {k: v.mean(dtype=jnp.float32) for k, v in metrics.items()}

        return jax.grad(mean_loss, has_aux=True)(params)

    def step(
        carry: tuple[PyTree, PyTree], rows: Array | None
    ) -> tuple[tuple[PyTree, PyTree], Metrics]:
        params, opt_state = carry
        if rows is None:
            gradient, metrics = mean_over_slices(lambda *x: gradient_of(params, *x), obs, packed)
        else:
            gradient, metrics = mean_over_slices(
                lambda rows: gradient_of(params, _take(obs, rows), _take(packed, rows)), rows
            )
        gradient, norm = clip_by_global_norm(mean_over_shards(gradient, shards), max_grad_norm)
        updates, opt_state = optimizer.update(gradient, opt_state, params)
        return (optax.apply_updates(params, updates), opt_state), metrics | {"gradient_norm": norm}

    order = None
    if minibatches > 1:
        order = permutations(key, epochs, len(obs)).reshape(epochs * minibatches, -1)
    (params, opt_state), metrics = jax.lax.scan(
        step, (params, opt_state), order, length=epochs * minibatches
    )
    return params, opt_state, jax.tree.map(jnp.mean, metrics)


def _take(array: Array, rows: Array) -> Array:
    return array.at[rows].get(mode="promise_in_bounds", unique_indices=True)


def mean_over_slices(function: Callable[..., PyTree], *arrays: Array) -> PyTree:
    """`function(*arrays)`, which must be a mean over the arrays' rows."""

    def sliced(slices: tuple[Array, ...]) -> PyTree:
        one = jax.jit(function)
        shapes = one.eval_shape(*(array[0] for array in slices))
        zeros = varying_like(jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), shapes), arrays)
        total, _ = jax.lax.scan(
            lambda total, rows: (jax.tree.map(jnp.add, total, one(*rows)), None), zeros, slices
        )
        return jax.tree.map(lambda leaf: leaf / len(slices[0]), total)

    return _sliced_on_cpu(function, sliced, arrays)


def map_over_slices(function: Callable[[Array], Array], array: Array) -> Array:
    """`function(array)`, which must give one number for each row."""
    return _sliced_on_cpu(
        function, lambda slices: jax.lax.map(function, *slices).reshape(-1), (array,)
    )


def _sliced_on_cpu(
    whole: Callable[..., PyTree],
    sliced: Callable[[tuple[Array, ...]], PyTree],
    arrays: tuple[Array, ...],
) -> PyTree:
    rows = len(arrays[0])
    size = max(size for size in range(1, _SLICE_ROWS + 1) if rows % size == 0)
    if size == rows or size < _SLICE_ROWS // 8:
        return whole(*arrays)
    return jax.lax.platform_dependent(
        *arrays,
        cpu=lambda *arrays: sliced(tuple(x.reshape(-1, size, *x.shape[1:]) for x in arrays)),
        default=whole,
    )
