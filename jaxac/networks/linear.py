"""A linear function of the features. On one-hot features it is a table."""

import flax.linen as nn
import jax.numpy as jnp

from jaxac.types import Array


class Linear(nn.Module):
    """Starts at zero and has no bias, so that each state of a table has parameters of its own."""

    outputs: int

    @nn.compact
    def __call__(self, features: Array) -> Array:
        shape = (features.shape[-1], self.outputs)
        return features @ self.param("weights", nn.initializers.zeros, shape, jnp.float32)
