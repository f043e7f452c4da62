"""The static facts about observations and actions that networks need.

A space's `features` are a flat vector of `size` floats. For actions, `size` is also how many
numbers a policy's network gives.
"""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from jaxac.types import Array, PyTree

# The entry of a dict observation that says which discrete actions are allowed.
MASK = "action_mask"
# Suites write "no bound" as infinity or as the largest float.
_UNBOUNDED = 1e30
_LARGEST_FUSED_GRID = 64


@dataclass(frozen=True)
class Discrete:
    """One of the integers below `size`."""

    size: int
    dtype: Any
    shape: tuple[int, ...] = ()

    @property
    def feature_shape(self) -> tuple[int, ...]:
        return (self.size,)

    def features(self, x: Array) -> Array:
        return jax.nn.one_hot(x, self.size, dtype=jnp.float32)


@dataclass(frozen=True)
class MultiDiscrete:
    """An array of integers, each below its own of `sizes`. With all sizes 2, it is multi-binary."""

    sizes: tuple[int, ...]  # one for each entry of the flattened array
    dtype: Any
    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        """Every entry gets the room of the largest."""
        return len(self.sizes) * max(self.sizes)

    @property
    def exists(self) -> np.ndarray:
        """Which of that room is in use, by entry and value."""
        return np.arange(max(self.sizes)) < np.array(self.sizes)[:, None]

    @property
    def feature_shape(self) -> tuple[int, ...]:
        """A grid stays a grid, with its codes as channels."""
        grid = self.shape[:2] if len(self.shape) > 1 else ()
        return *grid, self.size // math.prod(grid)

    def features(self, x: Array) -> Array:
        codes = jax.nn.one_hot(x, max(self.sizes), dtype=jnp.float32)
        return codes.reshape(*x.shape[: x.ndim - len(self.shape)], self.size)


@dataclass(frozen=True)
class Box:
    """An array. The bounds of actions may depend on traced `env_params`, so they are not here."""

    shape: tuple[int, ...]
    dtype: Any
    # For images and flags, whose values lie between 0 and this. They need no running statistics.
    ceiling: float | None = None

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def feature_shape(self) -> tuple[int, ...]:
        return self.shape

    def features(self, x: Array) -> Array:
        flat = x.reshape(*x.shape[: x.ndim - len(self.shape)], self.size)
        if len(self.shape) > 1 and self.size > _LARGEST_FUSED_GRID and x.dtype != jnp.float32:
            # XLA would convert before it flattens, in a loop over channels too short for vectors.
            barrier = jax.lax.optimization_barrier
            flat = jax.lax.platform_dependent(flat, cpu=barrier, default=lambda flat: flat)
        flat = flat.astype(jnp.float32)
        return flat if self.ceiling in (None, 1) else flat / self.ceiling


Simple: TypeAlias = Discrete | MultiDiscrete | Box


@dataclass(frozen=True)
class Structure:
    """Observations that are dicts and tuples of arrays, nested to any depth."""

    layout: Any
    parts: tuple[Simple, ...]

    @property
    def size(self) -> int:
        return sum(part.size for part in self.parts)


Space: TypeAlias = Simple | Structure


def from_tree(tree: PyTree) -> Space:
    """The space of a simple space, or of dicts and tuples of them."""
    parts, layout = jax.tree.flatten(tree)
    return tree if isinstance(tree, Simple) else Structure(layout, tuple(parts))


def as_tree(space: Space) -> PyTree:
    """The inverse of `from_tree`: laid out like an observation, for `jax.tree.map`."""
    return space.layout.unflatten(space.parts) if isinstance(space, Structure) else space


def unflatten(space: Space, rows: Array) -> PyTree:
    """Rows that start with the features of `space`, laid out like a batch of its observations."""
    parts, layout = jax.tree.flatten(as_tree(space))
    columns = jnp.split(rows, np.cumsum([part.size for part in parts]), -1)
    pairs = zip(parts, columns, strict=False)
    return jax.tree.unflatten(layout, [x.reshape(-1, *part.feature_shape) for part, x in pairs])


def blank_sample(actions: Simple) -> Array:
    """Zeros, in the form that a policy's samples have."""
    shape = () if isinstance(actions, Discrete) else math.prod(actions.shape)
    return jnp.zeros(shape, jnp.float32 if isinstance(actions, Box) else jnp.int32)


def plain(obs: PyTree) -> PyTree:
    """With named tuples and dataclasses as dicts, and lists as tuples, which any program reads."""
    if dataclasses.is_dataclass(type(obs)):
        fields = dataclasses.fields(obs)
        obs = {f.name: getattr(obs, f.name) for f in fields if f.metadata.get("pytree_node", True)}
    elif isinstance(obs, tuple) and hasattr(obs, "_asdict"):
        obs = obs._asdict()
    if isinstance(obs, Mapping):
        return {name: plain(entry) for name, entry in obs.items()}
    return tuple(map(plain, obs)) if isinstance(obs, list | tuple) else obs


def into_bounds(action: Array, low: Array, high: Array) -> Array:
    """Maps [−1, 1] onto [low, high], and clips. Where a bound is missing, keeps the scale."""
    has_low, has_high = low > -_UNBOUNDED, high < _UNBOUNDED
    start = jnp.where(has_low, low, jnp.where(has_high, high - 2, -1))
    stop = jnp.where(has_high, high, start + 2)
    return jnp.clip((start + stop) / 2 + action * (stop - start) / 2, low, high)
