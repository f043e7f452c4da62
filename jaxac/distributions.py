"""Distributions over actions. Leading axes are a batch.

Sampling takes noise and not a key, so that a rollout draws all of its noise at once.
"""

import functools
import math
from typing import Any, NamedTuple, Protocol, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from jaxac.types import Array, Key, Scalar

_HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)
_MOST_WRITTEN_OUT = 8
# Unlike −∞, this and its square can be multiplied by a probability of 0.
_FORBIDDEN = -1e18


class Sampler(Protocol):
    """All that acting needs. With zero noise, `sample` gives the greedy action."""

    def sample(self, noise: Array) -> Array: ...


class Categorical(NamedTuple):
    logits: Array

    @staticmethod
    def noise(key: Key, shape: tuple[int, ...]) -> Array:
        return jax.random.gumbel(key, shape, jnp.float32)

    def sample(self, noise: Array) -> Array:
        scores = self.logits + noise
        count = scores.shape[-1]
        is_best = scores == _fold(jnp.maximum, scores)[..., None]
        return _fold(jnp.minimum, jnp.where(is_best, jnp.arange(count, dtype=jnp.int32), count - 1))

    def log_prob(self, action: Array) -> Array:
        return chosen(self.log_probs, action)

    def entropy(self) -> Array:
        return -_fold(jnp.add, jnp.exp(self.log_probs) * self.log_probs)

    @property
    def log_probs(self) -> Array:
        shifted = self.logits - _fold(jnp.maximum, jax.lax.stop_gradient(self.logits))[..., None]
        return shifted - jnp.log(_fold(jnp.add, jnp.exp(shifted)))[..., None]


class MultiCategorical(NamedTuple):
    """Independent choices, along the last axis of an action."""

    each: Categorical

    def sample(self, noise: Array) -> Array:
        return self.each.sample(noise.reshape(self.each.logits.shape))

    def log_prob(self, action: Array) -> Array:
        return self.each.log_prob(action).sum(-1)

    def entropy(self) -> Array:
        return self.each.entropy().sum(-1)


def masked(scores: Array, legal: Array | None) -> Array:
    """Logits or values, with which an illegal action has no chance and is never the best."""
    return scores if legal is None else jnp.where(legal, scores, _FORBIDDEN)


def _fold(combine: Any, x: Array) -> Array:
    """Reduces the last axis. Written out, a short one fuses with what is around it."""
    if x.shape[-1] > _MOST_WRITTEN_OUT:
        return combine.reduce(x, -1)
    return functools.reduce(combine, jnp.unstack(x, axis=-1))


class Gaussian(NamedTuple):
    """Independent normal distributions along the last axis."""

    mean: Array
    log_std: Array

    @staticmethod
    def noise(key: Key, shape: tuple[int, ...]) -> Array:
        return jax.random.normal(key, shape, jnp.float32)

    @staticmethod
    def even_noise(count: int, size: int) -> Array:
        """Fixed noise to average over: even quantiles, in another order in each dimension."""
        ranks = np.random.default_rng(0).permuted(np.tile(np.arange(count), (size, 1)), axis=1)
        return jax.scipy.special.ndtri(jnp.asarray((ranks.T + 0.5) / count, jnp.float32))

    def sample(self, noise: Array) -> Array:
        return self.mean + jnp.exp(self.log_std) * noise

    def log_prob(self, action: Array) -> Array:
        deviations = (action - self.mean) * jnp.exp(-self.log_std)
        return -(0.5 * jnp.square(deviations) + self.log_std + _HALF_LOG_TWO_PI).sum(-1)

    def entropy(self) -> Array:
        return (self.log_std + _HALF_LOG_TWO_PI + 0.5).sum(-1)


Distribution: TypeAlias = Categorical | MultiCategorical | Gaussian


class SquashedGaussian(NamedTuple):
    """a = tanh(u), for a Gaussian u."""

    unsquashed: Gaussian

    def sample(self, noise: Array) -> Array:
        return jnp.tanh(self.unsquashed.sample(noise))

    def log_prob_of_sample(self, noise: Array) -> Array:
        """log N(u) − log(1 − tanh² u). It takes the noise, since a rounds to ±1 for a large u."""
        u, log_std = self.unsquashed.sample(noise), self.unsquashed.log_std
        log_slope = 2 * (math.log(2) - u - jax.nn.softplus(-2 * u))
        return -(0.5 * jnp.square(noise) + log_std + _HALF_LOG_TWO_PI + log_slope).sum(-1)


class UniformIf(NamedTuple):
    """Uniform over the legal actions or [−1, 1] if `condition` holds, and otherwise `policy`."""

    condition: Array
    policy: Sampler
    legal: Array | None = None

    def sample(self, noise: Array) -> Array:
        if isinstance(self.policy, Categorical):
            logits = jnp.where(self.condition, 0, self.policy.logits)
            return Categorical(masked(logits, self.legal)).sample(noise)
        # erf(x / √2) to within 0.0004 (Hendrycks and Gimpel, 2016). GPU kernels have no erf.
        uniform = jnp.tanh(math.sqrt(2 / math.pi) * (noise + 0.044715 * noise**3))
        return jnp.where(self.condition, uniform, self.policy.sample(noise))


def epsilon_greedy(q: Array, epsilon: Scalar, legal: Array | None = None) -> Categorical:
    """Any legal action with chance ε, and otherwise one of those with the highest value."""
    q, count = masked(q, legal), q.shape[-1] if legal is None else legal.sum(-1, keepdims=True)
    is_best = (q == _fold(jnp.maximum, q)[..., None]).astype(q.dtype)
    # Even at ε = 1, the best action must be the most likely, for greedy acting.
    greed = jnp.maximum(1 - epsilon, 1e-6) / _fold(jnp.add, is_best)[..., None]
    return Categorical(masked(jnp.log(epsilon / count + greed * is_best), legal))


def chosen(values: Array, action: Array) -> Array:
    """The entry for `action` along the last axis."""
    # A select differentiates to a select; a gather would need a slow scatter.
    return _fold(jnp.add, jnp.where(action[..., None] == jnp.arange(values.shape[-1]), values, 0.0))
