"""MuJoCo Playground, whose interface is brax's."""

from typing import Any

from mujoco_playground import MjxEnv, registry, wrapper

from jaxac.envs.suites.base import Suite
from jaxac.envs.suites.brax import TRAINING_WRAPPERS, Brax
from jaxac.envs.wrappers import layers
from jaxac.types import PyTree


def names() -> list[str]:
    return list(registry.ALL_ENVS)


def load(task: str) -> Suite:
    config = registry.get_default_config(task)
    # The default, Warp, is far slower on a CPU, and has buffers that a batch shares.
    if "impl" in config:
        config.impl = "jax"
    return _adapted(registry.load(task, config))


def adapt(source: Any, params: PyTree) -> Suite | None:
    """A class of the user's that merely holds one of its environments is a stranger."""
    is_own = isinstance(source, (MjxEnv, *TRAINING_WRAPPERS))
    return _adapted(source) if is_own else None


def _adapted(source: Any) -> Suite:
    config = getattr(layers(source, "env")[-1], "_config", {})
    length, repeat = config.get("episode_length", 1000), config.get("action_repeat", 1)
    return Brax(source, length, repeat, (*TRAINING_WRAPPERS, wrapper.BraxAutoResetWrapper))
