"""What every agent is: settings, a state, and `init`, `step` and `act`."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
from flax import struct

from jaxac import checks, envs, rollout
from jaxac.agents.settings import checked, static, traced
from jaxac.agents.tuned import tuned_defaults
from jaxac.envs import varied
from jaxac.envs.spaces import blank_sample
from jaxac.step_count import BASE, StepCount
from jaxac.types import Array, Key, Metrics, PyTree

# The count of updates is an int32.
MAX_UPDATES = 2**31 - 1


class State(struct.PyTreeNode):
    """Everything that a run needs in order to go on. It holds arrays only."""

    params: PyTree
    opt_state: PyTree
    envs: PyTree  # one row for each environment: the part that devices divide between them
    statistics: PyTree = None
    targets: PyTree = None  # slow copies of some of `params`
    replay: PyTree = None
    # The loop keeps the rest.
    key: Key = None  # type: ignore[assignment]
    update: Array = None  # type: ignore[assignment]
    steps: StepCount = None  # type: ignore[assignment]
    diverged_at: Array = None  # type: ignore[assignment]
    fault: Array = None  # type: ignore[assignment]


class Report(NamedTuple):
    """What one update tells the metrics."""

    episodes: rollout.Episodes
    learning: Metrics  # scalars, averaged over each window
    steps: Array | None = None  # how many were taken, if not `batch_steps`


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
    randomize: varied.Randomize | None = static(
        None,
        checks.optional(checks.function),
        "a function (key, env_params) that draws each episode's parameters",
        parse=str,
    )
    tuned: bool = static(
        True, checks.flag, "use settings tuned for the environment, if there are any", parse=bool
    )

    # A named agent is a subclass that changes some defaults and fixes other settings for good.
    defaults: ClassVar[Mapping[str, Any]] = {}
    fixed: ClassVar[Mapping[str, Any]] = {}

    @property
    def batch_steps(self) -> int:
        """Environment steps in one update, over all environments; or the most, if they vary."""
        raise NotImplementedError

    def init(self, key: Key) -> State:
        raise NotImplementedError

    def step(self, state: State, key: Key) -> tuple[State, Report]:
        """One update: `batch_steps` environment steps, and the learning from them."""
        raise NotImplementedError

    def act(
        self, state: State, obs: PyTree, key: Key, carry: PyTree = None, greedy: bool = False
    ) -> tuple[PyTree, PyTree]:
        """The action for one raw observation, ready for the environment, and the next carry."""
        raise NotImplementedError

    def first_carry(self) -> PyTree:
        """What `act` takes at an episode's start. An agent with no memory has None."""
        return None

    def inherit(self, fresh: State, trained: State) -> State:
        """The first state of a run that starts from the networks of another."""
        return fresh.replace(
            params=trained.params, statistics=trained.statistics, targets=trained.targets
        )

    @property
    def num_updates(self) -> int | None:
        """None if that depends on the data. The run then ends with the batch that spends it all."""
        return self.total_steps // self.batch_steps

    @property
    def warmup_updates(self) -> int:
        """Those before any learning. They report zeros for it, which the metrics leave out."""
        return 0

    @property
    def planned_steps(self) -> int:
        return self.total_steps if self.num_updates is None else self.num_updates * self.batch_steps

    def share_left(self, state: State) -> Array:
        """Of the run: from 1 in a straight line to about one update's share, where it stays."""
        if self.num_updates is None:
            left = float(self.total_steps) - state.steps.as_float()
            return jnp.maximum(left, self.num_envs) / float(self.total_steps)
        left = jnp.maximum(self.num_updates - state.update, 1)
        return left.astype(jnp.float32) / self.num_updates

    @property
    def working_bytes(self) -> int:
        """A rough bound on the memory that one update needs beyond the state."""
        return 4 * self.batch_steps * (3 * self.env.observations.size + 32)

    def useful_shards(self, devices: list[Any]) -> int:
        """How many of `devices` one run is fastest on. Over 1, `step` must heed `shards`."""
        return 1

    @property
    def is_too_small_for_threads(self) -> bool:
        """Whether handing operations to other threads of a CPU would cost more than it saves."""
        return False

    @classmethod
    def create(cls, env: Any, *, env_params: PyTree = None, **given: Any) -> Self:
        """An agent for a gymnax name or object, with its settings checked and completed."""
        given = cls._checked(given)
        adapter, env_params = varied.make(env, env_params, given.get("randomize"))
        if (rows := varied.row_count(adapter)) > 1:
            usual = cls.default_settings()["num_envs"]
            given = {"num_envs": max(usual // rows, 1) * rows} | given
        settings = {
            **cls.default_settings(),
            **tuned_defaults(cls, env, given),
            **cls.fixed,
            **given,
        }
        settings |= cls.adapt_defaults(adapter, env_params, settings, given)
        fields = cls.__dataclass_fields__
        agent = cls(
            env=adapter,
            env_params=env_params,
            **{name: checked(fields[name], value) for name, value in settings.items()},
        )
        agent.check()
        agent._check_env()
        return agent

    def _replace(self, **changes: Any) -> Self:
        """A copy with other settings, checked as in `create`. A dict changes some `env_params`."""
        settings = self._checked({name: x for name, x in changes.items() if name != "env_params"})
        if settings.get("tuned", self.tuned) != self.tuned:
            raise ValueError("tuned picks the defaults as an agent is made; make a new agent")
        if "env_params" in changes or "randomize" in changes:
            settings["env"], settings["env_params"] = varied.remake(
                self.env,
                self.env_params,
                changes.get("env_params", self.env_params),
                settings.get("randomize", self.randomize),
            )
        agent = dataclasses.replace(self, **settings)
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
        fields = cls.settings().values()
        declared = {f.name: f.default for f in fields if f.default is not dataclasses.MISSING}
        return {**declared, **cls.defaults}

    @classmethod
    def adapt_defaults(
        cls, env: envs.Env, params: PyTree, settings: Mapping[str, Any], given: Mapping[str, Any]
    ) -> dict[str, Any]:
        """Values for the defaults that depend on `env`, or that must fit what was `given`."""
        return {}

    def check(self) -> None:
        """Raises if settings clash."""
        if self.num_updates == 0:
            raise ValueError(
                f"total_steps={self.total_steps} is less than one batch of {self.batch_steps} "
                "steps; raise it, or lower num_envs or rollout_length"
            )
        if self.num_envs % (rows := varied.row_count(self.env)):
            raise ValueError(
                f"env_params has {rows} rows, one for each environment, so num_envs="
                f"{self.num_envs} must be a multiple of {rows}"
            )
        if self.batch_steps > BASE:
            raise ValueError(f"num_envs={self.num_envs} makes a batch of over {BASE} steps")
        if (self.num_updates or self.total_steps // self.num_envs) > MAX_UPDATES:
            raise ValueError(
                f"total_steps={self.total_steps} can take more than {MAX_UPDATES} updates; "
                "raise num_envs"
            )

    def state_shapes(self) -> State:
        return _shapes_at_init.eval_shape(self)

    def check_state(self, state: State, *parts: str) -> None:
        """Raises unless those parts of `state` have the shapes that this agent makes."""
        if not isinstance(state, State):
            raise TypeError(f"state must be a jaxac.State, not a {type(state).__name__}")
        own = self.state_shapes()
        for part in parts:
            found, wanted = (jax.tree.map(jnp.shape, getattr(s, part)) for s in (state, own))
            if found != wanted:
                raise ValueError(
                    f"state.{part} does not fit this agent. It is from a batch of runs (use "
                    "jax.vmap), or from an agent with other static settings."
                )

    def _check_env(self) -> None:
        """Traces one step, so that a faulty environment fails now and not inside a loop."""

        def info_of_one_step(params: PyTree) -> dict[str, Any]:
            key, actions = jax.random.key(0), self.env.actions
            action = self.env.to_action(blank_sample(actions), params)
            return self.env.step(key, self.env.reset(key, params).state, action, params).info

        info = jax.eval_shape(info_of_one_step, self.env_params)
        scalars = [name for name, value in info.items() if getattr(value, "size", 0) == 1]
        for name in self.info_metrics:
            if name in ("episode_return", "episode_length"):
                raise ValueError(f"info_metrics: jaxac has a metric named {name!r} already")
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


@jax.jit
def _shapes_at_init(agent: Agent) -> State:
    return agent.init(jax.random.key(0))
