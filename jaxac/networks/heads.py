"""Actor and critic, each over a body of any kind. Leading axes of the input are a batch."""

import flax.linen as nn
import jax.numpy as jnp

from jaxac.distributions import Categorical, Distribution, Gaussian, MultiCategorical, masked
from jaxac.envs.spaces import Discrete, MultiDiscrete, Simple
from jaxac.types import Array

# The policy works in [−1, 1], whatever the bounds of the environment's actions.
_INITIAL_LOG_STD = -0.5


class Actor(nn.Module):
    body: nn.Module
    actions: Simple

    @nn.compact
    def __call__(self, features: Array, legal: Array | None = None) -> Distribution:
        outputs = self.body(features)
        if isinstance(self.actions, Discrete):
            return Categorical(masked(outputs, legal))
        if isinstance(self.actions, MultiDiscrete):
            exists = jnp.asarray(self.actions.exists)
            logits = outputs.reshape(*outputs.shape[:-1], *exists.shape)
            return MultiCategorical(Categorical(masked(logits, exists if legal is None else legal)))
        initial = nn.initializers.constant(_INITIAL_LOG_STD)
        log_std = self.param("log_std", initial, (self.actions.size,), jnp.float32)
        return Gaussian(outputs, jnp.broadcast_to(log_std, outputs.shape))


class Critic(nn.Module):
    body: nn.Module

    def __call__(self, features: Array) -> Array:
        return self.body(features)[..., 0]
