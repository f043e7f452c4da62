"""Epochs of minibatch gradient descent."""

import functools
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree

from jaxac import slices, vectors
from jaxac.parallel import changed_if, mean_over_shards, zeros_like_result
from jaxac.run_groups import in_groups
from jaxac.shuffle import permutations
from jaxac.types import Array, Key, Metrics, PyTree, Scalar

# (params, observations, the samples' other data) -> each sample's loss and metrics
Loss: TypeAlias = Callable[[PyTree, PyTree, PyTree], tuple[Array, Metrics]]
_Carry: TypeAlias = tuple[PyTree, PyTree]
_Step: TypeAlias = Callable[..., tuple[_Carry, Metrics]]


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
    held, shaped = vectors.of_parameters(params)
    gradient_of = _minibatch_gradient(loss, obs, data, schedule.used_rows)

    def step(carry: _Carry, rows: Array | None) -> tuple[_Carry, Metrics]:
        held, opt_state = carry
        gradient, metrics = gradient_of(shaped(held), rows)
        held, opt_state, norm = apply_gradient(
            optimizer, held, shaped, opt_state, gradient, max_grad_norm, shards
        )
        return (held, opt_state), metrics | {"gradient_norm": norm}

    rows = len(jax.tree.leaves(obs)[0]) if schedule.rows is None else schedule.rows.shape[1]
    (held, opt_state), metrics = in_groups(lambda: _follow(schedule, step, (held, opt_state)), rows)
    return shaped(held), opt_state, metrics


def _minibatch_gradient(
    loss: Loss,
    obs: PyTree,
    data: PyTree,
    used_rows: Array | None,
) -> Callable[[PyTree, Array | None], tuple[PyTree, Metrics]]:
    """From parameters and rows, or None for all, to the mean loss's gradient and metrics."""
    # Packed into one array, all of `data` costs a minibatch one gather.
    _, unpack = ravel_pytree(jax.tree.map(lambda leaf: leaf[0], data))
    table = obs, jax.vmap(lambda row: ravel_pytree(row)[0])(data)
    most_rows = slices.rows_for(obs)

    def mean_loss(params: PyTree, obs: PyTree, packed: Array) -> tuple[Array, Metrics]:
        losses, metrics = loss(params, obs, jax.vmap(unpack)(packed))
        return losses.mean(), means(metrics)

    def of_rows(params: PyTree, rows: Array | None) -> tuple[PyTree, Metrics]:
        of_samples = functools.partial(differentiate, mean_loss, params)
        if rows is None:
            return slices.mean_over(of_samples, table, most_rows, used_rows)
        return slices.mean_over(lambda rows: of_samples(*_take(table, rows)), [rows], most_rows)

    return of_rows


def _follow(schedule: Schedule, step: _Step, first: _Carry) -> tuple[_Carry, Metrics]:
    """Takes the schedule's steps, and averages their metrics."""
    rows, used_rows = schedule.rows, schedule.used_rows
    steps_taken: Array | int = schedule.steps
    if rows is not None and used_rows is not None:
        step = functools.partial(_step_if_used, step, used_rows)
        steps_taken = (rows[:, 0] < used_rows).sum()
    step = jax.jit(step)  # traced once, for the shape of its metrics and for the loop
    _, no_metrics = zeros_like_result(step, first, None if rows is None else rows[0])
    zeros, by_name = ravel_pytree(no_metrics)

    def step_and_add(carry: tuple[_Carry, Array], rows: Array | None) -> tuple[PyTree, None]:
        learned, metrics = step(carry[0], rows)
        return (learned, carry[1] + ravel_pytree(metrics)[0]), None

    (last, totals), _ = jax.lax.scan(step_and_add, (first, zeros), rows, schedule.steps)
    return last, by_name(totals / steps_taken)


def _step_if_used(step: _Step, used_rows: Array, carry: _Carry, rows: Array) -> PyTree:
    """Even a zero gradient would move an optimiser with momentum."""
    return changed_if(rows[0] < used_rows, lambda carry: step(carry, rows), carry)


def means(metrics: Metrics) -> Metrics:
    """Each metric's mean over samples, in one kernel."""
    if not metrics:
        return {}
    stacked = jnp.stack([*metrics.values()], dtype=jnp.float32)
    return dict(zip(metrics, stacked.mean(1), strict=True))


def differentiate(
    loss: Callable[..., tuple[Array, Metrics]], params: PyTree, *args: PyTree
) -> tuple[PyTree, Metrics]:
    """The gradient, as `apply_gradient` takes it, and the loss's metrics."""
    gradient, metrics = jax.grad(loss, has_aux=True)(params, *args)
    return vectors.of_gradient(gradient).value, metrics


def apply_gradient(
    optimizer: optax.GradientTransformation,
    held: PyTree,
    shaped: Callable[[PyTree], PyTree],
    opt_state: PyTree,
    gradient: PyTree,
    max_grad_norm: Scalar,
    shards: int = 1,
) -> tuple[PyTree, PyTree, Array]:
    """One step on `vectors.of_parameters`. Also returns the gradient's norm before clipping."""
    gradient, norm = clip_by_norm(mean_over_shards(gradient, shards), max_grad_norm)
    params = shaped(held)
    gradient = vectors.of_gradient(params).shaped(gradient)
    updates, opt_state = optimizer.update(gradient, opt_state, params)
    return optax.apply_updates(held, vectors.of_parameters(updates).value), opt_state, norm


def clip_by_norm(gradient: PyTree, max_norm: Scalar) -> tuple[PyTree, Array]:
    """The clipped gradient and its former norm. Differentiable at 0 and at an infinite limit."""
    norm = jnp.sqrt(optax.tree.norm(gradient, squared=True) + 1e-30)
    clipped = optax.tree.scale(jnp.minimum(norm, max_norm) / norm, gradient)
    return optax.tree.cast_like(clipped, gradient), norm


def _take(tree: PyTree, rows: Array) -> PyTree:
    """Rows are copied flat, since a grid's last axis is too short for vectors."""

    def take(array: Array) -> Array:
        flat = jax.lax.collapse(array, 1) if array.ndim > 2 else array
        taken = flat.at[rows].get(mode="promise_in_bounds", unique_indices=True)
        return taken.reshape(len(rows), *array.shape[1:])

    return jax.tree.map(take, tree)
