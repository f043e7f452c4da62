"""Deterministic policy gradients: TD3, and DDPG as its special case."""

from collections.abc import Mapping
from typing import Any, ClassVar

import jax.numpy as jnp

from jaxac import checks
from jaxac.agents.ensemble import QActorCritic
from jaxac.agents.settings import traced
from jaxac.distributions import Gaussian
from jaxac.envs.spaces import Box
from jaxac.features import Features
from jaxac.learning_networks import LearningNetworks
from jaxac.types import Array, Metrics, PyTree


class TD3(QActorCritic):
    """Twin delayed deep deterministic policy gradient (Fujimoto et al., 2018).

    The critics bootstrap from V(s') = min_i Q'_i(s', μ'(s') + clipped noise), where ' marks target
    networks. After every `policy_delay` of their steps, the actor ascends their mean Q(s, μ(s)).
    """

    exploration_noise: Array = traced(
        0.1, checks.non_negative, "deviation of the noise on actions, which span [−1, 1]"
    )
    target_noise: Array = traced(0.2, checks.non_negative, "the same, on the targets' actions")
    target_noise_clip: Array = traced(0.5, checks.non_negative, "the largest such noise")

    defaults: ClassVar[Mapping[str, Any]] = {**QActorCritic.defaults, "policy_delay": 2}
    with_targets: ClassVar[tuple[str, ...]] = ("actor", "critic")
    action_spaces: ClassVar[tuple[type, ...]] = (Box,)

    def best_action(self, params: PyTree, features: Features) -> Array:
        return jnp.tanh(self.actor(params, features))

    def policy(self, params: PyTree, features: Features) -> Gaussian:
        action = self.best_action(params, features)
        return Gaussian(action, jnp.full_like(action, jnp.log(self.exploration_noise)))

    def critic(self, params: PyTree, features: Features) -> Array:
        return self.q_values(params, features, self.best_action(params, features)).min(0)

    def target_value(
        self, params: PyTree, targets: PyTree, features: Features, noise: Array
    ) -> Array:
        noise = jnp.clip(self.target_noise * noise, -self.target_noise_clip, self.target_noise_clip)
        action = jnp.clip(self.best_action(targets, features) + noise, -1, 1)
        return self.q_values(targets, features, action).min(0)

    def improve_policy(
        self, networks: LearningNetworks, features: Features, noise: Array
    ) -> tuple[LearningNetworks, Metrics]:
        def loss(params: PyTree) -> tuple[Array, Metrics]:
            value = self.q_values(params, features, self.best_action(params, features)).mean()
            return -value, {"policy_loss": -value}

        return networks.descend("actor", loss)[:2]


class DDPG(TD3):
    """Deep deterministic policy gradient (Lillicrap et al., 2016).

    TD3 with one critic, no delay and no noise in the targets: V(s') = Q'(s', μ'(s')).
    """

    fixed: ClassVar[Mapping[str, Any]] = {
        "num_critics": 1,
        "policy_delay": 1,
        "target_noise": 0.0,
        "target_noise_clip": 0.0,
    }
    defaults: ClassVar[Mapping[str, Any]] = QActorCritic.defaults
