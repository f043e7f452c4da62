"""Turns a policy's flat sample into an action of the form that the environment declares."""

import dataclasses
import functools
import itertools
import math
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxac.envs import declared
from jaxac.envs.declared import Range
from jaxac.envs.dynamics import Dynamics
from jaxac.envs.params import is_traced
from jaxac.envs.spaces import Box, Discrete, MultiDiscrete, Simple, into_bounds
from jaxac.types import Array, PyTree

# A policy has an output for each value, so a wider Box of integers is surely a mistake.
_MOST_VALUES = 2**20


class _Part(NamedTuple):
    shape: tuple[int, ...]
    dtype: Any


@dataclasses.dataclass(frozen=True)
class Actions:
    space: Simple  # as agents see it
    layout: Any
    parts: tuple[_Part, ...]
    # The flat low and high. None if they follow traced parameters, as a Box's may.
    fixed_bounds: tuple[tuple[float, ...], ...] | None

    @classmethod
    def of(cls, dynamics: Dynamics, params: PyTree) -> Self:
        with jax.ensure_compile_time_eval():
            ranges, layout = jax.tree.flatten(_declared(dynamics, params))
        parts = tuple(_Part(part.shape, part.dtype) for part in ranges)
        sizes = [math.prod(part.shape) for part in parts]
        shape, dtype = parts[0] if len(parts) == 1 else ((sum(sizes),), None)
        are_floats = {jnp.issubdtype(part.dtype, jnp.floating) for part in parts}
        if len(are_floats) != 1 or not all(sizes):
            fault = "mixes discrete and continuous parts" if len(are_floats) > 1 else "is empty"
            raise TypeError(f"{dynamics.name}'s action space {fault}, which no agent supports")
        if are_floats == {True}:
            box = Box(shape, np.dtype(np.float32) if dtype is None else dtype)
            return cls(box, layout, parts, _fixed_bounds(dynamics, params))

        low, high = _integer_bounds(dynamics.name, ranges)
        counts, dtype = tuple((high - low + 1).tolist()), np.dtype(np.int32)
        space = MultiDiscrete(counts, dtype, shape) if shape else Discrete(counts[0], dtype)
        return cls(space, layout, parts, (tuple(low.tolist()), tuple(high.tolist())))

    def from_sample(self, sample: Array, dynamics: Dynamics, params: PyTree) -> PyTree:
        low, high = self.fixed_bounds or _bounds(dynamics, params)
        if isinstance(self.space, Box):
            sample = into_bounds(sample.reshape(-1), jnp.asarray(low), jnp.asarray(high))
        elif any(low):
            sample = sample.reshape(-1) + np.array(low, np.int32)
        ends = list(itertools.accumulate(math.prod(part.shape) for part in self.parts))
        pieces = jnp.split(sample.reshape(-1), ends[:-1]) if ends[1:] else [sample]
        return self.layout.unflatten(
            piece.reshape(part.shape).astype(part.dtype)
            for piece, part in zip(pieces, self.parts, strict=True)
        )


def _declared(dynamics: Dynamics, params: PyTree) -> PyTree:
    return declared.read(dynamics.action_space(params), f"{dynamics.name}'s action space")


def _bounds(dynamics: Dynamics, params: PyTree) -> tuple[Array, ...]:
    ranges = jax.tree.leaves(_declared(dynamics, params))

    def flat(bound: Any, part: Range) -> Array:
        return jnp.broadcast_to(jnp.asarray(bound, jnp.float32), part.shape).reshape(-1)

    return tuple(
        jnp.concatenate([flat(getattr(part, side), part) for part in ranges])
        for side in ("low", "high")
    )


def _fixed_bounds(dynamics: Dynamics, params: PyTree) -> tuple[tuple[float, ...], ...] | None:
    try:
        jax.eval_shape(functools.partial(_bounds, dynamics), params)
    except TypeError:
        with jax.ensure_compile_time_eval():
            return tuple(tuple(bound.tolist()) for bound in _bounds(dynamics, params))
    return None


def _integer_bounds(name: str, ranges: list[Range]) -> np.ndarray:
    if is_traced([(part.low, part.high) for part in ranges]):
        raise TypeError(f"{name}'s integer actions set the shape of arrays; they cannot be traced")
    each = [
        [np.broadcast_to(np.asarray(x, float), part.shape).ravel() for x in (part.low, part.high)]
        for part in ranges
    ]
    low, high = bounds = np.concatenate(each, axis=1)
    if not (
        np.isfinite(bounds).all() and (low <= high).all() and (high - low).max() < _MOST_VALUES
    ):
        raise ValueError(
            f"{name}'s action space has integers from {low.min():g} to {high.max():g}; each must "
            f"have between 1 and {_MOST_VALUES} values. For continuous actions, use a float dtype."
        )
    return bounds.astype(int)
