"""Soft actor-critic, for continuous and for discrete actions."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxac import checks
from jaxac.agents.ensemble import QActorCritic
from jaxac.agents.settings import AUTO, traced
from jaxac.distributions import Categorical, Gaussian, SquashedGaussian, masked
from jaxac.envs import Env
from jaxac.envs.params import is_traced
from jaxac.envs.spaces import Discrete
from jaxac.features import Features
from jaxac.learning_networks import LearningNetworks
from jaxac.types import Array, Key, Metrics, PyTree

_LOG_STD_RANGE = -10.0, 2.0
_ACTIONS_IN_A_VALUE = 256


class SAC(QActorCritic):
    """Soft actor-critic (Haarnoja et al., 2018; for discrete actions, Christodoulou, 2019).

    The critics bootstrap from, and the actor ascends, the soft value

        V(s) = E_a[min_i Q_i(s, a) − α log π(a|s)]

    The temperature α is learned as a logarithm, so that the entropy tends to `target_entropy`.
    """

    initial_temperature: Array = traced(0.01, checks.finite_positive, "α, the entropy's weight")
    temperature_learning_rate: Array | None = traced(
        None, checks.optional(checks.non_negative), "0 keeps α fixed; None is learning_rate"
    )
    target_entropy: Array = traced(AUTO, checks.finite, "the entropy that α is tuned to reach")

    defaults: ClassVar[Mapping[str, Any]] = {**QActorCritic.defaults, "tau": 0.04}

    def initial_params(
        self, actor_key: Key, critic_key: Key, features: Features
    ) -> dict[str, PyTree]:
        params = super().initial_params(actor_key, critic_key, features)
        return params | {"log_temperature": jnp.log(self.initial_temperature)}

    def policy(self, params: PyTree, features: Features) -> Categorical | SquashedGaussian:
        outputs = self.actor(params, features)
        if self.is_discrete:
            return Categorical(masked(outputs, features.legal))
        mean, log_std = jnp.split(outputs, 2, -1)
        return SquashedGaussian(Gaussian(mean, jnp.clip(log_std, *_LOG_STD_RANGE)))

    def soft_value(self, params: PyTree, features: Features, noise: Array) -> tuple[Array, Array]:
        """V(s) and the entropy: exact for discrete actions, and otherwise from one sample."""
        policy = self.policy(params, features)
        if isinstance(policy, Categorical):
            q = (jax.nn.softmax(policy.logits) * self.q_values(params, features).min(0)).sum(-1)
            entropy = policy.entropy()
        else:
            q = self.q_values(params, features, policy.sample(noise)).min(0)
            entropy = -policy.log_prob_of_sample(noise)
        return q + jnp.exp(params["log_temperature"]) * entropy, entropy

    def target_value(
        self, params: PyTree, targets: PyTree, features: Features, noise: Array
    ) -> Array:
        return self.soft_value(params | targets, features, noise)[0]

    def improve_policy(
        self, networks: LearningNetworks, features: Features, noise: Array
    ) -> tuple[LearningNetworks, Metrics]:
        def actor_loss(params: PyTree) -> tuple[Array, Metrics]:
            value, entropy = self.soft_value(params, features, noise)
            return -value.mean(), {"policy_loss": -value.mean(), "entropy": entropy.mean()}

        networks, metrics, _ = networks.descend("actor", actor_loss)

        def temperature_loss(params: PyTree) -> tuple[Array, Metrics]:
            loss = params["log_temperature"] * (metrics["entropy"] - self._entropy_aim(features))
            return loss, {"temperature": jnp.exp(params["log_temperature"])}

        networks, temperature, _ = networks.descend("log_temperature", temperature_loss)
        return networks, metrics | temperature

    def _entropy_aim(self, features: Features) -> Array:
        """Fewer legal actions allow less entropy. An aim out of reach would raise α for ever."""
        if features.legal is None:
            return self.target_entropy
        most = math.log(max(self.env.actions.size, 2))
        return self.target_entropy * jnp.log(features.legal.sum(-1)).mean() / most

    def critic(self, params: PyTree, features: Features) -> Array:
        noise = Gaussian.even_noise(_ACTIONS_IN_A_VALUE, self.env.actions.size)
        return jax.vmap(lambda noise: self.soft_value(params, features, noise)[0])(noise).mean(0)

    @property
    def actor_outputs(self) -> int:
        return self.env.actions.size * (1 if self.is_discrete else 2)

    @property
    def rates(self) -> dict[str, Array]:
        own = self.temperature_learning_rate
        return super().rates | {"log_temperature": self.learning_rate if own is None else own}

    @classmethod
    def adapt_defaults(
        cls, env: Env, params: PyTree, settings: Mapping[str, Any], given: Mapping[str, Any]
    ) -> dict[str, Any]:
        size = env.actions.size
        usual = 0.5 * math.log(size) if isinstance(env.actions, Discrete) else -size
        adapted = super().adapt_defaults(env, params, settings, given)
        return adapted | {"target_entropy": given.get("target_entropy", usual)}

    def check(self) -> None:
        super().check()
        size = self.env.actions.size
        least, most = (0, math.log(size)) if self.is_discrete else (-math.inf, size * math.log(2))
        # The setting was rounded to float32, so its limit must be too.
        most = float(np.float32(most))
        if not is_traced(self.target_entropy) and not least <= float(self.target_entropy) <= most:
            raise ValueError(
                f"target_entropy={self.target_entropy:g} cannot be reached: the entropy of "
                f"{self.env.name}'s actions is between {least} and {most:.4g}"
            )
