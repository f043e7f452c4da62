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
    known = entries(defaults)
    if known is None:
        return given
    if isinstance(given, Mapping):
        base, changes = defaults if current is None else current, given
        for name in changes.keys() - known.keys():
            raise ValueError(checks.unknown("entry of env_params", name, known))
    elif isinstance(given, type(defaults)):
        base, changes = given, entries(given) or {}
    else:
        kind = f"{type(defaults).__module__}.{type(defaults).__name__}"
        raise TypeError(f"env_params must be a dict or a {kind}, not {given!r}")

    return changed(base, {name: _like(name, x, known.get(name)) for name, x in changes.items()})


def changed(params: PyTree, changes: Mapping[str, Any]) -> PyTree:
    if isinstance(params, Mapping):
        return {**params, **changes}
    if hasattr(params, "_replace"):
        return params._replace(**changes)
    return dataclasses.replace(params, **changes)


def strongly_typed(leaf: Any) -> Array:
    """Weak and strong types compile separately, and a loop's carry must keep one of them."""
    array = jnp.asarray(leaf)
    return array.astype(array.dtype) if jax.typeof(array).weak_type else array


def is_traced(tree: PyTree) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def entries(params: PyTree) -> Mapping[str, Any] | None:
    if dataclasses.is_dataclass(params):
        return vars(params)
    if isinstance(params, Mapping):
        return params
    return params._asdict() if hasattr(params, "_asdict") else None


def traced_entries(params: PyTree) -> dict[str, Any]:
    """Without the fields that a flax dataclass keeps static."""
    fields = dataclasses.fields(params) if dataclasses.is_dataclass(params) else ()
    static = {field.name for field in fields if not field.metadata.get("pytree_node", True)}
    return {name: x for name, x in (entries(params) or {}).items() if name not in static}


def _like(name: str, value: Any, default: Any) -> Any:
    """`gravity=10` becomes a float and `goal=[1, 2]` an array, like the defaults they replace."""
    if isinstance(default, np.ndarray | jax.Array) and isinstance(value, list | tuple):
        is_float = jnp.issubdtype(default.dtype, jnp.floating)
        return jnp.asarray(value, default.dtype if is_float else None)
    if isinstance(default, int | float) and isinstance(value, str | list | tuple):
        raise TypeError(
            f"{name} in env_params must be one number, not {value!r}; for a row for each "
            "environment, give an array"
        )
    if type(default) is float and type(value) is int:
        return float(value)
    if type(value) is int and not -(2**31) <= value < 2**31:
        raise ValueError(f"{name} in env_params must fit in 32 bits, unlike {value}")
    return value
