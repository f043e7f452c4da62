"""The one off-policy step: collect a rollout, store it, and learn from replayed minibatches."""

import functools
import math
import sys
from collections.abc import Mapping
from fractions import Fraction
from typing import Any, ClassVar

import jax
import jax.numpy as jnp

from jaxac import checks, losses, memory, rollout
from jaxac.agents.base import Report, State
from jaxac.agents.learner import Learner
from jaxac.agents.settings import AUTO, static, traced
from jaxac.distributions import UniformIf
from jaxac.envs import Env
from jaxac.envs.spaces import Box, Discrete
from jaxac.features import Features
from jaxac.learning_networks import LearningNetworks
from jaxac.parallel import changed_if, choose, varying_like
from jaxac.replay import Replay, Transitions
from jaxac.run_groups import in_groups
from jaxac.types import Array, Key, Metrics, PyTree, Scalar

# Final observations then add a sixteenth to the buffer's observations.
_LONGEST_MIN_TIME_LIMIT = 16


class OffPolicy(Learner):
    """A subclass adds `q_taken`, `target_value`, `delay` and, for an actor, `improve_policy`."""

    rollout_length: int = static(
        8, checks.count, "steps of each environment between spells of learning", parse=float
    )
    updates_per_step: float = static(
        1, checks.ratio, "gradient steps for each step of all the environments", parse=float
    )
    batch_size: int = static(256, checks.count, "transitions in a gradient step", parse=float)
    buffer_size: int = static(
        100_000, checks.count, "transitions kept, over all environments", parse=float
    )
    warmup_steps: int = static(
        1000, checks.count_or_zero, "random steps before any learning, in all", parse=float
    )
    n_steps: int = static(1, checks.count, "rewards in a target before it bootstraps", parse=float)
    tau: Array = traced(0.01, checks.fraction, "how far target networks move at a time")
    noise_correlation: Array | None = traced(
        None, checks.optional(checks.fraction), "chance that a step repeats the last one's noise"
    )
    min_time_limit: int = static(
        AUTO, checks.count, "shortest time limit at which the buffer can fill", parse=float
    )

    defaults: ClassVar[Mapping[str, Any]] = {
        "total_steps": 100_000,
        "num_envs": 4,
        "activation": "relu",
        "max_grad_norm": math.inf,
    }
    action_spaces: ClassVar[tuple[type, ...]] = (Discrete, Box)
    # The networks that have a slow copy in `state.targets`.
    with_targets: ClassVar[tuple[str, ...]] = ("critic",)
    # What errors call `delay`.
    delay_setting: ClassVar[str] = "policy_delay"

    def init(self, key: Key) -> State:
        state = super().init(key)
        if self.noise_correlation is not None:
            noise_key = jax.random.split(key, 4)[3]  # the first three are taken
            noise = rollout.action_noise(self.env, noise_key, (self.num_envs,))
            episodes = state.envs.episodes._replace(noise=noise)
            state = state.replace(envs=state.envs._replace(episodes=episodes))
        targets = {name: state.params[name] for name in self.with_targets}
        return state.replace(targets=targets, replay=self._empty_replay())

    def step(self, state: State, key: Key) -> tuple[State, Report]:
        rollout_key, replay_key, noise_key = jax.random.split(key, 3)
        state, batch, episodes = self.collect(state, rollout_key)
        state = self.track_observations(self.track_rewards(state, batch), batch)
        state = state.replace(replay=state.replay.add(batch, self.ends_task(batch)))

        rounds, critic_steps = self.rounds
        shape = (rounds, critic_steps, self.batch_size)
        minibatches = state.replay.sample(replay_key, shape, self.n_steps, self.gamma)
        noise = rollout.action_noise(
            self.env, noise_key, (rounds, critic_steps + 1, self.batch_size)
        )
        state, metrics = self.learn(state, minibatches, noise)
        return state, Report(episodes, metrics)

    def collect(self, state: State, key: Key) -> tuple[State, rollout.Rollout, rollout.Episodes]:
        def behaviour(obs: PyTree, carry: None) -> tuple[Any, None]:
            policy, _ = self.behaviour(state)(obs, carry)
            return UniformIf(self.is_warming_up(state), policy, self.observer.legal(obs)), None

        state, batch, episodes = self.roll_out(
            state, behaviour, key, self.rollout_length, self.noise_correlation
        )
        if isinstance(self.env.actions, Box):
            batch = batch._replace(action=jnp.clip(batch.action, -1, 1))
        return state, batch, episodes

    def learn(self, state: State, minibatches: Transitions, noise: Array) -> tuple[State, Metrics]:
        """Each round is some steps of the critic, then one of the actor and the targets if due."""

        def one_round(
            networks: LearningNetworks, inputs: PyTree
        ) -> tuple[LearningNetworks, PyTree]:
            minibatches, noise, is_due = inputs
            networks, metrics = jax.lax.scan(
                functools.partial(self.improve_critic, state), networks, (minibatches, noise[:-1])
            )
            features = self.features(state, jax.tree.map(lambda obs: obs[-1], minibatches.obs))
            improved, policy_metrics = self.improve_policy(networks, features, noise[-1])
            improved = improved.move_targets(self.target_rate)
            networks = improved if is_due is None else choose(is_due, improved, networks)
            metrics = jax.tree.map(jnp.mean, metrics) | policy_metrics
            # As one vector, the metrics cost the loop one write.
            return networks, {tuple(metrics): jnp.stack([*metrics.values()])}

        @jax.jit
        def all_rounds(networks: LearningNetworks) -> tuple[LearningNetworks, Metrics]:
            inputs = minibatches, noise, self._due_rounds(state)
            networks, history = jax.lax.scan(one_round, networks, inputs)
            ((names, values),) = history.items()
            return networks, dict(zip(names, values.mean(0), strict=True))

        trees = state.params, state.targets, state.opt_state
        rates = self.rates_at(self.share_left(state))
        old = LearningNetworks.of(*trees, self.optimizer, rates, self.max_grad_norm)
        old, is_learning = varying_like(old, state), ~self.is_warming_up(state)
        new, metrics = in_groups(lambda: changed_if(is_learning, all_rounds, old), self.batch_size)
        params, targets, opt_state = new.params, new.targets, new.opt_state
        return state.replace(params=params, targets=targets, opt_state=opt_state), metrics

    def improve_critic(
        self, state: State, networks: LearningNetworks, inputs: tuple[Transitions, Array]
    ) -> tuple[LearningNetworks, Metrics]:
        """One step of each critic on (Q(s, a) − r − γ V(s'))² / 2."""
        batch, noise = inputs
        next_features = self.features(state, batch.next_obs)
        next_value = self.target_value(networks.params, networks.targets, next_features, noise)
        future = batch.discount * jnp.where(batch.discount > 0, next_value, 0)
        target = batch.reward / self.reward_scale(state) + future

        def loss(params: PyTree) -> tuple[Array, Metrics]:
            q = self.q_taken(params, self.features(state, batch.obs), batch.action)
            errors = losses.squared_error(q, jnp.broadcast_to(target, q.shape))
            return errors.mean(-1).sum(), {"value_loss": errors.mean()}

        networks, metrics, norm = networks.descend("critic", loss)
        return networks, metrics | {"gradient_norm": norm}

    def q_taken(self, params: PyTree, features: Features, action: Array) -> Array:
        """Q(s, a) for replayed actions. An ensemble has a leading axis."""
        raise NotImplementedError

    def target_value(
        self, params: PyTree, targets: PyTree, features: Features, noise: Array
    ) -> Array:
        """The V(s') that the critic's target bootstraps from."""
        raise NotImplementedError

    def improve_policy(
        self, networks: LearningNetworks, features: Features, noise: Array
    ) -> tuple[LearningNetworks, Metrics]:
        return networks, {}

    def is_warming_up(self, state: State) -> Array:
        return jnp.less(state.update, self.warmup_updates)

    def _due_rounds(self, state: State) -> Array | None:
        """Which of this update's rounds end a `delay`. None is all of them."""
        rounds, critic_steps = self.rounds
        period = self.delay // critic_steps
        if period == 1:
            return None
        before = (state.update - self.warmup_updates) % period * (rounds % period)
        return (before + jnp.arange(1, rounds + 1)) % period == 0

    @property
    def delay(self) -> int:
        """Steps of the critic for each of the actor and the targets."""
        raise NotImplementedError

    @property
    def target_rate(self) -> Scalar:
        return self.tau

    @property
    def batch_steps(self) -> int:
        return self.num_envs * self.rollout_length

    @property
    def warmup_updates(self) -> int:
        return math.ceil(self.warmup_steps / self.batch_steps)

    @property
    def gradient_steps(self) -> int:
        """Of the critic, in one update."""
        return int(self.rollout_length * _fraction(self.updates_per_step))

    @property
    def rounds(self) -> tuple[int, int]:
        """How many an update has, and the critic's steps in each."""
        critic_steps = math.gcd(self.gradient_steps, self.delay)
        return self.gradient_steps // critic_steps, critic_steps

    @property
    def working_bytes(self) -> int:
        row = 2 * self.env.observations.size + (self.n_steps + 2) * (self.env.actions.size + 4)
        floats = self.batch_size * (self.gradient_steps * row + 16 * self.units)
        return super().working_bytes + 4 * floats

    def _empty_replay(self) -> Replay:
        return Replay.empty(
            self.env.observations,
            self.env.actions,
            self.num_envs,
            self.buffer_size // self.num_envs,
            self.rollout_length,
            self.min_time_limit,
        )

    @classmethod
    def adapt_defaults(
        cls, env: Env, params: PyTree, settings: Mapping[str, Any], given: Mapping[str, Any]
    ) -> dict[str, Any]:
        fitted = dict(settings)

        def fit(name: str, value: int) -> int:
            if name not in given:
                fitted[name] = value
            return fitted[name]

        total = settings["total_steps"]
        # A batch must fit the buffer, and leave a whole one after the warm-up is rounded up.
        room = (total - given["warmup_steps"] + 1) // 2 if given.get("warmup_steps") else total
        room = min(room, given.get("buffer_size", room))
        unit = _fraction(settings["updates_per_step"]).denominator
        capacity = given.get("buffer_size", sys.maxsize) // given.get("num_envs", 1)
        n_steps = fit("n_steps", max(min(settings["n_steps"], capacity), 1))
        length = max(given.get("rollout_length", unit), n_steps)
        num_envs = fit("num_envs", max(min(settings["num_envs"], room // length), 1))
        longest = min(settings["rollout_length"], room // num_envs)
        length = fit("rollout_length", max(longest // unit, 1) * unit)
        batch = num_envs * length
        fit("warmup_steps", min(settings["warmup_steps"], total // 2 // batch * batch))
        fit("buffer_size", max(settings["buffer_size"], batch * n_steps))
        limit = min(env.time_limit(params) or math.inf, _LONGEST_MIN_TIME_LIMIT)
        fit("min_time_limit", math.ceil(limit))
        return fitted | super().adapt_defaults(env, params, settings, given)

    def check(self) -> None:
        super().check()
        if self.rollout_length * _fraction(self.updates_per_step) != self.gradient_steps:
            raise ValueError(
                f"rollout_length × updates_per_step = {self.rollout_length} × "
                f"{self.updates_per_step} must be whole"
            )
        if self.warmup_updates * self.batch_steps >= self.planned_steps:
            raise ValueError(
                f"warmup_steps={self.warmup_steps} leaves no batch of {self.batch_steps} steps to "
                f"learn from in total_steps={self.total_steps}"
            )
        self._check_delay()
        self._check_sizes()

    def _check_delay(self) -> None:
        updates = self.planned_steps // self.batch_steps - self.warmup_updates
        steps = updates * self.gradient_steps
        # TD3's default of 2 must not clash with the smallest budgets.
        if self.delay > max(steps, 2):
            raise ValueError(
                f"{self.delay_setting}={self.delay} is more than the run's {steps} gradient steps, "
                "so the target networks would never move; lower it, or raise total_steps or "
                "updates_per_step"
            )

    def _check_sizes(self) -> None:
        capacity = self.buffer_size // self.num_envs
        for name in ("rollout_length", "n_steps"):
            if capacity < getattr(self, name):
                raise ValueError(
                    f"buffer_size={self.buffer_size} is less than num_envs × {name} = "
                    f"{self.num_envs} × {getattr(self, name)}"
                )
        replay = jax.eval_shape(self._empty_replay)
        size, there_is = memory.bytes_of(replay), memory.device_bytes()
        if 2 * size > there_is:
            raise ValueError(
                f"buffer_size={self.buffer_size} takes {memory.readable(size)} of memory, and "
                f"training holds two copies, but the device has {memory.readable(there_is)}; "
                "lower buffer_size"
            )
        # The estimate is rough, and nothing that fits may be refused.
        if self.working_bytes > 16 * there_is:
            raise ValueError(
                f"an update of {self.gradient_steps} × batch_size={self.batch_size} transitions "
                f"takes about {memory.readable(self.working_bytes)} of memory, but the device has "
                f"{memory.readable(there_is)}; lower batch_size"
            )
        if not replay.can_number_rows:
            raise ValueError(
                f"buffer_size={self.buffer_size} is too many steps for each of "
                f"num_envs={self.num_envs}; use more environments"
            )


def _fraction(number: float) -> Fraction:
    """0.1 is a tenth, though no float is."""
    return Fraction(number).limit_denominator(1_000_000)
