"""Three ways to give each new episode a start of its own. All give the same starts.

A start depends on the environment and on how many it has used, not on when it is drawn.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp

from jaxac.envs import Start
from jaxac.parallel import anywhere, varying_like
from jaxac.types import Array, Key, PyTree

Reset: TypeAlias = Callable[[Key], Start]


class Supply(NamedTuple):
    stock: PyTree  # what a rollout carries
    take: Callable[[PyTree, Array], tuple[Start, PyTree]]  # from the stock, and who is done


def when_needed(reset: Reset, keys: Key, like: Start) -> Supply:
    """Each environment holds a spare, and all reset only when one needs a spare that it lacks."""

    def take(stock: PyTree, done: Array) -> tuple[Start, PyTree]:
        spares, used, ready = stock

        def redraw() -> tuple[Start, Array]:
            return varying_like((_numbered(reset, keys, used), jnp.ones_like(done)), stock)

        starts, ready = jax.lax.cond(anywhere(done & ~ready), redraw, lambda: (spares, ready))
        return starts, (starts, used + done, ready & ~done)

    return Supply((like, _none_used(keys), _none_used(keys) > 0), take)


def in_advance(reset: Reset, keys: Key, count: int) -> Supply:
    """`count` for each environment at once. A branch would make a GPU wait for the host."""
    numbers = jnp.arange(count, dtype=jnp.int32)[:, None] + _none_used(keys)
    table = jax.vmap(functools.partial(_numbered, reset, keys), out_axes=1)(numbers)

    @jax.vmap
    def read(starts: Array, number: Array) -> Array:
        return starts.at[number].get(mode="promise_in_bounds", wrap_negative_indices=False)

    def take(used: Array, done: Array) -> tuple[Start, Array]:
        return jax.tree.map(lambda starts: read(starts, used), table), used + done

    return Supply(_none_used(keys), take)


def at_every_step(reset: Reset, keys: Key) -> Supply:
    """Inside one kernel, a reset costs less than reading one from memory."""

    def take(stock: tuple[Key, Array], done: Array) -> tuple[Start, tuple[Key, Array]]:
        keys, used = stock
        return _numbered(reset, keys, used), (keys, used + done)

    return Supply((keys, _none_used(keys)), take)


def _numbered(reset: Reset, keys: Key, numbers: Array) -> Start:
    return jax.vmap(reset)(jax.vmap(jax.random.fold_in)(keys, numbers))


def _none_used(keys: Key) -> Array:
    return varying_like(jnp.zeros(len(keys), jnp.int32), keys)
