"""Reads the space of observations: dtypes from a real one, and meaning from what is declared."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxac import checks
from jaxac.envs import declared, spaces
from jaxac.envs.declared import Range
from jaxac.envs.dynamics import Dynamics
from jaxac.envs.params import is_traced
from jaxac.envs.spaces import MASK, Box, Discrete, MultiDiscrete, Simple, Space
from jaxac.types import PyTree


def as_arrays(obs: PyTree) -> PyTree:
    """As agents see it: plain containers, and a mask of bools."""
    obs = jax.tree.map(jnp.asarray, spaces.plain(obs))
    if isinstance(obs, dict) and MASK in obs:
        return obs | {MASK: jax.tree.map(lambda allowed: allowed.astype(bool), obs[MASK])}
    return obs


def read(dynamics: Dynamics, params: PyTree, obs: PyTree) -> Space:
    """`obs` need only have shapes and dtypes."""
    ranges = declared_ranges(dynamics, params)
    entries = [jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(obs)]
    if not entries:
        raise TypeError(f"{dynamics.name}'s observation holds no array")
    for entry in ranges.keys() - set(entries):
        raise TypeError(
            f"{dynamics.name} declares an array at observation{entry}, but gives "
            f"{', '.join(f'observation{found}' for found in entries)}"
        )

    def space(path: Any, array: Any) -> Simple:
        entry = jax.tree_util.keystr(path)
        is_mask = path[:1] == (jax.tree_util.DictKey(MASK),)
        name = f"{dynamics.name}'s observation{entry}"
        return _space(name, array, None if is_mask else ranges.get(entry))

    return spaces.from_tree(jax.tree.map_with_path(space, obs))


def declared_ranges(dynamics: Dynamics, params: PyTree) -> dict[str, Range]:
    """By the path of each entry, such as `['grid']`. An observation may have further entries."""
    with jax.ensure_compile_time_eval():
        space = dynamics.observation_space(params)
        tree = (
            None if space is None else declared.read(space, f"{dynamics.name}'s observation space")
        )
    return {jax.tree_util.keystr(path): part for path, part in jax.tree.leaves_with_path(tree)}


def _space(name: str, array: Any, part: Range | None) -> Simple:
    shape, dtype = array.shape, array.dtype
    if checks.is_key(array) or jnp.issubdtype(dtype, jnp.complexfloating):
        raise TypeError(f"{name} must hold real numbers or bools, not {dtype}")
    if part is None:
        return Box(shape, dtype, _ceiling(array, None))
    same_size = math.prod(shape) == math.prod(part.shape)
    if shape != part.shape and (part.is_categorical or not same_size):
        raise ValueError(f"{name} has shape {shape}, but its space declares shape {part.shape}")
    if not part.is_categorical or np.min(part.low) < 0:
        return Box(shape, dtype, _ceiling(array, part))
    sizes = (np.broadcast_to(part.high, shape).ravel() + 1).tolist()
    return MultiDiscrete(tuple(sizes), dtype, shape) if shape else Discrete(sizes[0], dtype)


def _ceiling(array: Any, part: Range | None) -> float | None:
    if array.dtype == bool:
        return 1
    is_grid = array.ndim > 1
    is_known = part is not None and not is_traced((part.low, part.high))
    low, high = (np.asarray(part.low), np.asarray(part.high)) if part and is_known else (-1, 255)
    if is_grid and array.dtype == np.uint8:
        return int(np.clip(np.max(high), 1, 255))
    is_unit = np.all(low == 0) and np.all(high == 1)
    return 1 if is_unit and part and (is_grid or part.is_scaled) else None
