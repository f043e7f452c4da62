"""Adapts gymnax to `Env`. gymnax is imported late, since that starts JAX's backend."""

import dataclasses
import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxac import checks
from jaxac.envs.contract import Env, Start, Timestep
from jaxac.envs.gymnax_spaces import FixedBounds, action_bounds, is_minatar, read_spaces
from jaxac.envs.params import complete, is_traced, strongly_typed
from jaxac.envs.spaces import Box, into_bounds
from jaxac.types import Array, Key, PyTree

# These have time in their observation, and report their natural end as a truncation.
_FINITE_HORIZON = {
    "BernoulliBandit-misc",
    "DiscountingChain-bsuite",
    "GaussianBandit-misc",
    "MetaMaze-misc",
    "PointRobot-misc",
}
_REQUIRED = ("reset", "step", "observation_space", "action_space", "default_params")


def make(env: Any, params: PyTree = None) -> Env:
    """Adapts a gymnax name or a gymnax-style object. `params` may decide its spaces."""
    # An agent may be made inside a trace, but nothing that is kept may belong to it.
    with jax.ensure_compile_time_eval():
        source = _by_name(env) if isinstance(env, str) else env
    if isinstance(source, type) or not all(hasattr(source, name) for name in _REQUIRED):
        raise TypeError(
            f"env must be a gymnax name or an object with {', '.join(_REQUIRED)}; not {env!r}"
        )
    if hasattr(type(source), "step_env") and not hasattr(type(source), "step"):
        raise TypeError(
            f"{type(source).__name__}.step_env is never called; a wrapper must override step"
        )
    params = _whole_params(source, params)
    adapter = _adapt(source, params)
    if adapter.resets_itself:
        _check_final_observation(adapter, source.default_params if is_traced(params) else params)
    return adapter


def names() -> list[str]:
    """Every name that `make` takes."""
    import gymnax

    from jaxac.envs.textbook import TASKS

    return [*gymnax.registered_envs, *TASKS]


@functools.cache
def _by_name(name: str) -> Any:
    """Cached because environments compare by identity: a second one would compile anew."""
    import gymnax

    from jaxac.envs.textbook import TASKS

    if name in TASKS:
        return TASKS[name](name)
    if name not in gymnax.registered_envs:
        raise ValueError(checks.unknown("environment", name, names()))
    return gymnax.make(name)[0]


