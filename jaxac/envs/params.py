"""Turns what users give as `env_params` into a whole set of arrays."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxac import checks
from jaxac.types import Array, PyTree


def complete(defaults: PyTree, given: PyTree, current: PyTree = None) -> PyTree:
    """Parameters like `defaults`, from whole ones or from a dict of changes to `current`."""
    if given is None:
        return defaults
    known = _entries(defaults)
    if known is None:
        return given
    if isinstance(given, Mapping):
        base, changes = defaults if current is None else current, given
        for name in changes.keys() - known.keys():
            raise ValueError(checks.unknown("entry of env_params", name, known))
    elif isinstance(given, type(defaults)):
        base, changes = given, _entries(given) or {}
    else:
        kind = f"{type(defaults).__module__}.{type(defaults).__name__}"
        raise TypeError(f"env_params must be a dict or a {kind}, not {given!r}")

    changes = {name: _like(name, value, known.get(name)) for name, value in changes.items()}
    if isinstance(base, Mapping):
        return {**base, **changes}
    return (
        base._replace(**changes)
        if hasattr(base, "_replace")
        else dataclasses.replace(base, **changes)
    )


def strongly_typed(leaf: Any) -> Array:
    """Weak and strong types compile separately, and a loop's carry must keep one of them."""
    array = jnp.asarray(leaf)
    return array.astype(array.dtype) if jax.typeof(array).weak_type else array


def is_traced(tree: PyTree) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def _entries(params: PyTree) -> Mapping[str, Any] | None:
    if dataclasses.is_dataclass(params):
        return vars(params)
    if isinstance(params, Mapping):
        return params
    return params._asdict() if hasattr(params, "_asdict") else None


def _like(name: str, value: Any, default: Any) -> Any:
    """`gravity=10` becomes a float and `goal=[1, 2]` an array, like the defaults they replace."""
    if isinstance(default, np.ndarray | jax.Array) and isinstance(value, list | tuple):
        is_float = jnp.issubdtype(default.dtype, jnp.floating)
        return jnp.asarray(value, default.dtype if is_float else None)
    if isinstance(default, int | float) and isinstance(value, str | list | tuple):
        raise TypeError(f"{name} in env_params must be one number, not {value!r}")
    return float(value) if type(default) is float and type(value) is int else value
