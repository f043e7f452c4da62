"""Craftax. Its `done` includes the time limit, and its resets are very costly."""

import dataclasses
from typing import Any

from craftax.craftax_env import make_craftax_env_from_name
from craftax.environment_base.environment_bases import EnvironmentAutoReset, EnvironmentNoAutoReset

from jaxac.envs import declared
from jaxac.envs.suites.base import Suite
from jaxac.envs.time_limit import UNLIMITED, Outcome
from jaxac.types import Array, Key, PyTree


def names() -> list[str]:
    games = "Craftax-Classic", "Craftax"
    return [f"{game}-{view}-v1" for game in games for view in ("Symbolic", "Pixels")]


def load(task: str) -> Suite:
    return Craftax(make_craftax_env_from_name(task, auto_reset=False))


def adapt(source: Any, params: PyTree) -> Suite | None:
    """A subclass with a `step` of its own is stepped through that, like any other old style."""
    own_steps = EnvironmentAutoReset.step, EnvironmentNoAutoReset.step
    return Craftax(source) if getattr(type(source), "step", None) in own_steps else None


class Craftax(Suite):
    own_limit = "max_timesteps"

    def __init__(self, source: Any) -> None:
        super().__init__(source)
        self.own_params = source.default_params

    def begin(self, key: Key, params: PyTree) -> tuple[Array, PyTree]:
        return self.source.reset_env(key, self.as_own(params))

    def advance(self, key: Key, state: PyTree, action: Array, params: PyTree) -> Outcome:
        own = self.as_own(params)
        obs, state, reward, _, info = self.source.step_env(key, state, action, own)
        terminated = self.source.is_terminal(state, own.replace(max_timesteps=UNLIMITED))
        return Outcome(obs, state, reward, terminated, info=info)

    def action_space(self, params: PyTree) -> Any:
        return self.source.action_space(self.as_own(params))

    def observation_space(self, params: PyTree) -> Any:
        """Mostly rare flags, which running statistics would blow up."""
        space = declared.read(self.source.observation_space(self.as_own(params)), self.name)
        return dataclasses.replace(space, is_scaled=True)
