"""Checks of users' settings. Each takes a setting's name and value, and returns the value cast."""

import difflib
import functools
import math
from collections.abc import Callable, Collection, Iterable
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from jaxac.types import Array, Key

Check: TypeAlias = Callable[[str, Any], Any]


def unknown(kind: str, name: object, known: Iterable[str]) -> str:
    """A message that `name` is not among `known`, with the nearest one or else all of them."""
    by_lowercase = {option.lower(): option for option in known}
    typed = str(name).lower()
    nearest = difflib.get_close_matches(typed, by_lowercase, n=1, cutoff=0.7) or [
        option for option in by_lowercase if typed in option
    ]
    if nearest:
        return f"unknown {kind} {name!r}; did you mean {by_lowercase[nearest[0]]!r}?"
    return f"unknown {kind} {name!r}; choose from {', '.join(by_lowercase.values())}"


def _number(requirement: str, holds: Callable[[np.ndarray], np.ndarray]) -> Check:
    def check(name: str, value: Any) -> Array:
        traced = isinstance(value, jax.core.Tracer)
        array = value if traced else np.asarray(value)
        if array.shape != ():
            raise TypeError(
                f"{name} must be one number, not {value!r}; "
                "to try several, use jaxac.sweep or jax.vmap"
            )
        if array.dtype.kind not in "fiu":
            raise TypeError(f"{name} must be a number, not {value!r}")
        if not traced and not holds(array):
            raise ValueError(f"{name} must be {requirement}, not {value}")
        # A Python float and a float32 array would compile separately.
        return jnp.asarray(array, jnp.float32)

    return check


fraction = _number("between 0 and 1", lambda x: (x >= 0) & (x <= 1))
non_negative = _number("finite and not negative", lambda x: (x >= 0) & np.isfinite(x))
positive = _number("above 0", lambda x: x > 0)
finite = _number("finite", np.isfinite)
finite_positive = _number("finite and above 0", lambda x: (x > 0) & np.isfinite(x))


def count(name: str, value: Any, least: int = 1) -> int:
    """A whole number. `1e6` is one."""
    array = _static_number(name, value, "a whole number")
    if not (least <= array < math.inf and array % 1 == 0):
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value}")
    return int(array)


count_or_zero = functools.partial(count, least=0)


def ratio(name: str, value: Any) -> float:
    """Of two counts."""
    array = _static_number(name, value, "a number")
    if not 1e-6 <= array < math.inf:
        raise ValueError(f"{name} must be finite and at least 1e-6, not {value}")
    return int(array) if array % 1 == 0 else float(array)


def _static_number(name: str, value: Any, kind: str) -> np.ndarray:
    if isinstance(value, jax.core.Tracer):
        raise TypeError(f"{name} sets the shape of arrays, so it cannot be traced")
    array = np.asarray(value)
    if array.shape != () or array.dtype.kind not in "fiu":
        raise TypeError(f"{name} must be {kind}, not {value!r}")
    return array


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def text(name: str, value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{name} must be a string, not {value!r}")
    return value


def function(name: str, value: Any) -> Callable[..., Any]:
    if not callable(value):
        raise TypeError(f"{name} must be a function, not {value!r}")
    return value


def one_of(options: Collection[str]) -> Check:
    def check(name: str, value: Any) -> str:
        if text(name, value) not in options:
            raise ValueError(unknown(name, value, options))
        return value

    return check


def tuple_of(check: Check) -> Check:
    def check_each(name: str, values: Any) -> tuple[Any, ...]:
        if not isinstance(values, list | tuple):
            raise TypeError(f"{name} must be a tuple or a list, such as ({values!r},)")
        return tuple(check(name, value) for value in values)

    return check_each


def optional(check: Check) -> Check:
    return lambda name, value: None if value is None else check(name, value)


def is_key(value: Any) -> bool:
    return hasattr(value, "dtype") and jnp.issubdtype(value.dtype, jax.dtypes.prng_key)


def random_key(value: Any) -> Key:
    """One typed key, from either of JAX's two forms."""
    if getattr(value, "dtype", None) == np.uint32 and value.ndim:
        value = jax.random.wrap_key_data(value)
    if not is_key(value):
        raise TypeError(f"key must be a JAX random key, such as jax.random.key(0), not {value!r}")
    if value.shape != ():
        raise ValueError(
            f"key must be one key, not an array of shape {value.shape}; "
            "for several runs, use jaxac.sweep or jax.vmap"
        )
    return value