@dataclasses.dataclass(frozen=True)
class GymnaxEnv:
    source: Any = dataclasses.field(compare=False)
    source_id: int  # a source need not be hashable or comparable
    name: str
    observations: Any
    actions: Any
    fixed_bounds: FixedBounds
    finite_horizon: bool
    # A wrapper or subclass with its own `step` or `reset` is stepped through them.
    resets_itself: bool

    def __repr__(self) -> str:
        return repr(self.name)

    def params(self, given: PyTree, current: PyTree = None) -> PyTree:
        whole = _whole_params(self.source, given, current)
        if current is not None and not is_traced(whole):
            found = read_spaces(self.source, self.name, whole)
            if found != (self.observations, self.actions, self.fixed_bounds):
                raise ValueError(f"these env_params change {self.name}'s spaces; make a new agent")
        with jax.ensure_compile_time_eval():
            return jax.tree.map(strongly_typed, whole)

    def time_limit(self, params: PyTree) -> float | None:
        from gymnax.environments.environment import Environment

        limit = getattr(params, "max_steps_in_episode", None)
        if limit is None or is_traced(limit) or not 0 < float(limit) < math.inf:
            return None
        own_rule = getattr(type(self.source), "is_truncated", Environment.is_truncated)
        if own_rule is not Environment.is_truncated and not is_traced(params):
            with jax.ensure_compile_time_eval():
                state = self.reset(jax.random.key(0), params).state
                if hasattr(state, "time") and not own_rule(
                    self.source, state.replace(time=limit), params
                ):
                    return None
        return float(limit)

    def reset(self, key: Key, params: PyTree) -> Start:
        obs, state = self.source.reset(key, self._consistent(params))
        return Start(self._stored(obs), jax.tree.map(strongly_typed, state))

    def step(self, key: Key, state: PyTree, action: Array, params: PyTree) -> Timestep:
        params = self._consistent(params)

        def like_state(new: PyTree) -> PyTree:
            def cast(path: Any, leaf: Array, old: Array) -> Array:
                return self._cast(f"state{jax.tree_util.keystr(path)}", leaf, old)

            return jax.tree.map_with_path(cast, new, state)

        restart = None
        if self.resets_itself:
            obs, new, reward, terminated, truncated, info = self.own_step(
                key, state, action, params
            )
            restart = Start(self._stored(obs), like_state(new))
            obs = jnp.where(jnp.logical_or(terminated, truncated), info["final_observation"], obs)
        else:
            obs, new, reward, terminated, info = self.source.step_env(key, state, action, params)
            truncated = self.source.is_truncated(new, params)
        return Timestep(
            obs=self._stored(obs),
            state=like_state(new),
            reward=self._scalar("reward", reward, jnp.float32),
            terminated=self._scalar("terminated", terminated, bool),
            truncated=self._scalar("truncated", truncated, bool),
            info=info,
            restart=restart,
        )

    def to_action(self, sample: Array, params: PyTree) -> Array:
        if isinstance(self.actions, Box):
            low, high = map(jnp.asarray, self.fixed_bounds or action_bounds(self.source, params))
            sample = into_bounds(sample.reshape(-1), low, high).reshape(self.actions.shape)
        return sample.astype(self.actions.dtype)

    def own_step(self, *args: Any) -> tuple[Any, ...]:
        result = self.source.step(*args)
        if len(result) != 6 or "final_observation" not in result[-1]:
            raise TypeError(
                f"{self.name}.step must return (obs, state, reward, terminated, truncated, info), "
                'with the observation before any reset in info["final_observation"]'
            )
        return result

    def _stored(self, obs: Array) -> Array:
        if is_minatar(self.source):
            obs = obs != 0
        return self._cast("observation", obs, self.observations)

    def _cast(self, name: str, value: Array, like: Any) -> Array:
        value = jnp.asarray(value)
        fits = value.dtype == like.dtype or np.can_cast(value.dtype, like.dtype, "same_kind")
        if not fits or value.shape != like.shape:
            raise TypeError(
                f"{self.name}'s {name} is {like.dtype} of shape {like.shape} after a reset, but "
                f"{value.dtype} of shape {value.shape} after a step"
            )
        return value.astype(like.dtype)

    def _scalar(self, name: str, value: Array, dtype: Any) -> Array:
        if jnp.size(value) != 1:
            raise ValueError(f"{self.name}'s {name} must be a scalar, not shape {jnp.shape(value)}")
        return jnp.asarray(value).astype(dtype).reshape(())

    def _consistent(self, params: PyTree) -> PyTree:
        """CartPole's derived masses follow the masses and the length, unless they were set too."""
        from gymnax.environments.classic_control.cartpole import EnvParams

        if not isinstance(params, EnvParams):
            return params
        derived = {
            "total_mass": params.masscart + params.masspole,
            "polemass_length": params.masspole * params.length,
        }
        for name, value in derived.items():
            given = getattr(params, name)
            derived[name] = jnp.where(given == getattr(EnvParams, name), value, given)
        return params.replace(**derived)


def _whole_params(source: Any, given: PyTree, current: PyTree = None) -> PyTree:
    from jaxac.envs.textbook import MDPParams

    # Inside a trace too, what is known stays known, for checks to read.
    with jax.ensure_compile_time_eval():
        whole = complete(source.default_params, given, current)
        is_checkable = isinstance(whole, MDPParams) and not is_traced(whole)
        return source.checked(whole) if is_checkable else whole


def _adapt(source: Any, params: PyTree) -> GymnaxEnv:
    from gymnax.environments.environment import Environment

    name = str(getattr(source, "name", type(source).__name__))
    spaces = read_spaces(source, name, params)
    return GymnaxEnv(
        source=source,
        source_id=id(source),
        name=name,
        observations=spaces.observations,
        actions=spaces.actions,
        fixed_bounds=spaces.fixed_bounds,
        finite_horizon=name in _FINITE_HORIZON,
        resets_itself=any(
            getattr(type(source), method, None) is not getattr(Environment, method)
            or method in vars(source)
            for method in ("step", "reset")
        ),
    )


def _check_final_observation(env: GymnaxEnv, params: PyTree) -> None:
    """A wrapper that changes the observation may forget the copy that time limits need."""

    def is_forgotten() -> Array:
        key = jax.random.key(0)
        action = env.to_action(jnp.zeros(env.actions.shape), params)
        obs, _, _, terminated, truncated, info = env.own_step(
            key, env.reset(key, params).state, action, params
        )
        final = info["final_observation"]
        is_same = jnp.shape(final) == jnp.shape(obs) and jnp.allclose(final, obs, equal_nan=True)
        return ~jnp.logical_or(jnp.logical_or(terminated, truncated), is_same).all()

    with jax.ensure_compile_time_eval():
        if is_forgotten():
            raise ValueError(
                f"{type(env.source).__name__}.step changes the observation, so it must change "
                'info["final_observation"] in the same way'
            )
