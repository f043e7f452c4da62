"""Time limits: counting steps for environments that do not, and finding a limit inside `done`."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxac.envs.contract import Timestep
from jaxac.envs.dynamics import Dynamics
from jaxac.envs.params import changed, complete, entries, is_traced, traced_entries
from jaxac.types import Array, Key, PyTree

LIMIT = "max_steps_in_episode"
# What published code calls it.
LIMITS = LIMIT, "max_timesteps", "max_episode_steps", "max_steps", "episode_length", "time_limit"
# Stands for no limit, as a number that `env_params` can trace and change.
UNLIMITED = 2**30
# So much later that not even a step of many frames reaches it.
_MARGIN = 1000


class Timed(NamedTuple):
    inner: PyTree
    time: Array


class Outcome(NamedTuple):
    """Of a step that does not reset."""

    obs: PyTree
    state: PyTree
    reward: Array
    terminated: Array
    truncated: Array | bool = False  # for reasons of its own
    info: Mapping[str, Any] | None = None


class TimeLimited(Dynamics):
    """For environments that never reset themselves. It counts their steps and truncates.

    Its parameters are one dict: `max_steps_in_episode`, and the traced entries of `own_params`.
    """

    own_params: PyTree = None
    own_limit = LIMIT  # what `own_params` calls the limit, if it has one
    default_limit: float | None = None

    def begin(self, key: Key, params: PyTree) -> tuple[PyTree, PyTree]:
        """The first observation and state."""
        raise NotImplementedError

    def advance(self, key: Key, state: PyTree, action: PyTree, params: PyTree) -> Outcome:
        raise NotImplementedError

    def picture(self, state: PyTree, params: PyTree) -> Any:
        """As `draw`, from the state that `begin` and `advance` give."""

    def reset(self, key: Key, params: PyTree) -> tuple[PyTree, PyTree]:
        obs, state = self.begin(key, params)
        return obs, Timed(state, jnp.int32(0))

    def step(self, key: Key, state: Timed, action: PyTree, params: PyTree) -> Timestep:
        obs, inner, reward, terminated, truncated, info = self.advance(
            key, state.inner, action, params
        )
        state = Timed(inner, state.time + 1)
        truncated = jnp.logical_or(truncated, state.time >= params[LIMIT])
        return Timestep(obs, state, reward, terminated, truncated, info or {}, None)  # type: ignore[arg-type]

    def draw(self, state: Timed, params: PyTree) -> Any:
        return self.picture(state.inner, params)

    def time_limit(self, params: PyTree) -> float | None:
        return known(params[LIMIT])

    def whole_params(self, given: PyTree, current: PyTree = None) -> PyTree:
        own = self.own_params
        if own is not None and type(given) is type(own) and not isinstance(given, Mapping):
            if self.static_entries(given) != self.static_entries(own):
                raise ValueError(
                    f"these env_params change what is static in {self.name}; make a new one"
                )
            has_limit = self.own_limit in (entries(given) or {})
            given = {n: x for n, x in self._as_dict(given).items() if has_limit or n != LIMIT}
        whole = complete(self._as_dict(own), given, current)
        limit = whole[LIMIT]
        if limit is None:
            return whole | {LIMIT: UNLIMITED}
        if not is_traced(limit) and not np.all(np.asarray(limit) >= 1):
            raise ValueError(f"{LIMIT} must be at least 1, not {limit}")
        return whole

    def for_user(self, params: PyTree) -> PyTree:
        return params if isinstance(self.own_params, Mapping | None) else self.as_own(params)

    def as_own(self, params: Mapping[str, Any]) -> PyTree:
        """In the form of `own_params`."""
        if self.own_params is None:
            return None
        values = {**params, self.own_limit: params[LIMIT]}
        names = entries(self.own_params) or {}
        return changed(self.own_params, {name: values[name] for name in names if name in values})

    def static_entries(self, own: PyTree) -> tuple[tuple[str, Any], ...]:
        traced = {*traced_entries(own), self.own_limit}
        return tuple(item for item in (entries(own) or {}).items() if item[0] not in traced)

    def _as_dict(self, own: PyTree) -> dict[str, Any]:
        limit = (entries(own) or {}).get(self.own_limit, self.default_limit)
        rest = {name: x for name, x in traced_entries(own).items() if name != self.own_limit}
        return {LIMIT: UNLIMITED if limit is None else limit, **rest}


def known(limit: Any) -> float | None:
    """None if there is no limit, or it is traced, or it differs between environments."""
    if limit is None or is_traced(limit) or np.ndim(limit):
        return None
    return float(limit) if 0 < float(limit) < UNLIMITED else None


def with_and_without(step: Callable[[Any], PyTree], limit: Any) -> tuple[PyTree, PyTree]:
    """`step(limit)`, and the same step with the limit out of reach.

    Under `vmap`, what does not depend on the limit is computed once.
    """
    if not isinstance(limit, jax.Array):
        return step(limit), step(limit + _MARGIN)
    both = jax.vmap(step)(jnp.stack([limit, jnp.maximum(limit, limit + _MARGIN)]))
    return jax.tree.map(lambda x: x[0], both), jax.tree.map(lambda x: x[1], both)
