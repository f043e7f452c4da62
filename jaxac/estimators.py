"""The weights w_t that make Σ_t w_t ∇ log π(a_t|s_t) an estimate of the policy gradient.

Arrays have the axes time and episode, and each column is one whole episode from its first step.
"""

from collections.abc import Callable
from typing import TypeAlias

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from jaxac.returns import discounted_sum
from jaxac.rollout import Rollout, swap_time_and_batch
from jaxac.slices import largest_divisor
from jaxac.types import Array, PyTree, Scalar

# (the actor's parameters, one episode's observations, its actions) -> log π(a_t|s_t)
LogProb: TypeAlias = Callable[[PyTree, PyTree, Array], Array]

CREDITS = ("total", "to_go")
BASELINES = ("none", "mean", "least_variance", "value")
_ROWS_AT_A_TIME = 512


def monte_carlo(
    batch: Rollout,
    gamma: Scalar,
    credit: str,
    baseline: str,
    discount_steps: bool,
    value: Array | None,
    log_prob: LogProb,
    params: PyTree,
) -> Array:
    """w_t = u_t (X_t − b), for X the total return G_0 or the reward-to-go G_t, and u_t = γ^t or 1.

    G_0 already counts a reward at time t as γ^t of itself, so it never takes u_t = γ^t.
    """
    to_go = discounted_sum(batch.reward, batch.done, gamma)
    is_total = credit == "total"
    returns = jnp.broadcast_to(to_go[0], to_go.shape) if is_total else to_go
    scale = step_weights(batch, gamma if discount_steps and not is_total else 1.0)
    if baseline == "mean":
        counted = step_weights(batch, 0.0) if is_total else scale
        return scale * (returns - ratio_of_others((counted * returns).sum(0), counted.sum(0)))
    if baseline == "least_variance":
        return scale * (returns - least_variance_baseline(log_prob, params, batch, scale, returns))
    if baseline == "value":
        assert value is not None
        return scale * (returns - value)
    return scale * returns


def step_weights(batch: Rollout, discount: Scalar) -> Array:
    """discount^t while an episode lasts, and then 0."""
    assert batch.live is not None
    powers = jnp.cumprod(jnp.full(len(batch.live), discount, jnp.float32).at[0].set(1))
    return batch.live * powers[:, None]


def ratio_of_others(numerators: Array, denominators: Array) -> Array:
    """Σ_{j≠i} n_j / Σ_{j≠i} d_j for each episode i. A baseline that included i would be biased."""

    def sum_of_others(x: Array) -> Array:
        # Not the total less one's own, in which one huge term would round the others away.
        before, after = jnp.cumsum(x[:-1]), jax.lax.cumsum(x[1:], reverse=True)
        return jnp.pad(before, (1, 0)) + jnp.pad(after, (0, 1))

    others = sum_of_others(denominators)
    return sum_of_others(numerators) / jnp.where(others > 0, others, 1.0)


def least_variance_baseline(
    log_prob: LogProb, params: PyTree, batch: Rollout, scale: Array, returns: Array
) -> Array:
    """b* = E[f · h] / E[f · f], with f = Σ_t u_t g_t and h = Σ_t u_t X_t g_t, from the others."""
    weights = jnp.stack([scale, scale * returns])
    products = map_gradients(lambda pair: pair @ pair[0], log_prob, params, batch, weights)
    return ratio_of_others(products[:, 1], products[:, 0])


def n_step(td_error: Array, done: Array, gamma: Scalar, steps: int) -> Array:
    """Σ_{k<n} γ^k δ_{t+k}, which is the n-step return less V(s_t). δ is 0 after an episode."""
    to_the_end = discounted_sum(td_error, done, gamma)
    beyond = jnp.zeros_like(to_the_end).at[:-steps].set(to_the_end[steps:])
    return to_the_end - gamma**steps * beyond


def map_gradients(
    reduce: Callable[[Array], Array],
    log_prob: LogProb,
    params: PyTree,
    batch: Rollout,
    weights: Array,
) -> Array:
    """For each episode, `reduce` of its flat gradients Σ_t w_t g_t: one for each w in `weights`.

    Few episodes are differentiated at a time, and no single step's gradient is ever formed.
    """

    def one(episode: tuple[PyTree, Array, Array]) -> Array:
        obs, action, weights = episode
        _, pull_back = jax.vjp(lambda params: log_prob(params, obs, action), params)
        return reduce(jax.vmap(lambda w: ravel_pytree(pull_back(w))[0])(weights))

    by_episode = *swap_time_and_batch((batch.obs, batch.action)), weights.transpose(2, 0, 1)
    length, episodes = batch.reward.shape
    together = largest_divisor(episodes, min(_ROWS_AT_A_TIME // length, 32))
    return jax.lax.map(one, by_episode, batch_size=together if together > 1 else None)
