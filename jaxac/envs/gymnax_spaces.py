"""Reads a gymnax environment's spaces, trusting what it does over what it declares."""

import functools
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from jaxac import checks
from jaxac.envs.params import is_traced
from jaxac.envs.spaces import Box, Discrete, Space
from jaxac.types import Array, PyTree

# The bounds of actions, kept only if the environment cannot compute them from traced parameters.
FixedBounds: TypeAlias = tuple[tuple[float, ...], ...] | None


class Spaces(NamedTuple):
    observations: Space
    actions: Space
    fixed_bounds: FixedBounds


def read_spaces(source: Any, name: str, params: PyTree) -> Spaces:
    with jax.ensure_compile_time_eval():
        declared, action_space = source.observation_space(params), source.action_space(params)
    observations = _space(name, "observation", declared)
    obs, _ = jax.eval_shape(lambda: source.reset(jax.random.key(0), params))
    if not isinstance(obs, jax.ShapeDtypeStruct):
        raise TypeError(f"{name} has an unsupported observation: {obs}, which is not one array")
    if isinstance(observations, Box):
        ceiling = 1 if obs.ndim > 1 and _is_unit_interval(declared) else None
        observations = Box(obs.shape, np.dtype(bool) if is_minatar(source) else obs.dtype, ceiling)
    elif obs.shape == ():
        observations = Discrete(observations.size, obs.dtype)
    else:
        raise ValueError(f"{name} declares a Discrete observation but gives shape {obs.shape}")

    actions = _space(name, "action", action_space)
    if isinstance(actions, Box) and not jnp.issubdtype(actions.dtype, jnp.floating):
        raise TypeError(f"{name} has an unsupported action space: a Box of {actions.dtype}")
    fixed_bounds = _fixed_bounds(source, params) if isinstance(actions, Box) else None
    return Spaces(observations, actions, fixed_bounds)


def action_bounds(source: Any, params: PyTree) -> tuple[Array, ...]:
    """The low and the high bound, as flat vectors."""
    space = source.action_space(params)
    return tuple(
        jnp.broadcast_to(jnp.asarray(bound, jnp.float32), _shape(space)).reshape(-1)
        for bound in (space.low, space.high)
    )


def is_minatar(source: Any) -> bool:
    """Its frames are floats that are all 0 or 1, so as bools they lose nothing but bytes."""
    return type(source).__module__.startswith("gymnax.environments.minatar")


def _space(env_name: str, role: str, space: Any) -> Space:
    from gymnax.environments import spaces

    if isinstance(space, spaces.Discrete):
        size = checks.count(f"the size of {env_name}'s {role} space", space.n)
        return Discrete(size, space.dtype)
    if isinstance(space, spaces.Box):
        return Box(_shape(space), jax.dtypes.canonicalize_dtype(space.dtype))
    raise TypeError(
        f"{env_name} has an unsupported {role} space, {type(space).__name__}; "
        "use gymnax's Discrete or Box"
    )


def _fixed_bounds(source: Any, params: PyTree) -> FixedBounds:
    try:
        jax.eval_shape(functools.partial(action_bounds, source), params)
    except TypeError:
        with jax.ensure_compile_time_eval():
            return tuple(tuple(bound.tolist()) for bound in action_bounds(source, params))
    return None


def _shape(space: Any) -> tuple[int, ...]:
    return tuple(int(size) for size in np.atleast_1d(space.shape))


def _is_unit_interval(space: Any) -> bool:
    if is_traced((space.low, space.high)):
        return False
    return bool(np.all(np.asarray(space.low) == 0) and np.all(np.asarray(space.high) == 1))
