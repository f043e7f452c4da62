"""What lets one piece of code run alone, under `vmap` and under `shard_map`."""

import os
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from jaxac import gpu
from jaxac.types import Array, PyTree

DEVICE_AXIS = "jaxac_devices"


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def is_compiled_for_cpu() -> bool:
    """Whether the code being traced is worth reshaping for a CPU."""
    is_compiled = not jax.config.values["jax_disable_jit"]
    return is_compiled and jax.default_backend() == "cpu" and not gpu.is_target()


def is_divided(array: Array) -> bool:
    """Whether it is explicitly sharded, and so cannot be flattened."""
    return any(jax.typeof(array).sharding.spec)


def mean_over_shards(tree: PyTree, shards: int) -> PyTree:
    """The mean over the devices that share one run's environments. They wait at each call."""
    if shards == 1:
        return tree
    vector, parted = ravel_pytree(tree)
    return parted(jax.lax.pmean(vector, DEVICE_AXIS))


def varying_like(tree: PyTree, *others: PyTree) -> PyTree:
    """`tree`, typed as differing along each `shard_map` axis that any leaf given differs along.

    `shard_map` requires that type to be the same going into a loop and coming out of it.
    """

    def axes_of(leaf: Array) -> frozenset[str]:
        return jax.typeof(leaf).manual_axis_type.varying

    axes = frozenset().union(*map(axes_of, jax.tree.leaves((tree, others))))
    if not axes:
        return tree
    return jax.tree.map(lambda x: jax.lax.pcast(x, tuple(axes - axes_of(x)), to="varying"), tree)


@jax.custom_batching.custom_vmap
def anywhere(flags: Array) -> Array:
    """Whether any flag is set, in this run or in any run that is vmapped with it.

    Under `vmap`, `lax.cond` runs both branches unless all runs share the predicate. This one they
    do share, so it suits a costly branch that is always right and seldom needed.
    """
    return jnp.any(flags)


@anywhere.def_vmap
def _anywhere_in_batch(axis_size: int, batched: list[bool], flags: Array) -> tuple[Array, bool]:
    return anywhere(flags), False


def where(mask: Array, if_true: PyTree, if_false: PyTree) -> PyTree:
    """Chooses whole rows."""
    return jax.tree.map(lambda a, b: jax.vmap(jax.lax.select)(mask, a, b), if_true, if_false)


def choose(condition: Array, if_true: PyTree, if_false: PyTree) -> PyTree:
    """Chooses a whole tree, with no branch."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), if_true, if_false)


def zeros_unless(needed: Array, function: Callable[..., PyTree], *args: PyTree) -> PyTree:
    """`function(*args)` if it is `needed` anywhere, and otherwise zeros at no cost."""
    once = jax.jit(function)
    return jax.lax.cond(
        anywhere(needed),
        lambda: varying_like(once(*args), args),
        lambda: zeros_like_result(once, *args),
    )


def changed_if(
    needed: Array, change: Callable[[PyTree], tuple[PyTree, PyTree]], old: PyTree
) -> tuple[PyTree, PyTree]:
    """`change(old)`, which is the new value and its metrics, or else `old` and zeros.

    A change that no run needs is skipped, except on a GPU, where a branch waits for the host.
    """
    once = jax.jit(change)
    unchanged = old, zeros_like_result(once, old)[1]

    def for_each_run() -> tuple[PyTree, PyTree]:
        return choose(needed, once(old), unchanged)

    if gpu.is_target():
        return for_each_run()
    return jax.lax.cond(anywhere(needed), for_each_run, lambda: unchanged)


def zeros_like_result(function: Callable[..., PyTree], *args: PyTree) -> PyTree:
    shapes = jax.eval_shape(function, *args)
    return varying_like(jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), shapes), args)
