"""What the built-in agents share: acting, the optimiser, and running statistics."""

import functools
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import optax

from jaxac import checks, optimizers, rollout
from jaxac.agents.base import State
from jaxac.agents.networked import Networked
from jaxac.agents.settings import AUTO, static, traced
from jaxac.distributions import Sampler
from jaxac.envs import Env
from jaxac.envs.spaces import Box, Discrete, MultiDiscrete, Simple, as_tree
from jaxac.features import Features, needs_statistics
from jaxac.normalize import Moments
from jaxac.returns import discounted_history
from jaxac.types import Array, Key, PyTree, Scalar

_KINDS = {Discrete: "discrete", MultiDiscrete: "multi-discrete", Box: "continuous"}


class Statistics(NamedTuple):
    """Moments are None where their normalisation is off."""

    observations: PyTree  # `Moments`, laid out like an observation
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


class Learner(Networked):
    """A subclass adds `initial_params`, `policy` and `critic` to what an `Agent` must define."""

    optimizer: optimizers.Optimizer = static(
        "adam", optimizers.check, "adam, adamw, rmsprop, sgd, or a function of the rate", parse=str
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

    action_spaces: ClassVar[tuple[type, ...]] = (Discrete, MultiDiscrete, Box)

    @classmethod
    def adapt_defaults(
        cls, env: Env, params: PyTree, settings: Mapping[str, Any], given: Mapping[str, Any]
    ) -> dict[str, Any]:
        automatic = {
            "normalize_observations": needs_statistics(env.observations),
            "finite_horizon": env.finite_horizon,
        }
        adapted = {name: value for name, value in automatic.items() if settings[name] is AUTO}
        return super().adapt_defaults(env, params, settings, given) | adapted

    def check(self) -> None:
        super().check()
        actions = self.env.actions
        if not isinstance(actions, self.action_spaces):
            wanted = " or ".join(_KINDS[kind] for kind in self.action_spaces)
            found = {
                Box: f"a continuous Box of shape {actions.shape}",
                Discrete: f"Discrete({actions.size})",
                MultiDiscrete: f"multi-discrete, of shape {actions.shape}",
            }
            raise ValueError(
                f"{type(self).__name__} needs {wanted} actions, but the action space of "
                f"{self.env.name} is {found[type(actions)]}; ppo takes every kind"
            )

    def initial_params(
        self, actor_key: Key, critic_key: Key, features: Features
    ) -> dict[str, PyTree]:
        """Each network's parameters, by name. `features` is an example of its input."""
        raise NotImplementedError

    def policy(self, params: PyTree, features: Features) -> Sampler:
        raise NotImplementedError

    def critic(self, params: PyTree, features: Features) -> Array:
        """V(s), in units of `reward_scale`."""
        raise NotImplementedError

    def new_params(self, actor_key: Key, critic_key: Key, features: Features) -> dict[str, PyTree]:
        """Those of `initial_params`, and of any torsos."""
        return self.initial_params(actor_key, critic_key, features)

    @property
    def carry_size(self) -> int:
        return 0

    @property
    def has_actor(self) -> bool:
        return True

    @property
    def has_critic(self) -> bool:
        return True

    def init(self, key: Key) -> State:
        actor_key, critic_key, env_key = jax.random.split(key, 3)
        features = self.observer.features(self.observer.blank())
        params = self.new_params(actor_key, critic_key, features)
        carry = self.first_carry(self.num_envs)
        return State(
            params=params,
            opt_state=self.optimizer_at(1.0).init(params),
            envs=Running(
                rollout.start(self.env, self.env_params, env_key, self.num_envs, carry),
                jnp.zeros(self.num_envs, jnp.float32),
            ),
            statistics=Statistics(
                self.observer.unit_moments() if self.normalize_observations else None,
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
        self, state: State, obs: PyTree, key: Key, carry: PyTree = None, greedy: bool = False
    ) -> tuple[PyTree, PyTree]:
        """The action for one raw observation, ready for the environment, and the next carry."""
        features, carry = self._encode_one(state, obs, carry, for_actor=True)
        noise = jnp.zeros(self.env.actions.size) if greedy else rollout.action_noise(self.env, key)
        sample = self.policy(state.params, features).sample(noise)
        return self.env.to_action(sample, self.env_params), carry

    @jax.jit
    def value(self, state: State, obs: PyTree, carry: Array | None = None) -> Array:
        """The critic's estimate for one raw observation, in the environment's reward units."""
        if not self.has_critic:
            raise ValueError("this agent has no critic; see baseline")
        features, _ = self._encode_one(state, obs, carry, for_actor=not self.has_actor)
        return self.critic(state.params, features) * self.reward_scale(state)

    def features(self, state: State, obs: PyTree) -> Features:
        """What the networks see of raw observations."""
        return self.observer.features(obs, state.statistics.observations)

    def encode(
        self, params: PyTree, features: Features, carry: Array | None, starts: Array | None = None
    ) -> tuple[Features, Array | None]:
        """What `policy` and `critic` take after any torsos, and the next carry.

        With `starts`, which marks the first steps of episodes, the leading axis is time.
        """
        return features, carry

    def first_carry(self, *batch_shape: int) -> Array | None:
        """At an episode's start. An agent with no memory has None."""
        return jnp.zeros((*batch_shape, self.carry_size), jnp.float32) if self.carry_size else None

    def behaviour(self, state: State) -> rollout.Policy:
        def policy(obs: PyTree, carry: Array | None) -> tuple[Any, Array | None]:
            features, carry = self.encode(state.params, self.features(state, obs), carry)
            return self.exploring_policy(state, features), carry

        return policy

    def exploring_policy(self, state: State, features: Features) -> Sampler:
        return self.policy(state.params, features)

    def roll_out(
        self,
        state: State,
        policy: rollout.Policy,
        key: Key,
        length: int,
        repeat: Scalar | None = None,
    ) -> tuple[State, rollout.Rollout, rollout.Episodes]:
        running, batch, episodes = rollout.collect(
            self.env,
            self.env_params,
            policy,
            state.envs.episodes,
            key,
            length,
            self.info_metrics,
            repeat,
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

        def merged(part: Simple, obs: Array, old: Moments | None) -> Moments | None:
            latest = Moments.of(part.features(obs), self.shards, batch.live)
            return old and old.merge(latest, state.statistics.batches(state.update))

        parts = as_tree(self.env.observations)
        moments = jax.tree.map(merged, parts, batch.obs, state.statistics.observations)
        return state.replace(statistics=state.statistics._replace(observations=moments))

    def _encode_one(
        self, state: State, obs: PyTree, carry: Array | None, for_actor: bool
    ) -> tuple[Features, Array | None]:
        first = self.first_carry()
        if carry is not None and jnp.shape(carry) != (self.carry_size,):
            raise ValueError(
                "carry must be None at an episode's start, and then what act last returned, not an "
                f"array of shape {jnp.shape(carry)}"
            )
        features = self.features(state, self.observer.one(obs, for_actor))
        return self.encode(state.params, features, first if carry is None else carry)
