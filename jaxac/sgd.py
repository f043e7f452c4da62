"""Epochs of minibatch gradient descent."""

import functools
from collections.abc import Callable
from typing import TypeAlias

import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree

from jaxac import slices
from jaxac.parallel import mean_over_shards
from jaxac.shuffle import permutations
from jaxac.types import Array, Key, Metrics, PyTree, Scalar

# (params, observations, the samples' other data) -> each sample's loss and metrics
Loss: TypeAlias = Callable[[PyTree, Array, PyTree], tuple[Array, Metrics]]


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

    # As one vector, the parameters cost each operation on them one kernel.
    flat, unflatten = ravel_pytree(params)

    def gradient_of(flat: Array, obs: Array, packed: Array) -> tuple[Array, Metrics]:
        def mean_loss(flat: Array) -> tuple[Array, Metrics]:
            losses, metrics = loss(unflatten(flat), obs, jax.vmap(unpack)(packed))
            return losses.mean(), {k: v.mean(dtype=jnp.float32) for k, v in metrics.items()}

        return jax.grad(mean_loss, has_aux=True)(flat)

    def gradient_at(flat: Array, rows: Array) -> tuple[Array, Metrics]:
        return gradient_of(flat, _take(obs, rows), _take(packed, rows))

    def step(
        carry: tuple[Array, PyTree], rows: Array | None
    ) -> tuple[tuple[Array, PyTree], Metrics]:
        flat, opt_state = carry
        if rows is None:
            function, arrays = functools.partial(gradient_of, flat), [obs, packed]
        else:
            function, arrays = functools.partial(gradient_at, flat), [rows]
        gradient, metrics = slices.mean_over(function, arrays, slices.rows_for(obs))
        gradient, norm = clip_by_norm(mean_over_shards(gradient, shards), max_grad_norm)
        updates, opt_state = optimizer.update(unflatten(gradient), opt_state, unflatten(flat))
        return (flat + ravel_pytree(updates)[0], opt_state), metrics | {"gradient_norm": norm}

    order = None
    if minibatches > 1:
        order = permutations(key, epochs, len(obs)).reshape(epochs * minibatches, -1)
    (flat, opt_state), metrics = jax.lax.scan(
        step, (flat, opt_state), order, length=epochs * minibatches
    )
    return unflatten(flat), opt_state, jax.tree.map(jnp.mean, metrics)


def clip_by_norm(gradient: Array, max_norm: Scalar) -> tuple[Array, Array]:
    """The clipped gradient and its former norm. Differentiable at 0 and at an infinite limit."""
    norm = jnp.sqrt(jnp.square(gradient).sum() + 1e-30)
    return gradient * (jnp.minimum(norm, max_norm) / norm), norm


def _take(array: Array, rows: Array) -> Array:
    return array.at[rows].get(mode="promise_in_bounds", unique_indices=True)
