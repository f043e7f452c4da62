"""NAVIX. Its own `step` resets one step after the end."""

from typing import Any

import jax
import navix
import numpy as np
from navix.environments.environment import MAX_CATEGORICAL_VALUE, StepType

from jaxac.envs import declared
from jaxac.envs.suites.base import Suite
from jaxac.envs.time_limit import LIMIT, Outcome
from jaxac.types import Array, Key, PyTree


def names() -> list[str]:
    return list(navix.registry())


def load(task: str) -> Suite:
    return Navix(navix.make(task))


def adapt(source: Any, params: PyTree) -> Suite | None:
    return Navix(source) if isinstance(source, navix.Environment) else None


class Navix(Suite):
    def __init__(self, source: Any) -> None:
        super().__init__(source)
        self.default_limit = source.max_steps

    def begin(self, key: Key, params: PyTree) -> tuple[Array, PyTree]:
        timestep = self.source.reset(jax.random.bits(key, (2,)))  # the older form of key
        return timestep.observation, timestep

    def advance(self, key: Key, state: PyTree, action: Array, params: PyTree) -> Outcome:
        env = self.source.replace(max_steps=params[LIMIT])
        # With a constant step type, the compiler drops the branch that resets.
        timestep = env.step(state.replace(step_type=StepType.TRANSITION), action)
        return Outcome(timestep.observation, timestep, timestep.reward, timestep.is_termination())

    def action_space(self, params: PyTree) -> Any:
        return self.source.action_space

    def observation_space(self, params: PyTree) -> Any:
        """It declares pixels as categories too, and too many of them for a first-person view."""
        space, view, views = (
            self.source.observation_space,
            self.source.observation_fn,
            navix.observations,
        )
        if view in (views.rgb, views.rgb_first_person):
            return declared.Range(0, 255, space.shape, np.dtype(np.uint8))
        if view is views.symbolic_first_person:
            return declared.categories(MAX_CATEGORICAL_VALUE, space.shape)
        return space

    def picture(self, state: PyTree, params: PyTree) -> Array:
        return navix.observations.rgb(state.state)
