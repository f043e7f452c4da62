"""The two networks of an on-policy agent: a stochastic actor, and a critic of states."""

import itertools
import math

from jaxac import rollout, slices
from jaxac.agents.base import State
from jaxac.agents.learner import Learner
from jaxac.distributions import Distribution
from jaxac.estimators import LogProb
from jaxac.networks import Actor, Critic
from jaxac.returns import td_error
from jaxac.types import Array, Key, PyTree


class ActorCritic(Learner):
    def initial_params(self, actor_key: Key, critic_key: Key, features: Array) -> dict[str, PyTree]:
        params = {"actor": self._actor.init(actor_key, features)["params"]}
        if self.has_critic:
            params["critic"] = self._critic.init(critic_key, features)["params"]
        return params

    def policy(self, params: PyTree, features: Array) -> Distribution:
        return self._actor.apply({"params": params["actor"]}, features)  # type: ignore[return-value]

    def critic(self, params: PyTree, features: Array) -> Array:
        return self._critic.apply({"params": params["critic"]}, features)  # type: ignore[return-value]

    def log_prob_function(self, state: State) -> LogProb:
        def log_prob(actor: PyTree, obs: Array, action: Array) -> Array:
            return self.policy({"actor": actor}, self.features(state, obs)).log_prob(action)

        return log_prob

    def values(self, state: State, obs: Array) -> Array:
        """The critic on raw observations with the axes time and environment."""
        rows = obs.reshape(-1, *obs.shape[2:])
        values = slices.map_over(lambda x: self.critic(state.params, self.features(state, x)), rows)
        return values.reshape(obs.shape[:2])

    def td_errors(self, batch: rollout.Rollout, value: Array, next_value: Array) -> Array:
        return td_error(batch.reward, value, next_value, self.ends_task(batch), self.gamma)

    @property
    def flops_per_sample(self) -> int:
        """Of a forward and backward pass through both networks."""
        hidden = self.hidden if self.has_hidden_layers else ()
        widths = (self.env.observations.size, *hidden, self.env.actions.size)
        return 12 * sum(map(math.prod, itertools.pairwise(widths)))

    @property
    def _actor(self) -> Actor:
        return Actor(self._body(self.env.actions.size), self.env.actions)

    @property
    def _critic(self) -> Critic:
        return Critic(self._body(1))
