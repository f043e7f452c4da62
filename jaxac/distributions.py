"""Distributions over actions. Leading axes are a batch.

Sampling takes noise and not a key, so that a rollout draws all of its noise at once.
"""

import math
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp

from jaxac.types import Array, Key

_HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)


class Categorical(NamedTuple):
    logits: Array

    @staticmethod
    def noise(key: Key, shape: tuple[int, ...]) -> Array:
        return jax.random.gumbel(key, shape, jnp.float32)

    def sample(self, noise: Array) -> Array:
        return jax.lax.argmax(self.logits + noise, self.logits.ndim - 1, jnp.int32)

    def log_prob(self, action: Array) -> Array:
        # A select differentiates to a select; a gather would need a slow scatter.
        chosen = action[..., None] == jnp.arange(self.logits.shape[-1])
        return jnp.where(chosen, jax.nn.log_softmax(self.logits), 0.0).sum(-1)

    def entropy(self) -> Array:
        log_probs = jax.nn.log_softmax(self.logits)
        return -(jnp.exp(log_probs) * log_probs).sum(-1)


class Gaussian(NamedTuple):
    """Independent normal distributions along the last axis."""

    mean: Array
    log_std: Array

    @staticmethod
    def noise(key: Key, shape: tuple[int, ...]) -> Array:
        return jax.random.normal(key, shape, jnp.float32)

    def sample(self, noise: Array) -> Array:
        return self.mean + jnp.exp(self.log_std) * noise

    def log_prob(self, action: Array) -> Array:
        deviations = (action - self.mean) * jnp.exp(-self.log_std)
        return -(0.5 * jnp.square(deviations) + self.log_std + _HALF_LOG_TWO_PI).sum(-1)

    def entropy(self) -> Array:
        return (self.log_std + _HALF_LOG_TWO_PI + 0.5).sum(-1)


# With zero noise, `sample` gives the most likely action.
Distribution: TypeAlias = Categorical | Gaussian
