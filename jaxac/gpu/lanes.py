"""Runs one environment's traced code inside a kernel, on many environments at once.

A kernel cannot slice, stack or reshape small arrays. So each entry of an array becomes a vector
with one lane for each environment, and NumPy moves those vectors about while the kernel is traced.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend import core

from jaxac import threefry
from jaxac.gpu import jaxprs
from jaxac.gpu.packing import WORDS
from jaxac.types import Array

# A NumPy array of objects. Each is a vector of lanes, or a `threefry.Key` of two.
Entries: TypeAlias = np.ndarray

MOST_ENTRIES = 64


class Unsupported(Exception):
    """The code must run outside a kernel."""


@dataclasses.dataclass(frozen=True)
class Shared:
    """An array that all environments share, flat in the kernel's memory."""

    ref: Any
    shape: tuple[int, ...]
    dtype: Any


def run(
    traced: core.Jaxpr, args: Sequence[Entries | Shared], lanes: int, rules: Mapping[str, Any]
) -> list[Entries]:
    """`rules` are for further primitives. They take their inputs as they are, `Shared` or not."""

    def entries(value: Any) -> Entries:
        if isinstance(value, Shared):
            _check(value)
            flat = [value.ref[i].astype(value.dtype) for i in range(math.prod(value.shape))]
        elif isinstance(value, np.ndarray) and value.dtype == object:
            return value
        else:
            _check(jax.typeof(value))
            flat = list(np.ravel(value))
        return of([jnp.full(lanes, x) for x in flat], np.shape(value))

    def apply(step: core.JaxprEqn, inputs: list[Any]) -> list[Any]:
        name, params = step.primitive.name, step.params
        for result in step.outvars:
            _check(result.aval)
        if name in rules:
            return [rules[name](*inputs, **params)]
        results: Any
        if name in _ELEMENTWISE:
            results = each(functools.partial(step.primitive.bind, **params), *map(entries, inputs))
        elif name in _RULES:
            results = _RULES[name](*map(entries, inputs), **params, lanes=lanes)
        else:
            raise Unsupported(name)
        results = results if step.primitive.multiple_results else [results]
        shapes = (result.aval.shape for result in step.outvars)  # type: ignore[attr-defined]
        return [_array(x).reshape(shape) for x, shape in zip(results, shapes, strict=True)]

    return [entries(result) for result in jaxprs.run(traced, args, apply)]


def of(items: Sequence[Any], shape: tuple[int, ...]) -> Entries:
    return np.fromiter(items, object, len(items)).reshape(shape)


def each(function: Callable[..., Any], *arrays: Entries) -> Entries:
    together = np.broadcast(*arrays)
    rows = zip(*together.iters, strict=True)
    return of([function(*items) for items in rows], together.shape)


def _array(result: Any) -> Entries:
    """NumPy hands back a lone object bare."""
    return result if isinstance(result, np.ndarray) else of([result], ())


def _check(array: Any) -> None:
    is_known = array.dtype in WORDS or threefry.is_key(array.dtype)
    if not is_known or not 0 < math.prod(array.shape) <= MOST_ENTRIES:
        raise Unsupported(f"{array.dtype}{list(array.shape)}")


def _keeping_nan(extreme: Callable[[Array, Array], Array]) -> Callable[[Array, Array], Array]:
    """A kernel's own maximum and minimum would drop a NaN, and have no form for booleans."""

    def combine(a: Array, b: Array) -> Array:
        if a.dtype == bool:
            return extreme(a.astype(jnp.int32), b.astype(jnp.int32)) > 0
        return jnp.where(a != a, a, jnp.where(b != b, b, extreme(a, b)))

    return combine


_max, _min = _keeping_nan(lax.max), _keeping_nan(lax.min)


def _select(which: Array, first: Any, *others: Any) -> Any:
    for i, other in enumerate(others, 1):
        is_it = which if which.dtype == bool else which == i
        first = jax.tree.map(functools.partial(lax.select, is_it), other, first)
    return first


def _broadcast(x: Entries, shape: Any, broadcast_dimensions: Any, **_: Any) -> Entries:
    new_axes = [axis for axis in range(len(shape)) if axis not in broadcast_dimensions]
    return np.broadcast_to(np.expand_dims(x, new_axes), shape)


