"""What every agent is: settings, a state, and `init`, `step` and `act`."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
from flax import struct

from jaxac import checks, envs, rollout
from jaxac.agents.settings import checked, static, traced
from jaxac.types import Array, Key, Metrics, PyTree

# The counters in a state are int32.
_MAX_COUNT = 2**31 - 1


class State(struct.PyTreeNode):
    """Everything that a run needs in order to go on. It holds arrays only."""

    params: PyTree
    opt_state: PyTree
    envs: PyTree  # one row for each environment: the part that devices divide between them
    statistics: PyTree = None
    # The loop keeps the rest.
    key: Key = None  # type: ignore[assignment]
    update: Array = None  # type: ignore[assignment]
    diverged_at: Array = None  # type: ignore[assignment]


class Report(NamedTuple):
    """What one update tells the metrics."""

    episodes: rollout.Episodes
    learning: Metrics  # scalars, averaged over each window


class Agent(struct.PyTreeNode):
    """An algorithm with its environment and settings, as a frozen pytree.

    A subclass adds fields, and defines `batch_steps`, `init`, `step` and `act`.
    """

    env: envs.Env = struct.field(pytree_node=False)
    env_params: PyTree = None
    # How many devices divide the environments between them. `fit` sets it.
    shards: int = struct.field(pytree_node=False, default=1, repr=False)

    total_steps: int = static(500_000, checks.count, "budget of environment steps", parse=float)
    num_envs: int = static(16, checks.count, "environments that run in parallel", parse=float)
    gamma: Array = traced(0.99, checks.fraction, "discount")
    learning_rate: Array = traced(1e-3, checks.non_negative, "the optimiser's rate")
    max_records: int = static(100, checks.count, "most records in the metrics", parse=float)
    info_metrics: tuple[str, ...] = static(
        (), checks.tuple_of(checks.text), "entries of `info` to record as episodes end", parse=str
    )
    tuned: bool = static(
        True, checks.flag, "use settings tuned for the environment, if there are any", parse=bool
    )

    # A named agent is a subclass that changes some defaults and fixes other settings for good.
    defaults: ClassVar[Mapping[str, Any]] = {}
    fixed: ClassVar[Mapping[str, Any]] = {}

    @property
    def batch_steps(self) -> int:
        """Environment steps in one update, over all environments."""
        raise NotImplementedError

    def init(self, key: Key) -> State:
        raise NotImplementedError

    def step(self, state: State, key: Key) -> tuple[State, Report]:
        """One update: `batch_steps` environment steps, and the learning from them."""
        raise NotImplementedError

    def act(
        self, state: State, obs: Array, key: Key, carry: PyTree = None, greedy: bool = False
    ) -> tuple[Array, PyTree]:
        """The action for one raw observation, ready for the environment, and the next carry."""
        raise NotImplementedError

    @property
    def num_updates(self) -> int:
        return self.total_steps // self.batch_steps

    @property
    def working_bytes(self) -> int:
        """A rough bound on the memory that one update needs beyond the state."""
        return 4 * self.batch_steps * (3 * self.env.observations.size + 32)

    def useful_shards(self, devices: list[Any]) -> int:
        """How many of `devices` one run is fastest on. Over 1, `step` must heed `shards`."""
        return 1

    @classmethod
    def create(cls, env: Any, *, env_params: PyTree = None, **given: Any) -> Self:
        """An agent for a gymnax name or object, with its settings checked and completed."""
        given = cls._checked(given)
        adapter = envs.make(env, env_params)
        settings = {**cls.default_settings(), **cls.fixed, **given}
        settings |= cls.adapt_defaults(adapter, settings, given)
        fields = cls.__dataclass_fields__
        agent = cls(
            env=adapter,
            env_params=adapter.params(env_params),
            **{name: checked(fields[name], value) for name, value in settings.items()},
        )
        agent.check()
        agent._check_env()
        return agent

    def _replace(self, **changes: Any) -> Self:
        """A copy with other settings, checked as in `create`. A dict changes some `env_params`."""
        env_params = self.env_params
        if "env_params" in changes:
            env_params = self.env.params(changes.pop("env_params"), env_params)
        agent = dataclasses.replace(self, env_params=env_params, **self._checked(changes))
        agent.check()
        if "info_metrics" in changes:
            agent._check_env()
        return agent

    @classmethod
    def settings(cls) -> dict[str, dataclasses.Field[Any]]:
        """The fields that users may set by keyword, apart from `env_params`."""
        hidden = {"env", "env_params", "shards", *cls.fixed}
        return {field.name: field for field in dataclasses.fields(cls) if field.name not in hidden}

    @classmethod
    def default_settings(cls) -> dict[str, Any]:
        declared = {name: field.default for name, field in cls.settings().items()}
        return {k: v for k, v in declared.items() if v is not dataclasses.MISSING} | {
            **cls.defaults
        }

    @classmethod
    def adapt_defaults(
        cls, env: envs.Env, settings: Mapping[str, Any], given: Mapping[str, Any]
    ) -> dict[str, Any]:
        """Values for the defaults that depend on `env`, or that must fit what was `given`."""
        return {}

    def check(self) -> None:
        """Raises if settings clash."""
        if self.num_updates < 1:
            raise ValueError(
                f"total_steps={self.total_steps} is less than one batch of {self.batch_steps} "
                "steps; raise it, or lower num_envs or rollout_length"
            )
        if max(self.num_updates, self.batch_steps) > _MAX_COUNT:
            raise ValueError(
                f"total_steps={self.total_steps} makes {self.num_updates} updates of "
                f"{self.batch_steps} steps; neither may pass {_MAX_COUNT}"
            )

    def _check_env(self) -> None:
        """Traces one step, so that a faulty environment fails now and not inside a loop."""

        def info_of_one_step(params: PyTree) -> dict[str, Any]:
            key, actions = jax.random.key(0), self.env.actions
            action = self.env.to_action(jnp.zeros(actions.shape), params)
            return self.env.step(key, self.env.reset(key, params).state, action, params).info

        info = jax.eval_shape(info_of_one_step, self.env_params)
        scalars = [name for name, value in info.items() if getattr(value, "size", 0) == 1]
        for name in self.info_metrics:
            if name not in scalars:
                raise ValueError(f"info_metrics: {checks.unknown('scalar entry', name, scalars)}")

    @classmethod
    def _checked(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        fields = cls.settings()
        for name in given:
            if name in cls.fixed:
                raise TypeError(f"{cls.__name__} does not use the setting {name!r}")
            if name not in fields:
                known = ["env_params", *fields]
                raise TypeError(checks.unknown(f"{cls.__name__} setting", name, known))
        return {name: checked(fields[name], value) for name, value in given.items()}

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        # Flax gives every subclass an unchecked `replace` of its own.
        cls.replace = cls._replace  # type: ignore[method-assign, assignment]
