"""Environments with gymnax's methods. gymnax is imported late, since that starts JAX's backend."""

import functools
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp

from jaxac.envs import spaces, time_limit
from jaxac.envs.adapter import Adapter, scalar
from jaxac.envs.contract import Start, Timestep
from jaxac.envs.dynamics import Dynamics, call, unpacked
from jaxac.envs.params import entries, is_traced
from jaxac.envs.time_limit import LIMIT
from jaxac.envs.wrappers import rebuilt
from jaxac.types import Array, Key, PyTree

# These have time in their observation, and report their natural end as a truncation.
_FINITE_HORIZON = {
    "BernoulliBandit-misc",
    "DiscountingChain-bsuite",
    "GaussianBandit-misc",
    "MetaMaze-misc",
    "PointRobot-misc",
}
_SIX_VALUES = "(obs, state, reward, terminated, truncated, info)"
_FIVE_VALUES = "(obs, state, reward, done, info)"
# What the `info` of a five-value step may call a truncation.
_TRUNCATED = ("truncated", "truncation", "TimeLimit.truncated")


def is_gymnax_style(source: Any) -> bool:
    pairs = ("reset", "step"), ("reset_env", "step_env")
    has_pair = any(all(hasattr(source, method) for method in pair) for pair in pairs)
    return has_pair and hasattr(source, "action_space") and not isinstance(source, type)


def is_minatar(source: Any) -> bool:
    """Its frames are floats that are all 0 or 1, so as bools they lose nothing but bytes."""
    return type(source).__module__.startswith("gymnax.environments.minatar")


def has_old_ends(source: Any) -> bool:
    """Before gymnax 1.0, an environment defined `is_terminal`, and put its time limit in it."""
    return _overrides(source, "is_terminal") and not _overrides(source, "is_terminated")


