"""The entry of an observation that says which discrete actions are allowed."""

import jax
import jax.numpy as jnp

from jaxac.envs.contract import Env
from jaxac.envs.spaces import MASK, Box, MultiDiscrete, as_tree
from jaxac.types import Array, PyTree


def allowed(env: Env, obs: PyTree) -> Array | None:
    """By action; for multi-discrete ones, by entry and value. Leading axes are a batch."""
    if (shape := _shape(env)) is None:
        return None
    actions, mask = env.actions, jnp.concatenate(jax.tree.leaves(obs[MASK]), -1) != 0
    if not isinstance(actions, MultiDiscrete):
        return mask
    if shape != actions.exists.shape:
        mask = mask[..., actions.exists.cumsum().reshape(actions.exists.shape) - 1]
    return mask & actions.exists


def check(env: Env) -> None:
    actions, shape = env.actions, _shape(env)
    if shape is None:
        return
    if isinstance(actions, Box):
        raise ValueError(f"{env.name} gives an {MASK}, but its actions are continuous")
    fitting: list[tuple[int, ...]] = [(actions.size,)]
    if isinstance(actions, MultiDiscrete):
        fitting = [(sum(actions.sizes),), actions.exists.shape]
    if shape not in fitting:
        raise ValueError(
            f"{env.name}'s {MASK} has shape {shape}, but its actions need "
            f"{' or '.join(map(str, fitting))}"
        )


def _shape(env: Env) -> tuple[int, ...] | None:
    """Several masks, one for each entry of the action, count as joined."""
    tree = as_tree(env.observations)
    if not isinstance(tree, dict) or MASK not in tree:
        return None
    first, *others = jax.tree.leaves(tree[MASK])
    return (first.size + sum(part.size for part in others),) if others else first.shape
