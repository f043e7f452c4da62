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

from jaxac import threefry
from jaxac.parallel import is_compiled_for_cpu, is_divided, varying_like
from jaxac.types import Array, Key, PyTree

# In one run. For a much larger draw, the extra memory costs more time than is saved.
_MOST_HASHES = 2**16
# The traced code in each operation of a training step. Draws inside any other stay as they are.
_INNER = {
    "jit": ["jaxpr"],
    "scan": ["jaxpr"],
    "while": ["cond_jaxpr", "body_jaxpr"],
    "cond": ["branches"],
    "custom_jvp_call": ["call_jaxpr"],
}


def call(function: Callable[[], PyTree]) -> PyTree:
    """Traces `function`, replaces its small draws, and runs it. The results are the same."""
    if not is_compiled_for_cpu():
        return function()
    traced, shapes = jax.make_jaxpr(function, return_shape=True)()
    results = core.jaxpr_as_fun(_rewriter()(traced))()
    return jax.tree.unflatten(jax.tree.structure(shapes), results)


def _rewriter() -> Callable[[core.ClosedJaxpr], core.ClosedJaxpr]:
    @functools.cache  # code that is called twice stays one function
    def rewritten(traced: core.ClosedJaxpr) -> core.ClosedJaxpr:
        eqns = [of_eqn(eqn) for eqn in traced.jaxpr.eqns]
        if all(new is old for new, old in zip(eqns, traced.jaxpr.eqns, strict=True)):
            return traced
        return core.ClosedJaxpr(traced.jaxpr.replace(eqns=eqns), traced.consts)

    def of_eqn(eqn: core.JaxprEqn) -> core.JaxprEqn:
        if eqn.primitive.name in _DRAWS:
            return _redrawn(eqn)
        inner = {name: eqn.params[name] for name in _INNER.get(eqn.primitive.name, ())}
        changed = jax.tree.map(rewritten, inner)
        return eqn if changed == inner else eqn.replace(params=eqn.params | changed)

    return rewritten


def _redrawn(eqn: core.JaxprEqn) -> core.JaxprEqn:
    inputs: list[Any] = [x.aval for x in eqn.invars]
    result: Any = eqn.outvars[0].aval
    is_small = not jax.export.is_symbolic_dim(result.size) and 0 < result.size <= _MOST_HASHES
    is_of_words = eqn.params.get("bit_width", 32) == 32
    with eqn.ctx.manager:  # the settings under which it was traced
        if not (is_small and is_of_words and threefry.is_key(inputs[0].dtype)):
            return eqn
        draw = functools.partial(_DRAWS[eqn.primitive.name], **eqn.params)
        (jitted,) = jax.make_jaxpr(draw)(*inputs).eqns
    return eqn.replace(primitive=jitted.primitive, params=jitted.params)


@jax.jit
def _fold_in(keys: Key, numbers: Array) -> Key:
    return jax.random.wrap_key_data(jnp.stack(_hashed(keys, numbers), -1), impl="threefry2x32")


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
    hashed = threefry2x32_p.bind(high, low, jnp.zeros_like(number), number)
    return varying_like(jnp.stack(hashed), words)


@jax.custom_batching.custom_vmap
def _in_one_kernel(words: Array) -> Array:
    """From three stacked words to two. Without barriers, XLA copies the hash into each use."""
    flat = words if is_divided(words) else words.reshape(3, -1)  # to fill SIMD registers
    high, low, number = jax.lax.optimization_barrier(flat)
    hashed = jnp.stack(threefry.fold_in(threefry.Key(high, low), number))
    return jax.lax.optimization_barrier(hashed).reshape(2, *words.shape[1:])


@_in_one_kernel.def_vmap
def _over_runs(runs: int, batched: list[bool], words: Array) -> tuple[Array, bool]:
    return _in_one_kernel(words.swapaxes(0, 1)).swapaxes(0, 1), True
