"""Jumanji. Most of its tasks report the time limit as a termination."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import jumanji
import numpy as np
from jumanji import specs, wrappers

from jaxac.envs import declared, spaces
from jaxac.envs.spaces import MASK
from jaxac.envs.suites.base import Suite
from jaxac.envs.time_limit import LIMIT, Outcome, with_and_without
from jaxac.envs.wrappers import layers, rebuilt
from jaxac.types import Array, Key, PyTree

_TRAINING_WRAPPERS = wrappers.AutoResetWrapper, wrappers.VmapAutoResetWrapper, wrappers.VmapWrapper


def names() -> list[str]:
    return sorted(jumanji.registered_environments())


def load(task: str) -> Suite:
    return Jumanji(jumanji.make(task))


def adapt(source: Any, params: PyTree) -> Suite | None:
    return Jumanji(source) if isinstance(source, jumanji.Environment) else None


class Jumanji(Suite):
    """One policy acts for all the agents of a task, and gets the sum of their rewards."""

    def __init__(self, source: Any) -> None:
        super().__init__(source)
        task = layers(source, "_env")[-1]
        self.name, self.default_limit = type(task).__name__, getattr(task, "time_limit", None)
        self.env = rebuilt(source, "_env", without=_TRAINING_WRAPPERS)
        self.actions = declared.read(source.action_spec, f"{self.name}'s action_spec")
        # The sizes of an action's parts, if the mask has one entry for each combination of them.
        self.joint: tuple[int, ...] | None = None

        mask = getattr(source.observation_spec, MASK, None)
        if mask is None or not self.actions.shape:
            return
        sizes = tuple((np.broadcast_to(self.actions.high, self.actions.shape) + 1).tolist())
        if mask.shape == sizes and mask.shape != (len(sizes), min(sizes)):
            self.joint, self.actions = sizes, declared.categories(math.prod(sizes))
        else:
            # MultiCVRP declares one action more than it has.
            sizes = np.minimum(sizes, mask.shape[-1])  # type: ignore[assignment]
            self.actions = declared.categories(sizes, dtype=self.actions.dtype)

    def begin(self, key: Key, params: PyTree) -> tuple[PyTree, PyTree]:
        state, timestep = self.env.reset(jax.random.bits(key, (2,)))  # the older form of key
        return self._observation(timestep), state

    def advance(self, key: Key, state: PyTree, action: Array, params: PyTree) -> Outcome:
        if self.joint:
            action = jnp.stack(jnp.unravel_index(action, self.joint))

        def step(limit: Array) -> PyTree:
            return rebuilt(self.env, "_env", time_limit=limit).step(state, action)

        (state, timestep), (_, unlimited) = with_and_without(step, params[LIMIT])
        terminated = unlimited.last() & jnp.all(unlimited.discount == 0)
        obs, reward = self._observation(timestep), timestep.reward.sum()
        return Outcome(
            obs, state, reward, terminated, timestep.last() & ~terminated, timestep.extras
        )

    def action_space(self, params: PyTree) -> Any:
        return self.actions

    def observation_space(self, params: PyTree) -> Any:
        """Only grids between 0 and 1 gain by being declared, and not all specs are right."""
        return {
            name: spec
            for name, spec in vars(self.source.observation_spec).items()
            if isinstance(spec, specs.BoundedArray)
            and name != MASK
            and len(spec.shape) > 1
            and np.all(spec.minimum == 0)
            and np.all(spec.maximum == 1)
        }

    def _observation(self, timestep: Any) -> PyTree:
        obs = spaces.plain(timestep.observation)
        return obs | {MASK: obs[MASK].reshape(-1)} if self.joint else obs
