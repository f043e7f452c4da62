"""Losses and diagnostics, one value for each sample."""

import chex
import jax.numpy as jnp

from jaxac.types import Array, Scalar


def policy_gradient(log_prob: Array, advantage: Array) -> Array:
    """−A log π(a|s)"""
    chex.assert_equal_shape([log_prob, advantage])
    return -advantage * log_prob


def clipped_surrogate(log_ratio: Array, advantage: Array, clip: Scalar) -> Array:
    """−min(ρ A, clip(ρ, 1 − ε, 1 + ε) A), where ρ = π(a|s) / π_old(a|s)."""
    chex.assert_equal_shape([log_ratio, advantage])
    ratio = jnp.exp(log_ratio)
    return -jnp.minimum(ratio * advantage, jnp.clip(ratio, 1 - clip, 1 + clip) * advantage)


def squared_error(value: Array, target: Array) -> Array:
    """(V(s) − target)² / 2"""
    chex.assert_equal_shape([value, target])
    return 0.5 * jnp.square(value - target)


def approximate_kl(log_ratio: Array) -> Array:
    """ρ − 1 − log ρ: never negative, and its mean under π_old is KL(π_old ‖ π)."""
    return jnp.expm1(log_ratio) - log_ratio


def is_clipped(log_ratio: Array, clip: Scalar) -> Array:
    """|ρ − 1| > ε"""
    return jnp.abs(jnp.exp(log_ratio) - 1) > clip
