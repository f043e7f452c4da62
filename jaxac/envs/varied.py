"""Parameters that differ between parallel environments, or are drawn anew for each episode."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias, cast

import jax
import jax.numpy as jnp
import numpy as np

from jaxac import envs
from jaxac.envs.adapter import Adapter, blamed
from jaxac.envs.contract import Env, Start, Timestep
from jaxac.envs.params import complete, entries
from jaxac.envs.spaces import Box, Simple, Space
from jaxac.envs.time_limit import LIMITS
from jaxac.tracing import depends_on_first
from jaxac.types import Array, Key, PyTree

# From a key and an environment's parameters to an episode's: whole ones, or a dict of changes.
Randomize: TypeAlias = Callable[[Key, PyTree], PyTree]


class VariedState(NamedTuple):
    inner: PyTree
    row: Array
    drawn: dict[str, PyTree]


@dataclasses.dataclass(frozen=True)
class Varied:
    """An `Env` over another, which sees only one episode's parameters."""

    inner: Adapter
    by_row: tuple[str, ...]  # the entries of the parameters that have a leading axis of rows
    rows: int
    randomize: Randomize | None
    drawn: tuple[str, ...] = ()  # the entries that `randomize` changes

    def __repr__(self) -> str:
        return repr(self.inner)

    @property
    def name(self) -> str:
        return self.inner.name

    @property
    def observations(self) -> Space:
        return self.inner.observations

    @property
    def actions(self) -> Simple:
        return self.inner.actions

    @property
    def finite_horizon(self) -> bool:
        return self.inner.finite_horizon

    @property
    def source(self) -> Any:
        return self.inner.source

    def params(self, given: PyTree, current: PyTree = None) -> PyTree:
        return self.inner.params(given, None if current is None else self.of_row(current, 0))

    def time_limit(self, params: PyTree) -> float | None:
        if any(name in LIMITS for name in self.drawn):
            return None
        with jax.ensure_compile_time_eval():
            return self.inner.time_limit(self._largest(params))

    def reset(self, key: Key, params: PyTree, number: Array | int = 0) -> Start:
        row = jnp.asarray(number, jnp.int32) % self.rows
        params = self.of_row(params, row)
        if self.randomize is not None:
            key, draw_key = jax.random.split(key)
            params = _drawn(self.randomize, self.inner, draw_key, params)
        obs, state = self.inner.reset(key, params)
        return Start(obs, VariedState(state, row, _picked(params, self.drawn)))

    def step(self, key: Key, state: VariedState, action: PyTree, params: PyTree) -> Timestep:
        params = self.of_episode(params, state)
        if isinstance(self.actions, Box):
            farthest = jnp.full(self.actions.size, 1e30)
            bounds = (self.inner.to_action(sign * farthest, params) for sign in (-1, 1))
            action = jax.tree.map(jnp.clip, action, *bounds)
        result = self.inner.step(key, state.inner, action, params)
        # An environment that resets itself would keep the last episode's draw.
        restart = None if self.drawn else result.restart
        return result._replace(
            state=state._replace(inner=result.state),
            restart=restart and Start(restart.obs, state._replace(inner=restart.state)),
        )

    def to_action(self, sample: Array, params: PyTree) -> PyTree:
        """A policy cannot see the parameters, so its actions have one scale in every episode."""
        return self.inner.to_action(sample, self._largest(params))

    def draw(self, state: VariedState, params: PyTree) -> Any:
        return self.inner.draw(state.inner, self.of_episode(params, state))

    def of_row(self, params: PyTree, row: Array | int) -> PyTree:
        rows = _picked(params, self.by_row)
        return _with(params, {name: values[row] for name, values in rows.items()})

    def of_episode(self, params: PyTree, state: VariedState) -> PyTree:
        return _with(self.of_row(params, state.row), state.drawn)

    def _largest(self, params: PyTree) -> PyTree:
        rows = _picked(params, self.by_row)
        return _with(params, {name: values.max(0) for name, values in rows.items()})


def make(env: Any, given: PyTree, randomize: Randomize | None) -> tuple[Env, PyTree]:
    """As `envs.make`, with the parameters. An entry with one more axis than usual has rows."""
    rows = _rows_in(given, envs.make(env)) if _may_have_rows(given) else {}
    one = _first_row(given, rows)
    inner = envs.make(env, one)
    return _wrapped(inner, inner.params(one), rows, randomize)


def remake(
    env: Env, current: PyTree, given: PyTree, randomize: Randomize | None
) -> tuple[Env, PyTree]:
    """With other parameters, or a dict of changes to the `current` ones."""
    inner = _adapter(env)
    rows = _rows_in(given, inner)
    params = env.params(_first_row(given, rows), current)
    if isinstance(env, Varied) and isinstance(given, Mapping):
        rows |= _picked(current, tuple(name for name in env.by_row if name not in given))
    return _wrapped(inner, params, rows, randomize)


