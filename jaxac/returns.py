"""Estimates of return and advantage. Time is the first axis; any further axes are a batch."""

import chex
import jax
import jax.numpy as jnp

from jaxac import gpu
from jaxac.types import Array, Scalar


def td_error(
    reward: Array, value: Array, next_value: Array, terminated: Array, gamma: Scalar
) -> Array:
    """One-step temporal difference: δ = r + γ V(s') − V(s).

    `next_value` belongs to the observation before any reset, so a time limit still bootstraps.
    """
    chex.assert_equal_shape([reward, value, next_value, terminated])
    return reward + gamma * jnp.where(terminated, 0.0, next_value) - value


def discounted_sum(terms: Array, done: Array, discount: Scalar) -> Array:
    """y_t = x_t + discount · y_{t+1}, within each episode.

    Of TD errors and with the discount γλ, this is GAE(λ) (Schulman et al., 2016).
    """
    chex.assert_equal_shape([terms, done])
    return _accumulated(terms, jnp.where(done, 0.0, discount), reverse=True)


def discounted_history(
    before: Array, reward: Array, done: Array, gamma: Scalar
) -> tuple[Array, Array]:
    """R_t = r_t + γ R_{t−1}, within each episode: a return's size, known without waiting.

    Returns the `before` of the next call, and every R_t.
    """
    chex.assert_equal_shape([reward, done])
    decay = jnp.where(jnp.roll(done, 1, 0), 0.0, gamma)
    history = _accumulated(jnp.asarray(reward).at[0].add(gamma * before), decay)
    return jnp.where(done[-1], 0.0, history[-1]), history


def _accumulated(terms: Array, decay: Array, reverse: bool = False) -> Array:
    """y_t = x_t + decay_t · y_{t−1}, from y = 0. `reverse` makes time run backwards."""

    def step(before: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
        total = now[0] + now[1] * before
        return total, total

    def both(first: tuple[Array, Array], then: tuple[Array, Array]) -> tuple[Array, Array]:
        return step(first[0], then)[0], first[1] * then[1]

    if gpu.is_target():
        return jax.lax.associative_scan(both, (terms, decay), reverse)[0]
    return jax.lax.scan(step, jnp.zeros_like(terms[0]), (terms, decay), reverse=reverse)[1]
