"""Brax, without its training wrappers: they lose the final observation and reuse one start."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from brax import envs
from brax.envs.wrappers import training

from jaxac.envs.declared import Range
from jaxac.envs.suites.base import Suite
from jaxac.envs.time_limit import Outcome
from jaxac.envs.wrappers import layers, rebuilt
from jaxac.types import Array, Key, PyTree

TRAINING_WRAPPERS = (
    training.AutoResetWrapper,
    training.EpisodeWrapper,
    training.EvalWrapper,
    training.VmapWrapper,
)


def names() -> list[str]:
    return list(envs._envs)


def load(task: str) -> Suite:
    return Brax(envs.get_environment(task))


def adapt(source: Any, params: PyTree) -> Suite | None:
    return Brax(source) if isinstance(source, envs.Env) else None


class Brax(Suite):
    """`length` is in the environment's own steps, of which one action takes `repeat`."""

    def __init__(
        self,
        source: Any,
        length: int = 1000,
        repeat: int = 1,
        wrappers: tuple[type, ...] = TRAINING_WRAPPERS,
    ) -> None:
        super().__init__(source)
        for layer in layers(source, "env"):
            self.name = type(layer).__name__
            if "RandomizationVmap" in self.name:
                raise TypeError(f"jaxac makes its own batches; pass what {self.name} wraps")
            if isinstance(layer, training.EpisodeWrapper):
                length, repeat = layer.episode_length, layer.action_repeat
        self.env, self.repeat = rebuilt(source, "env", without=wrappers), repeat
        self.default_limit = -(-length // repeat)

    def begin(self, key: Key, params: PyTree) -> tuple[PyTree, PyTree]:
        state = self.env.reset(jax.random.bits(key, (2,)))  # some tasks need the older form of key
        return state.obs, state

    def advance(self, key: Key, state: PyTree, action: Array, params: PyTree) -> Outcome:
        def frame(state: PyTree, _: None) -> PyTree:
            state = self.env.step(state, action)
            return state, (state.reward, state.done)

        if self.repeat == 1:
            state, (rewards, dones) = frame(state, None)
        else:
            state, (rewards, dones) = jax.lax.scan(frame, state, length=self.repeat)
        return Outcome(state.obs, state, jnp.sum(rewards), jnp.any(dones), info=state.metrics)

    def action_space(self, params: PyTree) -> Range:
        return Range(-1, 1, (self.env.action_size,), np.dtype(np.float32))
