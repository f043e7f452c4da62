"""Reads declared spaces by their attributes, so gymnax's, gymnasium's and look-alikes all work."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jaxac import checks
from jaxac.envs import spaces
from jaxac.types import PyTree


@dataclasses.dataclass(frozen=True, eq=False)
class Range:
    """An array whose entries lie from `low` to `high`, both included. The bounds may be traced."""

    low: Any
    high: Any
    shape: tuple[int, ...]
    dtype: Any
    is_categorical: bool = False  # its values are labels, not amounts
    is_scaled: bool = False  # its values fill the range well enough to need no statistics


def categories(sizes: Any, shape: tuple[int, ...] | None = None, dtype: Any = np.int32) -> Range:
    """Integers from 0, each below its own of `sizes`."""
    shape = np.shape(sizes) if shape is None else shape
    return Range(0, np.asarray(sizes) - 1, shape, np.dtype(dtype), is_categorical=True)


def read(space: Any, name: str) -> PyTree:
    """A `Range`, or dicts and tuples of them. `name` is what errors call the space."""
    space = getattr(space, "spaces", space)
    if isinstance(space, Range):
        return space
    if isinstance(space, Mapping):
        return {key: read(part, name) for key, part in space.items()}
    if _is_sizes(space):
        return categories(_counts(space, name))
    if isinstance(space, list | tuple):
        return tuple(read(part, name) for part in space)

    if type(space).__name__ == "MultiBinary":
        shape = _shape(getattr(space, "shape", None) or space.n)
        return Range(0, 1, shape, _dtype(space, np.int32), is_scaled=True)
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        sizes = np.reshape(getattr(space, "sizes", space.size), space.shape)
        return categories(sizes, dtype=space.dtype)
    for attribute in ("nvec", "n", "num_categories"):
        if hasattr(space, attribute):
            sizes, start = _counts(getattr(space, attribute), name), getattr(space, "start", 0)
            shape = sizes.shape or _shape(getattr(space, "shape", ()))
            dtype = _dtype(space, np.int32)
            return Range(start, start + sizes - 1, shape, dtype, is_categorical=True)
    for attributes in (("low", "high"), ("minimum", "maximum")):
        if all(hasattr(space, attribute) for attribute in attributes):
            low, high = (getattr(space, attribute) for attribute in attributes)
            shape = _shape(getattr(space, "shape", np.shape(low)))
            return Range(low, high, shape, _dtype(space, np.float32))
    raise TypeError(
        f"{name} is an unsupported {type(space).__name__}; use gymnax's or gymnasium's Discrete, "
        "MultiDiscrete, MultiBinary, Box, Dict or Tuple"
    )


def _is_sizes(space: Any) -> bool:
    items = space if isinstance(space, list | tuple) else [space]
    return all(isinstance(item, int | np.integer | np.ndarray | jax.Array) for item in items)


def _counts(sizes: Any, name: str) -> np.ndarray:
    label = f"the size of {name}"
    if isinstance(sizes, jax.core.Tracer) or not np.size(sizes):
        checks.count(label, sizes)
    return np.reshape([checks.count(label, size) for size in np.ravel(sizes)], np.shape(sizes))


def _shape(shape: Any) -> tuple[int, ...]:
    return tuple(int(size) for size in np.atleast_1d(shape))


def _dtype(space: Any, default: Any) -> np.dtype:
    dtype = getattr(space, "dtype", None)
    return np.dtype(jax.dtypes.canonicalize_dtype(default if dtype is None else dtype))
