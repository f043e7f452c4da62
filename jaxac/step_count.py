"""An exact count of steps as two int32 digits, since a fast run passes 2³¹ within seconds."""

from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np

from jaxac.types import Array

BASE = 2**30


class StepCount(NamedTuple):
    high: Array
    low: Array

    @classmethod
    def of(cls, steps: int) -> Self:
        return cls(*map(jnp.int32, divmod(steps, BASE)))

    def plus(self, steps: int | Array) -> "StepCount":
        """`steps` may be up to `BASE`."""
        low = self.low + steps
        return StepCount(self.high + low // BASE, low % BASE)

    def is_below(self, steps: int) -> Array:
        high, low = divmod(steps, BASE)
        return (self.high < high) | ((self.high == high) & (self.low < low))

    def as_float(self) -> Array:
        return self.high.astype(jnp.float32) * BASE + self.low.astype(jnp.float32)

    def on_host(self) -> np.ndarray:
        return np.asarray(self.high, np.int64) * BASE + np.asarray(self.low)
