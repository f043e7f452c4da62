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

    def by_step(tree: PyTree, counts: Array, bound: float = jnp.inf) -> Array:
        found = jnp.zeros(len(live), bool)
        for x in jax.tree.leaves(tree):
            if jnp.issubdtype(x.dtype, jnp.floating):
                rows = x.reshape(*live.shape, -1)
                if bound == jnp.inf:
                    # One quick pass over a large observation. A sum keeps what is not finite.
                    rows = rows.sum(-1, jnp.float32, keepdims=True)
                is_bad = ~(jnp.abs(rows) < bound) & counts[..., None]
                found |= is_bad.any((1, 2))
        return found

    # In the order in which they come about. Nothing reads the observation after a termination.
    events = [
        (OBSERVATION, by_step(batch.obs, live)),
        (LEARNING, by_step(batch.action, live, _WILDEST_ACTION)),
        (REWARD, by_step(batch.reward, live)),
        (OBSERVATION, by_step(batch.next_obs, live & ~batch.terminated)),
    ]
    causes = jnp.array([cause for cause, _ in events])
    happened = jnp.stack([flags for _, flags in events], 1)
    first = causes[happened.ravel().argmax() % len(events)]
    return (jnp.arange(3) == first) & (happened & (causes != LEARNING)).any()


def describe(fault: int) -> str | None:
    """What the environment did, if it is the cause."""
    if fault == LEARNING:
        return None
    return f"the environment gave a NaN or an infinite {_FROM_ENVIRONMENT[fault]}"
