"""Four ways to give each new episode a start of its own. All give the same starts.

A start depends on the environment and on how many it has used, not on when it is drawn.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp

from jaxac.envs import Env, Start, Timestep, varied
from jaxac.envs.spaces import blank_sample
from jaxac.parallel import anywhere, varying_like, where
from jaxac.tracing import differentiated_as, work_of
from jaxac.types import Array, Key, PyTree

# Of the numbers that one reset computes.
_ALWAYS_CHEAP, _ALWAYS_COSTLY = 3_000, 100_000
_ROUNDS_FOR_ALL = 64


class Tickets(NamedTuple):
    """What decides each environment's next start."""

    key: Key
    identity: Array
    used: Array

    @classmethod
    def first(cls, keys: Key, identities: Array) -> Self:
        return cls(keys, identities, varying_like(jnp.zeros(len(keys), jnp.int32), keys))

    def after(self, done: Array) -> Self:
        return self._replace(used=self.used + done)

    def starts(self, env: Env, params: PyTree) -> Start:
        def one(key: Key, identity: Array, used: Array) -> Start:
            return varied.reset(env, jax.random.fold_in(key, used), params, identity)

        return jax.vmap(one)(*self)


class Supply(NamedTuple):
    stock: PyTree  # what a rollout carries
    # From the stock, who is done, and where all stand, to where all go on from.
    restart: Callable[[PyTree, Array, Start], tuple[Start, PyTree]]


def is_costly(env: Env, params: PyTree) -> bool:
    """Whether picking out who needs a reset saves more than it costs."""
    key = jax.random.key(0)

    def reset_and_step(params: PyTree) -> Timestep:
        action = env.to_action(blank_sample(env.actions), params)
        return env.step(key, env.reset(key, params).state, action, params)

    work = work_of(env.reset, key, params)
    if not _ALWAYS_CHEAP < work < _ALWAYS_COSTLY:
        return work > _ALWAYS_CHEAP
    return 2 * work > work_of(reset_and_step, params)


def from_spares(env: Env, params: PyTree, tickets: Tickets, like: Start) -> Supply:
    """Each environment holds a spare, and all reset only when one needs a spare that it lacks."""

    def restart(stock: PyTree, done: Array, now: Start) -> tuple[Start, PyTree]:
        spares, used, ready = stock

        def redraw() -> tuple[Start, Array]:
            spares = tickets._replace(used=used).starts(env, params)
            return varying_like((spares, jnp.ones_like(done)), stock)

        starts, ready = jax.lax.cond(anywhere(done & ~ready), redraw, lambda: (spares, ready))
        return where(done, starts, now), (starts, used + done, ready & ~done)

    return Supply((like, tickets.used, tickets.used > 0), restart)


def only_for_ended(env: Env, params: PyTree, tickets: Tickets) -> Supply:
    """For costly resets: a few at a time, for those that need one."""
    count = len(tickets.used)
    at_a_time = math.ceil(count / _ROUNDS_FOR_ALL)

    def in_rounds(params: PyTree, tickets: Tickets, done: Array, now: Start) -> Start:
        def serve_some(carry: tuple[Start, Array]) -> tuple[Start, Array]:
            _, waiting = carry
            # Rows past the end fill a round, and writes to them are dropped.
            (rows,) = jnp.nonzero(waiting, size=at_a_time, fill_value=count)
            chosen = jax.tree.map(lambda x: x[jnp.minimum(rows, count - 1)], tickets)
            new = chosen.starts(env, params), jnp.zeros(at_a_time, bool)
            return jax.tree.map(lambda x, new: x.at[rows].set(new, mode="drop"), carry, new)

        first = varying_like((now, done), params, tickets)
        return jax.lax.while_loop(lambda carry: anywhere(carry[1]), serve_some, first)[0]

    def all_at_once(params: PyTree, tickets: Tickets, done: Array, now: Start) -> Start:
        return where(done, tickets.starts(env, params), now)

    def restart(used: Array, done: Array, now: Start) -> tuple[Start, Array]:
        # A `while_loop` has no reverse-mode derivative.
        restarted = differentiated_as(all_at_once, in_rounds)
        return restarted(params, tickets._replace(used=used), done, now), used + done

    return Supply(tickets.used, restart)


def in_advance(env: Env, params: PyTree, tickets: Tickets, count: int) -> Supply:
    """`count` for each environment at once. A branch would make a GPU wait for the host."""
    table = jax.vmap(lambda ahead: tickets.after(ahead).starts(env, params), out_axes=1)(
        jnp.arange(count, dtype=jnp.int32)
    )

    @jax.vmap
    def read(number: Array, starts: Array) -> Array:
        return starts.at[number].get(mode="promise_in_bounds", wrap_negative_indices=False)

    def restart(used: Array, done: Array, now: Start) -> tuple[Start, Array]:
        return where(done, jax.tree.map(functools.partial(read, used), table), now), used + done

    return Supply(tickets.used, restart)


def at_every_step(env: Env, params: PyTree, tickets: Tickets) -> Supply:
    """Inside one kernel, a reset costs less than reading one from memory."""

    def restart(tickets: Tickets, done: Array, now: Start) -> tuple[Start, Tickets]:
        return where(done, tickets.starts(env, params), now), tickets.after(done)

    return Supply(tickets, restart)
