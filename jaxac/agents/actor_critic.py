"""The two networks of an on-policy agent: a stochastic actor, and a critic of states."""

import itertools
import math

import jax
import jax.numpy as jnp

from jaxac import rollout, slices
from jaxac.agents.base import State
from jaxac.agents.networked import applied
from jaxac.agents.torsos import WithTorsos
from jaxac.distributions import Distribution
from jaxac.estimators import LogProb
from jaxac.features import Features
from jaxac.networks import Actor, Critic
from jaxac.returns import td_error
from jaxac.types import Array, Key, PyTree


class ActorCritic(WithTorsos):
    def initial_params(
        self, actor_key: Key, critic_key: Key, features: Features
    ) -> dict[str, PyTree]:
        params = {"actor": self._actor.init(actor_key, features.actor)["params"]}
        if self.has_critic:
            params["critic"] = self._critic.init(critic_key, features.critic)["params"]
        return params

    def policy(self, params: PyTree, features: Features) -> Distribution:
        return applied(self._actor, params["actor"], features.actor, features.legal)

    def critic(self, params: PyTree, features: Features) -> Array:
        return applied(self._critic, params["critic"], features.critic)

    def log_prob_function(self, state: State) -> LogProb:
        def log_prob(actor: PyTree, obs: PyTree, action: Array) -> Array:
            params, starts = state.params | {"actor": actor}, jnp.zeros(len(action), bool)
            features, _ = self.encode(params, self.features(state, obs), self.first_carry(), starts)
            return self.policy(params, features).log_prob(action)

        return log_prob

    def values(
        self, state: State, obs: PyTree, carry: Array | None, used_rows: Array | None = None
    ) -> Array:
        """The critic on raw observations with the axes time and environment."""

        def of_rows(obs: PyTree, carry: Array | None) -> Array:
            features, _ = self.encode(state.params, self.features(state, obs), carry)
            return self.critic(state.params, features)

        values = slices.map_over(of_rows, rollout.as_rows([obs, carry]), used_rows)
        return values.reshape(jax.tree.leaves(obs)[0].shape[:2])

    def td_errors(self, batch: rollout.Rollout, value: Array, next_value: Array) -> Array:
        return td_error(batch.reward, value, next_value, self.ends_task(batch), self.gamma)

    @property
    def flops_per_sample(self) -> int:
        """Of a forward and backward pass through both networks."""
        hidden = self.hidden if self.has_hidden_layers else ()
        inputs = max(self.env.observations.size, self.encoder_units)
        widths = (inputs, *hidden, self.env.actions.size)
        in_memory = 3 * self.carry_size * self.memory_size
        return 12 * (sum(map(math.prod, itertools.pairwise(widths))) + in_memory)

    @property
    def _actor(self) -> Actor:
        return Actor(self.actor_body(self.env.actions.size), self.env.actions)

    @property
    def _critic(self) -> Critic:
        return Critic(self.critic_body(1))
