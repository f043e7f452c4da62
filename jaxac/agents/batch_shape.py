"""Fits the default shape of a batch around the settings that the user gave."""

import math
from collections.abc import Collection

from jaxac.slices import largest_divisor


def fit_batch_shape(
    total_steps: int, num_envs: int, rollout_length: int, minibatches: int, free: Collection[str]
) -> dict[str, int]:
    """Moves the `free` settings until a batch fits the budget and divides into minibatches.

    Where no such shape exists, the result still clashes, and the agent's check says how.
    """
    divisor = 1 if "minibatches" in free else minibatches

    def nearest(default: int, other: int) -> int:
        unit = divisor // math.gcd(divisor, other)
        return max(min(default, total_steps // other) // unit, 1) * unit

    if "rollout_length" in free and "num_envs" in free:
        if num_envs * nearest(rollout_length, num_envs) > total_steps:
            num_envs = 1
        rollout_length = nearest(rollout_length, num_envs)
    elif "rollout_length" in free:
        rollout_length = nearest(rollout_length, num_envs)
    elif "num_envs" in free:
        num_envs = nearest(num_envs, rollout_length)
    if "minibatches" in free:
        minibatches = largest_divisor(num_envs * rollout_length, minibatches)
    return {"num_envs": num_envs, "rollout_length": rollout_length, "minibatches": minibatches}


def fit_whole_sequences(
    total_steps: int, num_envs: int, rollout_length: int, minibatches: int, free: Collection[str]
) -> dict[str, int]:
    """The same for an agent with memory, whose minibatches divide the environments."""
    if "num_envs" in free:
        divisor = 1 if "minibatches" in free else minibatches
        num_envs = max(min(num_envs, total_steps // rollout_length) // divisor, 1) * divisor
    if "rollout_length" in free:
        rollout_length = max(min(rollout_length, total_steps // num_envs), 1)
    if "minibatches" in free:
        minibatches = largest_divisor(num_envs, minibatches)
    return {"num_envs": num_envs, "rollout_length": rollout_length, "minibatches": minibatches}
