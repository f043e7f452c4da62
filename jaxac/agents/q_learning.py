"""Agents with a critic alone, which act by its best action: DQN with replay, and PQN without."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar

import flax.linen as nn
import jax.numpy as jnp

from jaxac import checks, losses
from jaxac.agents.base import State
from jaxac.agents.learner import Learner
from jaxac.agents.networked import applied
from jaxac.agents.off_policy import OffPolicy
from jaxac.agents.on_policy import OnPolicy, Sample
from jaxac.agents.settings import static, traced
from jaxac.distributions import Categorical, chosen, epsilon_greedy, masked
from jaxac.envs.spaces import Discrete
from jaxac.features import Features
from jaxac.types import Array, Key, Metrics, PyTree, Scalar


class QLearning(Learner):
    epsilon: Array = traced(0.01, checks.fraction, "chance of a random action, once it has fallen")
    exploration_fraction: Array = traced(
        0.2, checks.fraction, "share of the run over which that chance falls from 1"
    )
    dueling: bool = static(
        False, checks.flag, "learn Q as a state's value plus centred advantages", parse=bool
    )

    action_spaces: ClassVar[tuple[type, ...]] = (Discrete,)

    def initial_params(
        self, actor_key: Key, critic_key: Key, features: Features
    ) -> dict[str, PyTree]:
        return {"critic": self._network.init(critic_key, features.actor)["params"]}

    def q_values(self, params: PyTree, features: Features) -> Array:
        """Of every action. With `dueling`, Q = V + A − mean A (Wang et al., 2016)."""
        q = applied(self._network, params["critic"], features.actor)
        if self.dueling:
            value, advantages = q[..., :1], q[..., 1:]
            q = value + advantages - advantages.mean(-1, keepdims=True)
        return masked(q, features.legal)

    def critic(self, params: PyTree, features: Features) -> Array:
        return self.q_values(params, features).max(-1)

    def policy(self, params: PyTree, features: Features) -> Categorical:
        return epsilon_greedy(self.q_values(params, features), self.epsilon, features.legal)

    def exploring_policy(self, state: State, features: Features) -> Categorical:
        left = self.exploration_fraction - (1 - self.share_left(state))
        left = jnp.maximum(left, 0) / jnp.where(left > 0, self.exploration_fraction, 1)
        epsilon = self.epsilon + (1 - self.epsilon) * left
        return epsilon_greedy(self.q_values(state.params, features), epsilon, features.legal)

    @property
    def has_actor(self) -> bool:
        return False

    @property
    def _network(self) -> nn.Module:
        """This critic acts, so it sees only what an actor may."""
        return self.actor_body(self.env.actions.size + self.dueling)


class DQN(QLearning, OffPolicy):
    """Deep Q-network (Mnih et al., 2015).

    Q bootstraps from V(s') = Q'(s', a'), where Q' is the target network. With `double` (van Hasselt
    et al., 2016), a' is the best action by Q; without, by Q'.
    """

    double: bool = static(True, checks.flag, "pick the target's action by Q, not Q'", parse=bool)
    target_period: int = static(
        1, checks.count, "gradient steps between moves of the target network", parse=float
    )
    tau: Array | None = traced(  # type: ignore[assignment]
        None,
        checks.optional(checks.fraction),
        "how far targets move; None is 0.01, or 1 if target_period is over 1",
    )

    delay_setting: ClassVar[str] = "target_period"
    fixed: ClassVar[Mapping[str, Any]] = {"critic_learning_rate": None}
    defaults: ClassVar[Mapping[str, Any]] = {
        **OffPolicy.defaults,
        "total_steps": 200_000,
        "batch_size": 128,
        "n_steps": 3,
    }

    def q_taken(self, params: PyTree, features: Features, action: Array) -> Array:
        return chosen(self.q_values(params, features), action[..., 0])

    def target_value(
        self, params: PyTree, targets: PyTree, features: Features, noise: Array
    ) -> Array:
        q = self.q_values(targets, features)
        return chosen(q, self.q_values(params, features).argmax(-1)) if self.double else q.max(-1)

    @property
    def delay(self) -> int:
        return self.target_period

    @property
    def target_rate(self) -> Scalar:
        # Decided here and not by the constructor, so that it follows a swept `target_period`.
        usual = OffPolicy.tau if self.target_period == 1 else 1.0
        return usual if self.tau is None else self.tau


class PQN(QLearning, OnPolicy):
    """Parallelised Q-network (Gallici et al., 2025).

    Epochs of minibatch steps on each fresh batch, with layer norm in place of replay and a target
    network. Q's target is the Q(λ) return G_t = r_t + γ ((1 − λ) max_a Q(s_{t+1}, a) + λ G_{t+1}).
    That is V(s_t) plus GAE(λ) for V = max Q, so the on-policy step computes it, from `gae_lambda`.
    """

    fixed: ClassVar[Mapping[str, Any]] = {
        "critic_learning_rate": None,
        "normalize_advantages": False,
        "clip": None,
        "entropy_coefficient": 0.0,
        "entropy_fade": 0.0,
        "value_coefficient": 1.0,
        "shared_torso": False,
    }
    defaults: ClassVar[Mapping[str, Any]] = {
        "activation": "relu",
        "layer_norm": True,
        "max_grad_norm": math.inf,
    }

    def loss(self, params: PyTree, features: Features, sample: Sample) -> tuple[Array, Metrics]:
        q = chosen(self.q_values(params, features), sample.action)
        loss = losses.squared_error(q, sample.target)
        return loss, {"value_loss": loss}

    @property
    def flops_per_sample(self) -> int:
        return super().flops_per_sample // 2
