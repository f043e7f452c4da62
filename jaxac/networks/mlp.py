"""Multi-layer perceptrons as actor and critic. Leading axes of the input are a batch."""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxac.distributions import Categorical, Distribution, Gaussian
from jaxac.envs.spaces import Discrete, Space
from jaxac.networks.matmul import matmul
from jaxac.types import Array

ACTIVATIONS = {
    "tanh": jnp.tanh,
    "relu": jax.nn.relu,
    "elu": jax.nn.elu,
    "gelu": jax.nn.gelu,
    "leaky_relu": jax.nn.leaky_relu,
    "silu": jax.nn.silu,
    "swish": jax.nn.silu,
}
# The policy works in [−1, 1], whatever the bounds of the environment's actions.
_INITIAL_LOG_STD = -0.5


class Dense(nn.Module):
    width: int
    gain: float

    @nn.compact
    def __call__(self, rows: Array) -> Array:
        shape = (rows.shape[-1], self.width)
        kernel = self.param("kernel", nn.initializers.orthogonal(self.gain), shape, jnp.float32)
        bias = self.param("bias", nn.initializers.zeros, (self.width,), jnp.float32)
        return matmul(rows, kernel) + bias


class MLP(nn.Module):
    hidden: tuple[int, ...]
    activation: str
    outputs: int
    output_gain: float = 1.0

    @nn.compact
    def __call__(self, features: Array) -> Array:
        rows = features.reshape(-1, features.shape[-1])
        for width in self.hidden:
            rows = ACTIVATIONS[self.activation](Dense(width, math.sqrt(2))(rows))
        rows = Dense(self.outputs, self.output_gain)(rows)
        return rows.reshape(*features.shape[:-1], self.outputs)


class Actor(nn.Module):
    hidden: tuple[int, ...]
    activation: str
    actions: Space

    @nn.compact
    def __call__(self, features: Array) -> Distribution:
        # Small outputs make the first policy almost the same in every state.
        outputs = MLP(self.hidden, self.activation, self.actions.size, output_gain=0.01)(features)
        if isinstance(self.actions, Discrete):
            return Categorical(outputs)
        initial = nn.initializers.constant(_INITIAL_LOG_STD)
        log_std = self.param("log_std", initial, (self.actions.size,), jnp.float32)
        return Gaussian(outputs, jnp.broadcast_to(log_std, outputs.shape))


class Critic(nn.Module):
    hidden: tuple[int, ...]
    activation: str

    @nn.compact
    def __call__(self, features: Array) -> Array:
        return MLP(self.hidden, self.activation, outputs=1)(features)[..., 0]
