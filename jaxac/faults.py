"""Finds whether a NaN or an infinity came from the environment, or only passed through it."""

from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp

from jaxac.types import Array, PyTree

if TYPE_CHECKING:
    from jaxac.rollout import Rollout

# The values of `State.fault`. Whatever is not the environment's doing is `LEARNING`.
LEARNING, REWARD, OBSERVATION = range(3)
_FROM_ENVIRONMENT = {REWARD: "reward", OBSERVATION: "observation"}
ADVICE = "Look for it with jaxac.check_env; a rare one needs many `steps`."
# Samples lie around [−1, 1]. One beyond this is from a policy that has blown up.
_WILDEST_ACTION = 1e4


def in_rollout(batch: "Rollout") -> Array:
    """The first cause, one-hot, if the environment gave something that is not finite."""
    live = jnp.ones_like(batch.terminated) if batch.live is None else batch.live

    def rows_of(series: Array) -> Array:
        return series.reshape(*live.shape, -1)

    def not_finite(tree: PyTree, counts: Array) -> Array:
        floats = filter(_is_float, jax.tree.leaves(tree))
        # One quick pass over a large observation. Zero times an infinity is a NaN.
        total = sum((0 * rows_of(x)).sum(-1, jnp.float32) for x in floats)
        return jnp.isnan(total) & counts

    is_wild = jnp.zeros_like(live)
    if _is_float(batch.action):
        is_wild = ~(jnp.abs(rows_of(batch.action)) < _WILDEST_ACTION).all(-1)
    # In the order in which they come about. Nothing reads the observation after a termination.
    events = [
        (OBSERVATION, not_finite(batch.obs, live)),
        (LEARNING, is_wild & live),
        (REWARD, not_finite(batch.reward, live)),
        (OBSERVATION, not_finite(batch.next_obs, live & ~batch.terminated)),
    ]
    causes = jnp.array([cause for cause, _ in events])
    happened = jnp.stack([flags.any(1) for _, flags in events], 1)
    first = causes[happened.ravel().argmax() % len(events)]
    return (jnp.arange(3) == first) & (happened & (causes != LEARNING)).any()


def _is_float(array: Array) -> bool:
    return jnp.issubdtype(array.dtype, jnp.floating)


def describe(fault: int) -> str | None:
    """What the environment did, if it is the cause."""
    if fault == LEARNING:
        return None
    return f"the environment gave a NaN or an infinite {_FROM_ENVIRONMENT[fault]}"
