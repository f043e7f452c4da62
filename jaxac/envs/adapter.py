"""Makes an `Env` of any `Dynamics`: reads its spaces, fixes its dtypes, and names its faults."""

import contextlib
import dataclasses
from collections.abc import Hashable, Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxac.envs import masks, observations, spaces
from jaxac.envs.actions import Actions
from jaxac.envs.contract import Start, Timestep
from jaxac.envs.dynamics import Dynamics
from jaxac.envs.params import is_traced, strongly_typed
from jaxac.envs.spaces import Simple, Space
from jaxac.types import Array, Key, PyTree


@dataclasses.dataclass(frozen=True)
class Adapter:
    dynamics: Dynamics = dataclasses.field(compare=False)
    identity: Hashable  # a source need not be hashable or comparable
    name: str
    observations: Space
    action_form: Actions

    @classmethod
    def of(cls, dynamics: Dynamics, params: PyTree) -> "Adapter":
        """`params` are whole ones. They may decide the spaces."""
        obs, _ = jax.eval_shape(lambda: _reset(dynamics, jax.random.key(0), params))
        space, form = observations.read(dynamics, params, obs), Actions.of(dynamics, params)
        env = cls(dynamics, (id(dynamics.source), dynamics.variant), dynamics.name, space, form)
        masks.check(env)
        return env

    def __repr__(self) -> str:
        return repr(self.name)

    @property
    def actions(self) -> Simple:
        return self.action_form.space

    @property
    def finite_horizon(self) -> bool:
        return self.dynamics.finite_horizon

    @property
    def source(self) -> Any:
        return self.dynamics.source

    def time_limit(self, params: PyTree) -> float | None:
        return self.dynamics.time_limit(params)

    def params(self, given: PyTree, current: PyTree = None) -> PyTree:
        whole = whole_params(self.dynamics, given, current)
        is_change = current is not None and not is_traced(whole)
        if is_change and Adapter.of(self.dynamics, whole) != self:
            raise ValueError(f"these env_params change {self.name}'s spaces; make a new agent")
        with jax.ensure_compile_time_eval():
            return jax.tree.map(strongly_typed, whole)

    def reset(self, key: Key, params: PyTree) -> Start:
        obs, state = _reset(self.dynamics, key, params)
        return Start(self._observation(obs), state)

    def step(self, key: Key, state: PyTree, action: PyTree, params: PyTree) -> Timestep:
        with blamed(f"{self.name}'s step"):
            # A copy of the containers, since some environments change a dict in their state.
            result = self.dynamics.step(key, jax.tree.map(lambda x: x, state), action, params)

        def like_start(obs: PyTree, new: PyTree) -> Start:
            return Start(self._observation(obs), self._like("state", new, state))

        return Timestep(
            *like_start(result.obs, result.state),
            reward=scalar(f"{self.name}'s reward", result.reward, jnp.float32),
            terminated=scalar(f"{self.name}'s terminated", result.terminated, bool),
            truncated=scalar(f"{self.name}'s truncated", result.truncated, bool),
            info=self._arrays_in(result.info),
            restart=result.restart and like_start(*result.restart),
        )

    def to_action(self, sample: Array, params: PyTree) -> PyTree:
        return self.action_form.from_sample(sample, self.dynamics, params)

    def draw(self, state: PyTree, params: PyTree) -> Any:
        return self.dynamics.draw(state, params)

    def _observation(self, obs: PyTree) -> PyTree:
        wanted = spaces.as_tree(self.observations)
        return self._like("observation", observations.as_arrays(obs), wanted)

    def _like(self, role: str, tree: PyTree, first: PyTree) -> PyTree:
        """`tree` with the dtypes of `first`, which is from a reset."""

        def refuse(entry: str, before: Any, after: Any) -> None:
            raise TypeError(
                f"{self.name}'s {role}{entry} is {before} after a reset, but {after} after a step"
            )

        def cast(path: Any, value: Any, like: Any) -> Array:
            value = strongly_typed(value)
            fits = value.dtype == like.dtype or np.can_cast(value.dtype, like.dtype, "same_kind")
            if not fits or value.shape != like.shape:
                kinds = (f"{x.dtype} of shape {x.shape}" for x in (like, value))
                refuse(jax.tree_util.keystr(path), *kinds)
            return value if value.dtype == like.dtype else value.astype(like.dtype)

        layouts: list[Any] = [jax.tree.structure(x) for x in (first, tree)]
        if layouts[0] != layouts[1]:
            refuse("", f"laid out as {layouts[0]}", f"as {layouts[1]}")
        return jax.tree.map_with_path(cast, tree, first)

    def _arrays_in(self, info: Any) -> dict[str, Any]:
        if not isinstance(info, Mapping | None):
            raise TypeError(f"{self.name}'s info must be a dict, not a {type(info).__name__}")
        return {
            name: jax.tree.map(jnp.asarray, entry)
            for name, entry in (info or {}).items()
            if all(map(_is_numeric, jax.tree.leaves(entry)))
        }


def whole_params(dynamics: Dynamics, given: PyTree, current: PyTree = None) -> PyTree:
    # Inside a trace too, what is known stays known, for checks to read.
    with jax.ensure_compile_time_eval():
        return dynamics.whole_params(given, current)


def scalar(name: str, value: Any, dtype: Any) -> Array:
    if not _is_numeric(value):
        raise TypeError(f"{name} must be a scalar, not a {type(value).__name__}")
    if jnp.size(value) != 1:
        raise ValueError(f"{name} must be a scalar, not shape {jnp.shape(value)}")
    return jnp.asarray(value).astype(dtype).reshape(())


def _reset(dynamics: Dynamics, key: Key, params: PyTree) -> Start:
    with blamed(f"{dynamics.name}'s reset"):
        obs, state = dynamics.reset(key, params)
    for role, tree in (("observation", spaces.plain(obs)), ("state", state)):
        for path, leaf in jax.tree.leaves_with_path(tree):
            if not _is_numeric(leaf):
                raise TypeError(
                    f"{dynamics.name}'s {role}{jax.tree_util.keystr(path)} is a "
                    f"{type(leaf).__name__}; use arrays, in dicts, tuples or flax dataclasses"
                )
    return Start(observations.as_arrays(obs), jax.tree.map(strongly_typed, state))


def _is_numeric(leaf: Any) -> bool:
    return isinstance(leaf, int | float) or hasattr(leaf, "dtype")


@contextlib.contextmanager
def blamed(function: str) -> Iterator[None]:
    try:
        yield
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
        raise TypeError(
            f"{function} cannot be compiled by jax.jit. Use jax.numpy and jnp.where in place of "
            f"NumPy, `if` and `float` on its arguments. JAX says: {str(error).splitlines()[0]}"
        ) from error
    except Exception as error:
        error.add_note(f"This was raised in {function}.")
        raise
