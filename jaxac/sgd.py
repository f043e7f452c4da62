"""Epochs of minibatch gradient descent, and the slicing that keeps it in a CPU's cache."""

from collections.abc import Callable
from typing import TypeAlias

import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree

from jaxac.parallel import mean_over_shards, varying_like
from jaxac.shuffle import permutations
from jaxac.types import Array, Key, Metrics, PyTree, Scalar

# (params, observations, the samples' other data) -> each sample's loss and metrics
Loss: TypeAlias = Callable[[PyTree, Array, PyTree], tuple[Array, Metrics]]


_SLICE_ROWS = 512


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

    def step(
        carry: tuple[Array, PyTree], rows: Array | None
    ) -> tuple[tuple[Array, PyTree], Metrics]:
        flat, opt_state = carry
        if rows is None:
            gradient, metrics = mean_over_slices(lambda *x: gradient_of(flat, *x), obs, packed)
        else:
            gradient, metrics = mean_over_slices(
                lambda rows: gradient_of(flat, _take(obs, rows), _take(packed, rows)), rows
            )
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
