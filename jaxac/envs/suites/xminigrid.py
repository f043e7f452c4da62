"""XLand-MiniGrid. Its parameters hold the size of the grid, so they come with the environment."""

from typing import Any

import jax
import xminigrid
from xminigrid import wrappers
from xminigrid.core.constants import NUM_COLORS, NUM_LAYERS, NUM_TILES
from xminigrid.environment import Environment, EnvParams

from jaxac.envs import declared
from jaxac.envs.suites.base import Suite
from jaxac.envs.time_limit import Outcome
from jaxac.envs.wrappers import layers, rebuilt
from jaxac.types import Array, Key, PyTree

_TRAINING_WRAPPERS = wrappers.GymAutoResetWrapper, wrappers.DmEnvAutoResetWrapper


def names() -> list[str]:
    return list(xminigrid.registered_environments())


def load(task: str) -> Suite:
    return XMiniGrid(*xminigrid.make(task))


def adapt(source: Any, params: PyTree) -> Suite | None:
    """`source` may be the pair that `xminigrid.make` returns."""
    env, own = source if isinstance(source, tuple) and len(source) == 2 else (source, None)
    if not isinstance(env, Environment):
        return None
    return XMiniGrid(env, params if isinstance(params, EnvParams) else own or env.default_params())


class XMiniGrid(Suite):
    own_limit = "max_steps"

    def __init__(self, source: Any, params: Any) -> None:
        super().__init__(source)
        self.name = type(layers(source, "_env")[-1]).__name__
        self.env = rebuilt(source, "_env", without=_TRAINING_WRAPPERS)
        self.own_params, self.variant = params, self.static_entries(params)

    def begin(self, key: Key, params: PyTree) -> tuple[PyTree, PyTree]:
        timestep = self.env.reset(self._typed(params), key)
        return timestep.observation, timestep

    def advance(self, key: Key, state: PyTree, action: Array, params: PyTree) -> Outcome:
        timestep = self.env.step(self._typed(params), state, action)
        terminated = timestep.last() & (timestep.discount == 0)
        truncated = timestep.last() & ~terminated
        return Outcome(timestep.observation, timestep, timestep.reward, terminated, truncated)

    def action_space(self, params: PyTree) -> int:
        return self.env.num_actions(self.own_params)

    def observation_space(self, params: PyTree) -> Any:
        """Each cell in view is a tile and a colour, unless a wrapper has made pixels of them."""
        shapes = self.env.observation_shape(self.own_params)
        shape = shapes.get("img", ()) if isinstance(shapes, dict) else shapes
        if shape[2:] != (NUM_LAYERS,):
            return None
        view = declared.categories([NUM_TILES, NUM_COLORS], shape)
        return {"img": view} if isinstance(shapes, dict) else view

    def picture(self, state: PyTree, params: PyTree) -> Any:
        return self.env.render(self.own_params, state)

    def _typed(self, params: PyTree) -> Any:
        """A run folder keeps the numbers of a ruleset, but not that they are bytes."""
        own = self.as_own(params)
        if not hasattr(own, "ruleset"):
            return own
        like = self.own_params.ruleset
        return own.replace(ruleset=jax.tree.map(lambda x, y: x.astype(y.dtype), own.ruleset, like))