def first(env: Env, params: PyTree) -> tuple[Adapter, PyTree]:
    """The environment without its variation, and the first row of its parameters."""
    return _adapter(env), env.of_row(params, 0) if isinstance(env, Varied) else params


def row_count(env: Env) -> int:
    return env.rows if isinstance(env, Varied) else 1


def numbers(env: Env, key: Key, count: int) -> Array:
    """For `count` episodes, so that every row of parameters is as likely as any other."""
    order, rows = jnp.arange(count, dtype=jnp.int32), row_count(env)
    if count % rows == 0:
        return order
    return jax.random.permutation(jax.random.fold_in(key, count), rows)[order % rows]


def reset(env: Env, key: Key, params: PyTree, number: Array | int) -> Start:
    """A start for the environment of that number."""
    return env.reset(key, params, number) if isinstance(env, Varied) else env.reset(key, params)


def unwrapped(env: Env, state: PyTree, params: PyTree) -> tuple[PyTree, PyTree]:
    """The state and the parameters as the suite's adapter knows them."""
    if isinstance(env, Varied):
        return state.inner, env.of_episode(params, state)
    return state, params


def _adapter(env: Env) -> Adapter:
    return env.inner if isinstance(env, Varied) else cast(Adapter, env)


def _wrapped(
    inner: Adapter, params: PyTree, rows: dict[str, Array], randomize: Randomize | None
) -> tuple[Env, PyTree]:
    if not rows and randomize is None:
        return inner, params
    counts = {name: len(values) for name, values in rows.items()}
    if len(set(counts.values())) > 1:
        raise ValueError(f"env_params must have equally many rows in each entry, not {counts}")
    drawn = () if randomize is None else _changed_by(randomize, inner, params)
    env = Varied(inner, tuple(sorted(rows)), max(counts.values(), default=1), randomize, drawn)
    return env, _with(params, rows)


def _drawn(randomize: Randomize, inner: Adapter, key: Key, params: PyTree) -> PyTree:
    with blamed("randomize(key, env_params)"):
        new = randomize(key, inner.dynamics.for_user(params))
    if new is None:
        raise TypeError("randomize must return env_params or a dict of changes, not None")
    return inner.params(new, params)


def _changed_by(randomize: Randomize, inner: Adapter, params: PyTree) -> tuple[str, ...]:
    """Only those entries need be kept for each environment."""
    changed: list[str] = []

    def compare(key: Key, params: PyTree) -> None:
        old = dict(entries(params) or {})
        new = _drawn(randomize, inner, key, _with(params, old))
        for name, entry in (entries(new) or {}).items():
            before, after = (jax.tree.map(jnp.shape, x) for x in (old[name], entry))
            if before != after:
                raise ValueError(
                    f"randomize gives {name} the shape {after}, not {before}; "
                    "it draws for one episode of one environment"
                )
            if list(map(id, jax.tree.leaves(entry))) != list(map(id, jax.tree.leaves(old[name]))):
                changed.append(name)

    key = jax.random.key(0)
    jax.eval_shape(compare, key, params)
    if not changed:
        raise ValueError(f"randomize changes no entry of {inner.name}'s env_params")
    if not depends_on_first(functools.partial(_drawn, randomize, inner), key, params):
        raise ValueError(
            "randomize does not use its key, so every episode would get the same draw; "
            "use jax.random, not np.random or random"
        )
    return tuple(changed)


def _rows_in(given: PyTree, inner: Env) -> dict[str, Array]:
    found, rows = _may_have_rows(given), {}
    for name, usual in _picked(inner.params(None) if found else None, tuple(found)).items():
        if isinstance(usual, jax.Array):
            is_float = jnp.issubdtype(usual.dtype, jnp.floating)
            with jax.ensure_compile_time_eval():
                values = jnp.asarray(found[name], usual.dtype if is_float else None)
            if values.shape[1:] == usual.shape:
                rows[name] = values
    return rows


def _may_have_rows(given: PyTree) -> dict[str, Any]:
    """Arrays and nested lists. A flat list in place of a number is more likely meant as a sweep."""

    def is_array(x: Any) -> bool:
        return isinstance(x, np.ndarray | jax.Array) and x.ndim > 0 and len(x) > 0

    def is_nested(x: Any) -> bool:
        return isinstance(x, list | tuple) and any(
            is_array(y) or type(y) in (list, tuple) for y in x
        )

    return {name: x for name, x in (entries(given) or {}).items() if is_array(x) or is_nested(x)}


def _first_row(given: PyTree, rows: dict[str, Array]) -> PyTree:
    with jax.ensure_compile_time_eval():
        return _with(given, {name: values[0] for name, values in rows.items()})


def _picked(params: PyTree, names: tuple[str, ...]) -> dict[str, PyTree]:
    return {name: value for name, value in (entries(params) or {}).items() if name in names}


def _with(params: PyTree, changes: Mapping[str, PyTree]) -> PyTree:
    return complete(params, changes) if changes else params