class GymnaxStyle(Dynamics):
    """Stepped by `step_env`, unless a wrapper or subclass has its own `step` or `reset`."""

    def __init__(self, source: Any) -> None:
        self.source = source
        self.name = str(getattr(source, "name", type(source).__name__))
        self.finite_horizon = self.name in _FINITE_HORIZON
        defaults = getattr(source, "default_params", None)
        self.default_params = defaults() if callable(defaults) else defaults
        self.has_own_step = hasattr(source, "step") and not (
            _inherits(source, "step") and _inherits(source, "reset")
        )
        if self.has_own_step and hasattr(type(source), "step_env") and not _has(source, "step"):
            raise TypeError(
                f"{type(source).__name__}.step_env is never called; a wrapper must override step"
            )
        self._env = source
        if has_old_ends(source) and hasattr(source, "is_terminated"):
            # gymnax's `discount` now calls `is_terminated`, which an older subclass lacks.
            self._env = rebuilt(source, "_env", is_terminated=source.is_terminal)

    def reset(self, key: Key, params: PyTree) -> tuple[PyTree, PyTree]:
        method = "reset" if self.has_own_step else "reset_env"
        obs, state = self._called(method, "(obs, state)", [2], key, params=params)
        return self._stored(obs), state

    def step(self, key: Key, state: PyTree, action: PyTree, params: PyTree) -> Timestep:
        if not self.has_own_step:
            obs, state, reward, terminated, info = self._called(
                "step_env", _FIVE_VALUES, [5], key, state, action, params=params
            )
            truncated = self._is_truncated(state, params)
            return Timestep(self._stored(obs), state, reward, terminated, truncated, info, None)

        obs, state, reward, *ends, info = self._own_step(key, state, action, params)
        obs = self._stored(obs)
        ends = [scalar(f"{self.name}'s done flag", flag, bool) for flag in ends]
        if len(ends) == 1:
            return Timestep(obs, state, reward, *_split(ends[0], info), info, None)
        final = self._final_observation(obs, info)
        last = jax.tree.map(functools.partial(jnp.where, ends[0] | ends[1]), final, obs)
        return Timestep(last, state, reward, ends[0], ends[1], info, Start(obs, state))

    def _own_step(self, key: Key, state: PyTree, action: PyTree, params: PyTree) -> tuple[Any, ...]:
        form = f"{_SIX_VALUES} or {_FIVE_VALUES}"
        try:
            return self._called("step", form, [5, 6], key, state, action, params=params)
        except ValueError as error:
            if "too many values to unpack (expected 5" not in str(error):
                raise
            raise TypeError(
                f"{type(self.source).__name__}.step expects five values from an environment that "
                "gives six; put gymnax.wrappers.compat.LegacyStepAPIWrapper between them"
            ) from error

    def action_space(self, params: PyTree) -> Any:
        return self._space("action_space", params)

    def observation_space(self, params: PyTree) -> Any:
        try:
            return self._space("observation_space", params)
        except NotImplementedError:
            return None

    def whole_params(self, given: PyTree, current: PyTree = None) -> PyTree:
        from jaxac.envs.textbook import MDPParams

        whole = super().whole_params(given, current)
        is_checkable = isinstance(whole, MDPParams) and not is_traced(whole)
        return self.source.checked(whole) if is_checkable else whole

    def time_limit(self, params: PyTree) -> float | None:
        limit = time_limit.known((entries(params) or {}).get(LIMIT))
        if limit and _has(self.source, "is_truncated") and not is_traced(params):
            if _inherits(self.source, "is_truncated"):
                return limit
            with jax.ensure_compile_time_eval():
                _, state = self.reset(jax.random.key(0), params)
                if hasattr(state, "time") and not self.source.is_truncated(
                    state.replace(time=limit), params
                ):
                    return None
        return limit

    def draw(self, state: PyTree, params: PyTree) -> Any:
        return (
            call(self._env.render, state, params=params) if hasattr(self._env, "render") else None
        )

    def gives_six_values(self, params: PyTree) -> bool:
        env = Adapter.of(self, params)

        def restart(key: Key, params: PyTree) -> Start | None:
            action = env.to_action(spaces.blank_sample(env.actions), params)
            return env.step(key, env.reset(key, params).state, action, params).restart

        return jax.eval_shape(restart, jax.random.key(0), env.params(params)) is not None

    def check_final_observation(self, params: PyTree) -> None:
        """A wrapper that changes the observation may forget the copy that time limits need."""
        env = Adapter.of(self, params)
        with jax.core.eval_context():
            key, action = jax.random.key(0), env.to_action(spaces.blank_sample(env.actions), params)
            obs, _, _, terminated, truncated, info = self._own_step(
                key, env.reset(key, params).state, action, params
            )
            obs = self._stored(obs)
            final = self._final_observation(obs, info)
            are_same = jax.tree.map(functools.partial(jnp.allclose, equal_nan=True), final, obs)
            if not (jnp.logical_or(terminated, truncated).all() or jax.tree.all(are_same)):
                raise self._forgotten_copy()

    def _final_observation(self, obs: PyTree, info: Any) -> PyTree:
        if not isinstance(info, Mapping) or "final_observation" not in info:
            raise TypeError(
                f"{self.name}.step returns {_SIX_VALUES}, so it must reset by itself and put the "
                'observation before that in info["final_observation"]. For a step that does not '
                "reset, use jaxac.envs.from_functions."
            )
        final = self._stored(info["final_observation"])
        if jax.tree.map(jnp.shape, final) != jax.tree.map(jnp.shape, obs):
            raise self._forgotten_copy()
        return final

    def _forgotten_copy(self) -> ValueError:
        return ValueError(
            f"{type(self.source).__name__}.step changes the observation, so it must change "
            'info["final_observation"] in the same way'
        )

    def _called(
        self, method: str, form: str, lengths: list[int], *args: Any, params: PyTree
    ) -> tuple[Any, ...]:
        result = call(getattr(self._env, method), *args, params=_consistent(params))
        return unpacked(f"{self.name}.{method}", result, form, *lengths)

    def _is_truncated(self, state: PyTree, params: PyTree) -> Array:
        has_clock = hasattr(state, "time") and hasattr(params, LIMIT)
        if _overrides(self.source, "is_truncated"):
            return self._env.is_truncated(state, params)
        return state.time >= params.max_steps_in_episode if has_clock else jnp.bool(False)

    def _space(self, name: str, params: PyTree) -> Any:
        space = getattr(self._env, name, None)
        return call(space, params=params) if callable(space) else space

    def _stored(self, obs: PyTree) -> PyTree:
        return obs != 0 if is_minatar(self.source) else spaces.plain(obs)


def _split(done: Array, info: Any) -> tuple[Array, Array]:
    """Terminated and truncated, as far as `info` tells them apart."""
    info = info if isinstance(info, Mapping) else {}
    flags = {name: info[name] for name in ("terminated", *_TRUNCATED, "discount") if name in info}
    flags = {name: scalar(f'info["{name}"]', flag, bool) for name, flag in flags.items()}
    if "terminated" in flags:
        return done & flags["terminated"], done & ~flags["terminated"]
    # At an end, a discount that is not 0 says that more would have followed.
    truncated = next(iter(flags.values()), jnp.bool(False))
    return done & ~truncated, done & truncated


def _has(source: Any, method: str) -> bool:
    """Itself, and not by forwarding to what it wraps."""
    return hasattr(type(source), method) or method in getattr(source, "__dict__", {})


def _inherits(source: Any, method: str) -> bool:
    return _has(source, method) and not _overrides(source, method)


def _overrides(source: Any, method: str) -> bool:
    """Whether it, or what it wraps, has such a method other than gymnax's own."""
    from gymnax.environments.environment import Environment

    found = getattr(source, method, None)
    return found is not None and getattr(found, "__func__", None) is not getattr(
        Environment, method
    )


def _consistent(params: PyTree) -> PyTree:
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
