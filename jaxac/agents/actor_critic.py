"""What actor-critics share: two networks, their optimiser, and running statistics."""

import functools
import itertools
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from jaxac import checks, optimizers, rollout, slices
from jaxac.agents.base import Agent, State
from jaxac.agents.settings import AUTO, static, traced
from jaxac.distributions import Distribution
from jaxac.envs import Env
from jaxac.envs.spaces import Box
from jaxac.estimators import LogProb
from jaxac.networks import ACTIVATIONS, MLP, Actor, Critic, Linear
from jaxac.normalize import Moments
from jaxac.returns import discounted_history, td_error
from jaxac.types import Array, Key, PyTree, Scalar

_NETWORKS = ("mlp", "linear", "tabular")


class Statistics(NamedTuple):
    """Each is None where its normalisation is off."""

    observations: Moments | None
    returns: Moments | None


class Running(NamedTuple):
    """What an actor-critic keeps for each environment."""

    episodes: rollout.Envs
    discounted_reward: Array
    traces: Array | None = None


class ActorCritic(Agent):
    network: str = static("mlp", checks.one_of(_NETWORKS), ", ".join(_NETWORKS), parse=str)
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
        cls, env: Env, params: PyTree, settings: Mapping[str, Any], given: Mapping[str, Any]
    ) -> dict[str, Any]:
        # Standardising a sparse grid or a one-hot code would blow up its rare entries.
        has_any_scale = isinstance(env.observations, Box) and not env.has_unit_images
        automatic = {"normalize_observations": has_any_scale, "finite_horizon": env.finite_horizon}
        return {name: value for name, value in automatic.items() if settings[name] is AUTO}

    def check(self) -> None:
        super().check()
        for name in ("hidden", "activation"):
            if self.network != "mlp" and getattr(self, name) != self.default_settings()[name]:
                raise ValueError(f"{name} is not used with network={self.network!r}")
        if self.network == "tabular" and isinstance(self.env.observations, Box):
            raise ValueError(
                f"network='tabular' needs Discrete observations, unlike {self.env.name}"
            )

    @property
    def has_critic(self) -> bool:
        return True

    def init(self, key: Key) -> State:
        actor_key, critic_key, env_key = jax.random.split(key, 3)
        features = jnp.zeros(self.env.observations.size, jnp.float32)
        params = {"actor": self._actor.init(actor_key, features)["params"]}
        if self.has_critic:
            params["critic"] = self._critic.init(critic_key, features)["params"]
        return State(
            params=params,
            opt_state=self.optimizer_at(1.0).init(params),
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
        if not self.has_critic:
            raise ValueError("this agent has no critic; see baseline")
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

    def behaviour(self, state: State) -> rollout.Policy:
        return lambda obs: self.policy(state.params, self.features(state, obs))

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
        is_last = batch.done if self.finite_horizon else batch.terminated
        return td_error(batch.reward, value, next_value, is_last, self.gamma)

    def reward_scale(self, state: State) -> Array | float:
        moments = state.statistics.returns
        return 1.0 if moments is None else moments.root_mean_square

    def optimizer_at(self, share_left: Scalar) -> optax.GradientTransformation:
        factor = share_left if self.anneal else 1.0
        rates = {"actor": factor * self.learning_rate}
        if self.has_critic:
            own = self.critic_learning_rate
            rates["critic"] = rates["actor"] if own is None else factor * own
        return optimizers.build(self.optimizer, rates)

    def track_rewards(self, state: State, batch: rollout.Rollout) -> State:
        if state.statistics.returns is None:
            return state
        latest, history = discounted_history(
            state.envs.discounted_reward, batch.reward, batch.done, self.gamma
        )
        moments = state.statistics.returns.merge(
            Moments.of(history, self.shards, batch.live), state.update
        )
        return state.replace(
            envs=state.envs._replace(discounted_reward=latest),
            statistics=state.statistics._replace(returns=moments),
        )

    def track_observations(self, state: State, batch: rollout.Rollout) -> State:
        if state.statistics.observations is None:
            return state
        latest = Moments.of(self.env.observations.features(batch.obs), self.shards, batch.live)
        moments = state.statistics.observations.merge(latest, state.update)
        return state.replace(statistics=state.statistics._replace(observations=moments))

    @property
    def flops_per_sample(self) -> int:
        """Of a forward and backward pass through both networks."""
        hidden = self.hidden if self.network == "mlp" else ()
        widths = (self.env.observations.size, *hidden, self.env.actions.size)
        return 12 * sum(map(math.prod, itertools.pairwise(widths)))

    @property
    def _actor(self) -> Actor:
        return Actor(self._body(self.env.actions.size), self.env.actions)

    @property
    def _critic(self) -> Critic:
        return Critic(self._body(1))

    def _body(self, outputs: int) -> MLP | Linear:
        return (
            MLP(self.hidden, self.activation, outputs) if self.network == "mlp" else Linear(outputs)
        )

    def _one(self, obs: Array) -> Array:
        obs = jnp.asarray(obs)
        if obs.shape != self.env.observations.shape:
            raise ValueError(
                f"obs must be one observation of shape {self.env.observations.shape}, not "
                f"{obs.shape}; for a batch, use jax.vmap"
            )
        return obs
