"""What the built-in agents share: networks' bodies, their optimiser, and running statistics."""

import functools
import math
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import optax

from jaxac import checks, optimizers, rollout
from jaxac.agents.base import Agent, State
from jaxac.agents.settings import AUTO, static, traced
from jaxac.distributions import Sampler
from jaxac.envs import Env
from jaxac.envs.spaces import Box, Discrete
from jaxac.networks import ACTIVATIONS, CNN, MLP, Linear, cnn
from jaxac.normalize import Moments
from jaxac.returns import discounted_history
from jaxac.types import Array, Key, PyTree, Scalar

_NETWORKS = ("mlp", "cnn", "linear", "tabular")
_PRECISIONS = ("float32", "bfloat16")


class Statistics(NamedTuple):
    """Moments are None where their normalisation is off."""

    observations: Moments | None
    returns: Moments | None
    # Batches that they had seen before this run began, so that its first does not replace them.
    inherited: Array

    def batches(self, update: Array) -> Array:
        return update + self.inherited


class Running(NamedTuple):
    """What a learner keeps for each environment."""

    episodes: rollout.Envs
    discounted_reward: Array
    traces: Array | None = None


class Learner(Agent):
    """A subclass adds `initial_params`, `policy` and `critic` to what an `Agent` must define."""

    network: str = static("mlp", checks.one_of(_NETWORKS), ", ".join(_NETWORKS), parse=str)
    hidden: tuple[int, ...] = static(
        (64, 64), checks.tuple_of(checks.count), "widths of the hidden layers", parse=float
    )
    activation: str = static("tanh", checks.one_of(ACTIVATIONS), "of hidden layers", parse=str)
    layer_norm: bool = static(False, checks.flag, "normalise each hidden layer", parse=bool)
    precision: str = static(
        "float32", checks.one_of(_PRECISIONS), "of matrix products: float32 or bfloat16", parse=str
    )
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

    action_spaces: ClassVar[tuple[type, ...]] = (Discrete, Box)

    @classmethod
    def adapt_defaults(
        cls, env: Env, params: PyTree, settings: Mapping[str, Any], given: Mapping[str, Any]
    ) -> dict[str, Any]:
        # Standardising a sparse grid or a one-hot code would blow up its rare entries.
        has_any_scale = isinstance(env.observations, Box) and env.observations.ceiling is None
        automatic = {"normalize_observations": has_any_scale, "finite_horizon": env.finite_horizon}
        return {name: value for name, value in automatic.items() if settings[name] is AUTO}

    def check(self) -> None:
        super().check()
        actions = self.env.actions
        if not isinstance(actions, self.action_spaces):
            wanted, found = "discrete", f"a continuous Box of shape {actions.shape}"
            if isinstance(actions, Discrete):
                wanted, found = "continuous", f"Discrete({actions.size})"
            raise ValueError(
                f"{type(self).__name__} needs {wanted} actions, but the action space of "
                f"{self.env.name} is {found}; sac and ppo take both kinds"
            )
        for name in ("hidden", "activation", "layer_norm", "precision"):
            if not self.has_hidden_layers and getattr(self, name) != self.default_settings()[name]:
                raise ValueError(f"{name} is not used with network={self.network!r}")
        shape = self.env.observations.shape
        if self.network == "cnn" and (len(shape) < 2 or min(shape[:2]) < cnn.SIDE):
            raise ValueError(
                f"network='cnn' needs images of at least {cnn.SIDE} × {cnn.SIDE} with any channels "
                f"last, but {self.env.name}'s observations have shape {shape}"
            )
        if self.network == "tabular" and isinstance(self.env.observations, Box):
            raise ValueError(
                f"network='tabular' needs Discrete observations, unlike {self.env.name}"
            )

    def initial_params(self, actor_key: Key, critic_key: Key, features: Array) -> dict[str, PyTree]:
        """Each network's parameters, by name. `features` is an example of its input."""
        raise NotImplementedError

    def policy(self, params: PyTree, features: Array) -> Sampler:
        raise NotImplementedError

    def critic(self, params: PyTree, features: Array) -> Array:
        """V(s), in units of `reward_scale`."""
        raise NotImplementedError

    @property
    def has_hidden_layers(self) -> bool:
        return self.network in ("mlp", "cnn")

    @property
    def units(self) -> int:
        """About how many numbers a network computes for one sample."""
        maps = cnn.CHANNELS * math.prod(self.env.observations.shape[:2])
        return sum(self.hidden) + maps * (self.network == "cnn")

    @property
    def has_actor(self) -> bool:
        return True

    @property
    def has_critic(self) -> bool:
        return True

    def init(self, key: Key) -> State:
        actor_key, critic_key, env_key = jax.random.split(key, 3)
        features = jnp.zeros(self.env.observations.size, jnp.float32)
        params = self.initial_params(actor_key, critic_key, features)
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
                inherited=jnp.float32(0),
            ),
        )

    def inherit(self, fresh: State, trained: State) -> State:
        seen = trained.statistics.batches(trained.update)
        statistics = trained.statistics._replace(inherited=seen)
        return super().inherit(fresh, trained).replace(statistics=statistics)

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

    def behaviour(self, state: State) -> rollout.Policy:
        return lambda obs: self.policy(state.params, self.features(state, obs))  # type: ignore[return-value]

    def roll_out(
        self, state: State, policy: rollout.Policy, key: Key, length: int
    ) -> tuple[State, rollout.Rollout, rollout.Episodes]:
        running, batch, episodes = rollout.collect(
            self.env, self.env_params, policy, state.envs.episodes, key, length, self.info_metrics
        )
        return state.replace(envs=state.envs._replace(episodes=running)), batch, episodes

    def reward_scale(self, state: State) -> Array | float:
        moments = state.statistics.returns
        return 1.0 if moments is None else moments.root_mean_square

    def ends_task(self, batch: rollout.Rollout) -> Array:
        """Where nothing follows, so that nothing is bootstrapped."""
        return batch.done if self.finite_horizon else batch.terminated

    def optimizer_at(self, share_left: Scalar) -> optax.GradientTransformation:
        return optimizers.build(self.optimizer, self.rates_at(share_left))

    def rates_at(self, share_left: Scalar) -> dict[str, Scalar]:
        factor = share_left if self.anneal else 1.0
        return {name: factor * rate for name, rate in self.rates.items()}

    @property
    def rates(self) -> dict[str, Array]:
        """The learning rate of each entry of the parameters, before annealing."""
        rates = {"actor": self.learning_rate} if self.has_actor else {}
        if self.has_critic:
            own = self.critic_learning_rate
            rates["critic"] = self.learning_rate if own is None else own
        return rates

    def track_rewards(self, state: State, batch: rollout.Rollout) -> State:
        if state.statistics.returns is None:
            return state
        latest, history = discounted_history(
            state.envs.discounted_reward, batch.reward, batch.done, self.gamma
        )
        moments = state.statistics.returns.merge(
            Moments.of(history, self.shards, batch.live), state.statistics.batches(state.update)
        )
        return state.replace(
            envs=state.envs._replace(discounted_reward=latest),
            statistics=state.statistics._replace(returns=moments),
        )

    def track_observations(self, state: State, batch: rollout.Rollout) -> State:
        if state.statistics.observations is None:
            return state
        latest = Moments.of(self.env.observations.features(batch.obs), self.shards, batch.live)
        moments = state.statistics.observations.merge(
            latest, state.statistics.batches(state.update)
        )
        return state.replace(statistics=state.statistics._replace(observations=moments))

    def _body(self, outputs: int) -> CNN | MLP | Linear:
        if not self.has_hidden_layers:
            return Linear(outputs)
        dtype = jnp.dtype(self.precision)
        mlp = MLP(self.hidden, self.activation, outputs, self.layer_norm, dtype)
        return CNN(self.env.observations.shape, mlp, dtype) if self.network == "cnn" else mlp

    def _apply(self, outputs: int, params: PyTree, inputs: Array) -> Array:
        return self._body(outputs).apply({"params": params}, inputs)  # type: ignore[return-value]

    def _one(self, obs: Array) -> Array:
        obs = jnp.asarray(obs)
        if obs.shape != self.env.observations.shape:
            raise ValueError(
                f"obs must be one observation of shape {self.env.observations.shape}, not "
                f"{obs.shape}; for a batch, use jax.vmap"
            )
        return obs
