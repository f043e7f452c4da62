"""Makes a CPU draw JAX's random numbers, bit for bit, in fewer kernels.

JAX hashes in a loop of some twenty kernels, which is most of the step of a simple environment.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend import core
from jax.extend.random import threefry2x32_p

from jaxac import gpu, threefry
from jaxac.types import Array, Key, PyTree

# A larger draw gains nothing, and would take more memory.
_MOST_HASHES = 2**16
# The operations to go into, and the names of the traced code that each holds.
_INNER = {
    "jit": ["jaxpr"],
    "scan": ["jaxpr"],
    "while": ["cond_jaxpr", "body_jaxpr"],
    "cond": ["branches"],
    "custom_jvp_call": ["call_jaxpr"],
}


def call(function: Callable[[], PyTree]) -> PyTree:
    """`function()`, with the same results."""
    if jax.default_backend() != "cpu" or gpu.is_target() or jax.config.values["jax_disable_jit"]:
        return function()
    traced, shapes = jax.make_jaxpr(function, return_shape=True)()
    results = core.jaxpr_as_fun(_rewriter()(traced))()
    return jax.tree.unflatten(jax.tree.structure(shapes), results)


def _rewriter() -> Callable[[core.ClosedJaxpr], core.ClosedJaxpr]:
    @functools.cache  # code that is called twice stays one function
    def rewritten(traced: core.ClosedJaxpr) -> core.ClosedJaxpr:
        steps = [of_step(step) for step in traced.jaxpr.eqns]
        if all(new is old for new, old in zip(steps, traced.jaxpr.eqns, strict=True)):
            return traced
        return core.ClosedJaxpr(traced.jaxpr.replace(eqns=steps), traced.consts)

    def of_step(step: core.JaxprEqn) -> core.JaxprEqn:
        if step.primitive.name in _DRAWS:
            return _redrawn(step)
        inner = {name: step.params[name] for name in _INNER.get(step.primitive.name, ())}
        changed = jax.tree.map(rewritten, inner)
        return step if changed == inner else step.replace(params=step.params | changed)

    return rewritten


def _redrawn(step: core.JaxprEqn) -> core.JaxprEqn:
    inputs: list[Any] = [x.aval for x in step.invars]
    result: Any = step.outvars[0].aval
    is_usual = step.params.get("bit_width", 32) == 32 and 0 < result.size <= _MOST_HASHES
    with step.ctx.manager:  # the settings under which it was traced
        if not (is_usual and threefry.is_key(inputs[0].dtype)):
            return step
        draw = functools.partial(_DRAWS[step.primitive.name], **step.params)
        (own,) = jax.make_jaxpr(draw)(*inputs).eqns
    return step.replace(primitive=own.primitive, params=own.params)


@jax.jit
def _fold_in(keys: Key, numbers: Array) -> Key:
    return jax.random.wrap_key_data(jnp.stack(_hashed(keys, numbers), -1), dtype=keys.dtype)


@functools.partial(jax.jit, static_argnames="shape")
def _split(keys: Key, shape: tuple[int, ...]) -> Key:
    return _fold_in(*_numbered(keys, shape))


@functools.partial(jax.jit, static_argnames=("bit_width", "shape"))
def _bits(keys: Key, bit_width: int, shape: tuple[int, ...]) -> Array:
    high, low = _hashed(*_numbered(keys, shape))
    return high ^ low


_DRAWS: dict[str, Any] = {"random_fold_in": _fold_in, "random_split": _split, "random_bits": _bits}


def _numbered(keys: Key, shape: tuple[int, ...]) -> tuple[Key, Array]:
    numbers = jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(shape)
    return keys.reshape(*keys.shape, *[1] * len(shape)), numbers


def _hashed(keys: Key, numbers: Array) -> tuple[Array, ...]:
    high, low = jnp.unstack(jax.random.key_data(keys), axis=-1)
    numbers = numbers.astype(jnp.uint32)
    # Unlike a broadcast, this also gives all three the sharding of an outer `vmap`.
    zeros = high & numbers & 0
    stacked = jnp.stack([high | zeros, low | zeros, numbers | zeros])
    return jnp.unstack(jax.lax.platform_dependent(stacked, cpu=_in_one_kernel, default=_as_jax))


def _as_jax(words: Array) -> Array:
    high, low, number = words
    return jnp.stack(threefry2x32_p.bind(high, low, jnp.zeros_like(number), number))


@jax.custom_batching.custom_vmap
def _in_one_kernel(words: Array) -> Array:
    """Flat, to fill vectors. Without the barriers, XLA copies the hash into each use of it."""
    is_divided = any(jax.typeof(words).sharding.spec)
    high, low, number = jax.lax.optimization_barrier(words if is_divided else words.reshape(3, -1))
    hashed = jnp.stack(threefry.fold_in(threefry.Key(high, low), number))
    return jax.lax.optimization_barrier(hashed).reshape(2, *words.shape[1:])


@_in_one_kernel.def_vmap
def _over_runs(runs: int, batched: list[bool], words: Array) -> tuple[Array, bool]:
    return _in_one_kernel(words.swapaxes(0, 1)).swapaxes(0, 1), True
