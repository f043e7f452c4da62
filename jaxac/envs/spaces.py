"""The static facts about observations and actions that networks need."""

import math
from dataclasses import dataclass
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp

from jaxac.types import Array

# Suites write "no bound" as infinity or as the largest float.
_UNBOUNDED = 1e30


@dataclass(frozen=True)
class Discrete:
    """One of the integers below `size`."""

    size: int
    dtype: Any
    shape: tuple[int, ...] = ()

    def features(self, x: Array) -> Array:
        return jax.nn.one_hot(x, self.size, dtype=jnp.float32)


@dataclass(frozen=True)
class Box:
    """An array. Its bounds may depend on traced `env_params`, so they are not kept here."""

    shape: tuple[int, ...]
    dtype: Any

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def features(self, x: Array) -> Array:
        batch_shape = x.shape[: x.ndim - len(self.shape)]
        return x.reshape(*batch_shape, self.size).astype(jnp.float32)


Space: TypeAlias = Discrete | Box


def into_bounds(action: Array, low: Array, high: Array) -> Array:
    """Maps [−1, 1] onto [low, high], and clips. Where a bound is missing, keeps the scale."""
    has_low, has_high = low > -_UNBOUNDED, high < _UNBOUNDED
    start = jnp.where(has_low, low, jnp.where(has_high, high - 2, -1))
    stop = jnp.where(has_high, high, start + 2)
    return jnp.clip((start + stop) / 2 + action * (stop - start) / 2, low, high)
