"""What actor-critics share: two networks, their optimiser, and running statistics."""

import functools
import itertools
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from jaxac import checks, optimizers, rollout
from jaxac.agents.base import Agent, State
from jaxac.agents.settings import AUTO, static, traced
from jaxac.distributions import Distribution
from jaxac.envs import Env
from jaxac.envs.spaces import Box
from jaxac.networks import ACTIVATIONS, Actor, Critic
from jaxac.normalize import Moments
from jaxac.returns import discounted_history
from jaxac.types import Array, Key, PyTree


class Statistics(NamedTuple):
    """Each is None where its normalisation is off."""

    observations: Moments | None
    returns: Moments | None


class Running(NamedTuple):
    """What an actor-critic keeps for each environment."""

    episodes: rollout.Envs
    discounted_reward: Array


class ActorCritic(Agent):
    network: str = static("mlp", checks.one_of(["mlp"]), "the kind of network", parse=str)
    hidden: tuple[int, ...] = static(
        (64, 64), checks.tuple_of(checks.count), "widths of the hidden layers", parse=float
    )
    activation: str = static("tanh", checks.one_of(ACTIVATIONS), "of hidden layers", parse=str)
    optimizer: optimizers.Optimizer = static(
        "adam", optimizers.check, "adam, rmsprop, sgd, or a function of the rate", parse=str
    )
    critic_learning_rate: Array | None = traced(
        None, checks.optional(checks.non_negative), "the critic's rate; None is learning_rate"
    )
    anneal: bool = static(True, checks.flag, "lower the rates linearly over the run", parse=bool)
    max_grad_norm: Array = traced(0.5, checks.positive, "limit on the gradient's global norm")
    normalize_observations: bool = static(
        AUTO, checks.flag, "standardise each feature of the observation", parse=bool
    )
    normalize_rewards: bool = static(
        True, checks.flag, "divide rewards by the size of recent returns", parse=bool
    )
    finite_horizon: bool = static(
        AUTO, checks.flag, "the time limit ends the task: do not bootstrap there", parse=bool
    )

    @classmethod
    def adapt_defaults(
        cls, env: Env, settings: Mapping[str, Any], given: Mapping[str, Any]
    ) -> dict[str, Any]:
        # Standardising a sparse grid or a one-hot code would blow up its rare entries.
        has_any_scale = isinstance(env.observations, Box) and not env.has_unit_images
        automatic = {"normalize_observations": has_any_scale, "finite_horizon": env.finite_horizon}
        return {name: value for name, value in automatic.items() if settings[name] is AUTO}

    def init(self, key: Key) -> State:
        actor_key, critic_key, env_key = jax.random.split(key, 3)
        features = jnp.zeros(self.env.observations.size, jnp.float32)
        params = {
            "actor": self._actor.init(actor_key, features)["params"],
            "critic": self._critic.init(critic_key, features)["params"],
        }
        return State(
            params=params,
            opt_state=self.optimizer_at(jnp.int32(0)).init(params),
            envs=Running(
                rollout.start(self.env, self.env_params, env_key, self.num_envs),
                jnp.zeros(self.num_envs, jnp.float32),
            ),
            statistics=Statistics(
                Moments.unit(features.shape) if self.normalize_observations else None,
                Moments.unit() if self.normalize_rewards else None,
            ),
        )

    @functools.partial(jax.jit, static_argnames="greedy")
    def act(
        self, state: State, obs: Array, key: Key, carry: PyTree = None, greedy: bool = False
    ) -> tuple[Array, PyTree]:
        """The action for one raw observation, ready for the environment, and the next carry."""
        policy = self.policy(state.params, self.features(state, self._one(obs)))
        noise = jnp.zeros(()) if greedy else rollout.action_noise(self.env, key)
        return self.env.to_action(policy.sample(noise), self.env_params), carry

    @jax.jit
    def value(self, state: State, obs: Array) -> Array:
        """The critic's estimate for one raw observation, in the environment's reward units."""
        value = self.critic(state.params, self.features(state, self._one(obs)))
        return value * self.reward_scale(state)

    def features(self, state: State, obs: Array) -> Array:
        """What the networks see of raw observations."""
        features, moments = self.env.observations.features(obs), state.statistics.observations
        return features if moments is None else moments.standardize_and_clip(features)

    def policy(self, params: PyTree, features: Array) -> Distribution:
        return self._actor.apply({"params": params["actor"]}, features)  # type: ignore[return-value]

    def critic(self, params: PyTree, features: Array) -> Array:
        return self._critic.apply({"params": params["critic"]}, features)  # type: ignore[return-value]

    def reward_scale(self, state: State) -> Array | float:
        moments = state.statistics.returns
        return 1.0 if moments is None else moments.root_mean_square

    def optimizer_at(self, update: Array) -> optax.GradientTransformation:
        factor = optimizers.annealing(update, self.num_updates) if self.anneal else 1.0
        critic_rate = self.critic_learning_rate
        rates = {
            "actor": factor * self.learning_rate,
            "critic": factor * (self.learning_rate if critic_rate is None else critic_rate),
        }
        return optimizers.build(self.optimizer, rates)

    def track_rewards(self, state: State, batch: rollout.Rollout) -> State:
        if state.statistics.returns is None:
            return state
        latest, history = discounted_history(
            state.envs.discounted_reward, batch.reward, batch.done, self.gamma
        )
        moments = state.statistics.returns.merge(Moments.of(history, self.shards), state.update)
        return state.replace(
            envs=state.envs._replace(discounted_reward=latest),
            statistics=state.statistics._replace(returns=moments),
        )

    def track_observations(self, state: State, batch: rollout.Rollout) -> State:
        if state.statistics.observations is None:
            return state
        latest = Moments.of(self.env.observations.features(batch.obs), self.shards)
        moments = state.statistics.observations.merge(latest, state.update)
        return state.replace(statistics=state.statistics._replace(observations=moments))

    @property
    def flops_per_sample(self) -> int:
        """Of a forward and backward pass through both networks."""
        widths = (self.env.observations.size, *self.hidden, self.env.actions.size)
        return 12 * sum(map(math.prod, itertools.pairwise(widths)))

    @property
    def _actor(self) -> Actor:
        return Actor(self.hidden, self.activation, self.env.actions)

    @property
    def _critic(self) -> Critic:
        return Critic(self.hidden, self.activation)

    def _one(self, obs: Array) -> Array:
        obs = jnp.asarray(obs)
        if obs.shape != self.env.observations.shape:
            raise ValueError(
                f"obs must be one observation of shape {self.env.observations.shape}, not "
                f"{obs.shape}; for a batch, use jax.vmap"
            )
        return obs
