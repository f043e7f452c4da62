"""Running statistics that bring observations and rewards to unit size."""

from typing import NamedTuple, Self

import jax.numpy as jnp

from jaxac.parallel import mean_over_shards
from jaxac.types import Array

_MAX_DEVIATIONS = 10.0
# A batch that weighed less would be lost to rounding, so the oldest ones then fade instead.
_MIN_WEIGHT = 2.0**-16


class Moments(NamedTuple):
    mean: Array
    variance: Array

    @classmethod
    def unit(cls, shape: tuple[int, ...] = ()) -> Self:
        return cls(jnp.zeros(shape, jnp.float32), jnp.ones(shape, jnp.float32))

    @classmethod
    def of(cls, samples: Array, shards: int = 1, where: Array | None = None) -> Self:
        """Over the first two axes, time and environment, and over all shards."""
        if where is not None:
            where = jnp.expand_dims(where, range(2, samples.ndim))

        def average(x: Array) -> Array:
            return x.mean((0, 1), where=where)

        first = samples[0, 0]  # taken out so that a large offset adds no rounding error
        mean = mean_over_shards(first + average(samples - first), shards)
        return cls(mean, mean_over_shards(average(jnp.square(samples - mean)), shards))

    def merge(self, batch: "Moments", batches_before: Array) -> "Moments":
        """The moments of all batches so far, each with the same weight."""
        weight = jnp.maximum(1 / (batches_before.astype(jnp.float32) + 1), _MIN_WEIGHT)
        shift = batch.mean - self.mean
        variance = (1 - weight) * (self.variance + weight * shift**2) + weight * batch.variance
        return Moments(self.mean + weight * shift, variance)

    def standardize(self, x: Array) -> Array:
        """(x − mean) / deviation"""
        # The floor keeps the rounding error in a constant's mean from becoming a signal.
        floor = 1e-16 + 1e-10 * self.mean**2
        return (x - self.mean) * (self.variance + floor) ** -0.5

    def standardize_and_clip(self, x: Array) -> Array:
        return jnp.clip(self.standardize(x), -_MAX_DEVIATIONS, _MAX_DEVIATIONS)

    @property
    def root_mean_square(self) -> Array:
        """A scale that, unlike the deviation, does not vanish when all samples are alike."""
        return jnp.sqrt(self.variance + self.mean**2 + 1e-16)


def explained_variance(errors: Moments, targets: Moments) -> Array:
    """1 − Var(target − V) / Var(target), or 0 if all targets are equal."""
    varies = targets.variance > 0
    return jnp.where(varies, 1 - errors.variance / jnp.where(varies, targets.variance, 1), 0.0)
