"""Estimates of return and advantage. Time is the first axis; any further axes are a batch."""

import chex
import jax
import jax.numpy as jnp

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

    def step(later: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
        term, ended = now
        total = term + discount * jnp.where(ended, 0.0, later)
        return total, total

    return jax.lax.scan(step, jnp.zeros_like(terms[0]), (terms, done), reverse=True)[1]


def discounted_history(
    before: Array, reward: Array, done: Array, gamma: Scalar
) -> tuple[Array, Array]:
    """R_t = r_t + γ R_{t−1}, within each episode: a return's size, known without waiting.

    Returns the `before` of the next call, and every R_t.
    """
    chex.assert_equal_shape([reward, done])

    def step(earlier: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
        reward, ended = now
        total = reward + gamma * earlier
        return jnp.where(ended, 0.0, total), total

    return jax.lax.scan(step, before, (reward, done))
