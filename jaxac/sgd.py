"""Epochs of minibatch gradient descent."""

import functools
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree

from jaxac import slices
from jaxac.parallel import mean_over_shards, zeros_like_result, zeros_unless
from jaxac.shuffle import permutations
from jaxac.types import Array, Key, Metrics, PyTree, Scalar

# (params, observations, the samples' other data) -> each sample's loss and metrics
Loss: TypeAlias = Callable[[PyTree, PyTree, PyTree], tuple[Array, Metrics]]
_Carry: TypeAlias = tuple[Array, PyTree]


class Schedule(NamedTuple):
    """Which rows each gradient step learns from."""

    steps: int
    rows: Array | None  # [step, row]; None is all of them in every step
    used_rows: Array | None = None  # rows from here on have no loss; `rows` must then be in order


def shuffled(key: Key, rows: int, epochs: int, minibatches: int) -> Schedule:
    if minibatches == 1:
        return Schedule(epochs, None)
    steps = epochs * minibatches
    return Schedule(steps, permutations(key, epochs, rows).reshape(steps, -1))


def descend(
    loss: Loss,
    optimizer: optax.GradientTransformation,
    params: PyTree,
    opt_state: PyTree,
    obs: PyTree,
    data: PyTree,
    schedule: Schedule,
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

    def gradient_of(flat: Array, obs: PyTree, packed: Array) -> tuple[Array, Metrics]:
        def mean_loss(flat: Array) -> tuple[Array, Metrics]:
            losses, metrics = loss(unflatten(flat), obs, jax.vmap(unpack)(packed))
            return losses.mean(), means(metrics)

        return jax.grad(mean_loss, has_aux=True)(flat)

    def gradient_at(flat: Array, rows: Array) -> tuple[Array, Metrics]:
        return gradient_of(flat, _take(obs, rows), _take(packed, rows))

    def step(carry: _Carry, rows: Array | None) -> tuple[_Carry, Metrics]:
        flat, opt_state = carry
        most_rows = slices.rows_for(obs)
        if rows is None:
            gradient, metrics = slices.mean_over(
                functools.partial(gradient_of, flat), [obs, packed], most_rows, schedule.used_rows
            )
        else:
            gradient, metrics = slices.mean_over(
                functools.partial(gradient_at, flat), [rows], most_rows
            )
        flat, opt_state, norm = apply_gradient(
            optimizer, flat, unflatten, opt_state, gradient, max_grad_norm, shards
        )
        return (flat, opt_state), metrics | {"gradient_norm": norm}

    def step_if_used(carry: _Carry, rows: Array) -> tuple[_Carry, Metrics]:
        # Even a zero gradient would move an optimiser with momentum.
        assert schedule.used_rows is not None
        is_used = rows[0] < schedule.used_rows
        new = zeros_unless(is_used, step, carry, rows)
        old = carry, jax.tree.map(jnp.zeros_like, new[1])
        return jax.tree.map(functools.partial(jnp.where, is_used), new, old)

    def step_and_add(carry: tuple[_Carry, Array], rows: Array | None) -> tuple[PyTree, None]:
        learned, metrics = body(carry[0], rows)
        return (learned, carry[1] + ravel_pytree(metrics)[0]), None

    body: Callable[..., tuple[_Carry, Metrics]] = step
    steps_taken: Array | int = schedule.steps
    if schedule.rows is not None and schedule.used_rows is not None:
        body, steps_taken = step_if_used, (schedule.rows[:, 0] < schedule.used_rows).sum()
    first_rows = None if schedule.rows is None else schedule.rows[0]
    body = jax.jit(body)  # traced once, for the shape of its metrics and for the loop
    zeros, by_name = ravel_pytree(zeros_like_result(body, (flat, opt_state), first_rows)[1])
    ((flat, opt_state), totals), _ = jax.lax.scan(
        step_and_add, ((flat, opt_state), zeros), schedule.rows, schedule.steps
    )
    return unflatten(flat), opt_state, by_name(totals / steps_taken)


def means(metrics: Metrics) -> Metrics:
    """Each metric's mean over samples, in one kernel."""
    if not metrics:
        return {}
    stacked = jnp.stack([*metrics.values()], dtype=jnp.float32)
    return dict(zip(metrics, stacked.mean(1), strict=True))


def apply_gradient(
    optimizer: optax.GradientTransformation,
    flat: Array,
    unflatten: Callable[[Array], PyTree],
    opt_state: PyTree,
    gradient: Array,
    max_grad_norm: Scalar,
    shards: int = 1,
) -> tuple[Array, PyTree, Array]:
    """One step on flat parameters. Also returns the gradient's norm before clipping."""
    gradient, norm = clip_by_norm(mean_over_shards(gradient, shards), max_grad_norm)
    updates, opt_state = optimizer.update(unflatten(gradient), opt_state, unflatten(flat))
    return flat + ravel_pytree(updates)[0], opt_state, norm


def clip_by_norm(gradient: Array, max_norm: Scalar) -> tuple[Array, Array]:
    """The clipped gradient and its former norm. Differentiable at 0 and at an infinite limit."""
    norm = jnp.sqrt(jnp.square(gradient).sum() + 1e-30)
    return gradient * (jnp.minimum(norm, max_norm) / norm), norm


def _take(tree: PyTree, rows: Array) -> PyTree:
    return jax.tree.map(
        lambda array: array.at[rows].get(mode="promise_in_bounds", unique_indices=True), tree
    )
