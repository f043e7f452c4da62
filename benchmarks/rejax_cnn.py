"""rejax has no convolutional network, so this gives it jaxac's, written in plain Flax."""

from typing import Any

import flax.linen as nn
import jax
from rejax.networks import MLP, DiscretePolicy

from jaxac.networks.cnn import CHANNELS, SIDE


def with_convolution(ppo: Any, shape: tuple[int, ...]) -> Any:
    settings = ppo.actor.hidden_layer_sizes, ppo.actor.activation

    class Torso(nn.Module):
        @nn.compact
        def __call__(self, obs: jax.Array) -> jax.Array:
            maps = nn.Conv(CHANNELS, (SIDE, SIDE), padding="VALID")(obs.reshape(-1, *shape))
            return MLP(*settings)(nn.relu(maps))

    class Actor(DiscretePolicy):
        def setup(self) -> None:
            self.features, self.action_logits = Torso(), nn.Dense(self.action_dim)

    class Critic(nn.Module):
        @nn.compact
        def __call__(self, obs: jax.Array) -> jax.Array:
            return nn.Dense(1)(Torso()(obs))[:, 0]

    return ppo.replace(actor=Actor(ppo.actor.action_dim, *settings), critic=Critic())