def _slice(x: Entries, start_indices: Any, limit_indices: Any, strides: Any, **_: Any) -> Entries:
    return x[tuple(map(slice, start_indices, limit_indices, strides or [1] * x.ndim))]


def _iota(dtype: Any, shape: Any, dimension: int, lanes: int, **_: Any) -> Entries:
    return of([jnp.full(lanes, i, dtype) for i in np.indices(shape)[dimension].flat], shape)


def _gather(x: Entries, index: Entries, slice_sizes: Any, mode: Any, **_: Any) -> Entries:
    """Only the reading of one entry from a list."""
    if index.size > 1 or math.prod(slice_sizes) > 1 or x.size != max(x.shape) or _fills(mode):
        raise Unsupported("gather")
    return _select(jnp.clip(index.item(), 0, x.size - 1), *x.flat)


def _fills(mode: Any) -> bool:
    return mode == lax.GatherScatterMode.FILL_OR_DROP


def _reduction(combine: Callable[[Array, Array], Array]) -> Callable[..., Entries]:
    def reduce(x: Entries, axes: tuple[int, ...], **_: Any) -> Entries:
        kept = tuple(size for axis, size in enumerate(x.shape) if axis not in axes)
        rows = np.moveaxis(x, axes, range(-len(axes), 0)).reshape(math.prod(kept), -1)
        return of([functools.reduce(combine, row) for row in rows], kept)

    return reduce


def _counted(function: Callable[..., Any]) -> Callable[..., Entries]:
    def for_each_key(keys: Entries, shape: Any, **_: Any) -> Entries:
        counts = range(math.prod(shape))
        return of([function(key, i) for key in keys.flat for i in counts], (*keys.shape, *shape))

    return for_each_key


def _mapped(function: Callable[..., Any]) -> Callable[..., Entries]:
    return lambda *arrays, **_: each(function, *arrays)


_ELEMENTWISE = {
    *("add", "sub", "mul", "div", "rem", "neg", "abs", "sign", "floor", "ceil", "is_finite"),
    *("square", "pow", "integer_pow", "sqrt", "rsqrt", "exp", "expm1", "log", "log1p", "erf_inv"),
    *("sin", "cos", "tan", "asin", "acos", "atan", "atan2", "tanh", "logistic"),
    *("eq", "ne", "lt", "le", "gt", "ge", "and", "or", "xor", "not", "shift_right_logical"),
    *("convert_element_type", "bitcast_convert_type"),
}
_RULES: dict[str, Callable[..., Any]] = {
    "max": _mapped(_max),
    "min": _mapped(_min),
    "clamp": _mapped(lambda low, x, high: _min(_max(x, low), high)),
    "select_n": _mapped(_select),
    "stop_gradient": _mapped(lambda x: x),
    "copy": _mapped(lambda x: x),
    "reduce_sum": _reduction(lax.add),
    "reduce_max": _reduction(_max),
    "reduce_min": _reduction(_min),
    "reduce_and": _reduction(lax.bitwise_and),
    "reduce_or": _reduction(lax.bitwise_or),
    "broadcast_in_dim": _broadcast,
    "slice": _slice,
    "iota": _iota,
    "gather": _gather,
    "reshape": lambda x, new_sizes, dimensions, **_: x.transpose(
        dimensions or range(x.ndim)
    ).reshape(new_sizes),
    "squeeze": lambda x, dimensions, **_: x.squeeze(dimensions),
    "transpose": lambda x, permutation, **_: x.transpose(permutation),
    "concatenate": lambda *parts, dimension, **_: np.concatenate(parts, dimension),
    "stack": lambda *parts, axis, **_: np.stack(parts, axis),
    "unstack": lambda x, axis, **_: list(np.moveaxis(x, axis, 0)),
    "split": lambda x, sizes, axis, **_: np.split(x, np.cumsum(sizes[:-1], dtype=int), axis),
    "random_wrap": lambda x, **_: each(threefry.Key, x[..., 0], x[..., 1]),
    "random_unwrap": lambda keys, **_: of([w for key in keys.flat for w in key], (*keys.shape, 2)),
    "random_fold_in": _mapped(threefry.fold_in),
    "random_split": _counted(threefry.fold_in),
    "random_bits": _counted(threefry.bits),
}
