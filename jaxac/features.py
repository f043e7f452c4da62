"""From raw observations to what the networks take. Leading axes are a batch."""

import dataclasses
from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxac import checks
from jaxac.envs import Env, masks
from jaxac.envs.spaces import MASK, Box, MultiDiscrete, Simple, Space, as_tree, from_tree, plain
from jaxac.normalize import Moments
from jaxac.types import Array, PyTree


class Features(NamedTuple):
    actor: Array
    critic: Array
    legal: Array | None = None  # by action; for multi-discrete ones, by entry and value


def entries(space: Space) -> Mapping[str, PyTree]:
    """Of a dict observation. Any other has none."""
    tree = as_tree(space)
    return tree if isinstance(tree, dict) else {}


def needs_statistics(space: Space) -> bool:
    """Standardising a sparse grid or a one-hot code would blow up its rare entries."""
    return any(
        isinstance(part, Box) and part.ceiling is None and part.dtype != bool
        for part in jax.tree.leaves(as_tree(space))
    )


@dataclasses.dataclass(frozen=True)
class Observer:
    env: Env
    privileged: tuple[str, ...]  # the entries that only the critic sees

    @property
    def actor_space(self) -> Space:
        return from_tree(self.visible(as_tree(self.env.observations)))

    def visible(self, obs: PyTree) -> PyTree:
        if not self.privileged:
            return obs
        return {name: entry for name, entry in obs.items() if name not in self.privileged}

    def features(self, obs: PyTree, moments: PyTree = None) -> Features:
        """`moments` are laid out like an observation, with None for a part that has none."""

        def scaled(part: Simple, x: Array, own: Moments | None = None) -> Array:
            return part.features(x) if own is None else own.standardize_and_clip(part.features(x))

        def joined(parts: PyTree) -> Array:
            return jnp.concatenate(jax.tree.leaves(parts), -1)

        trees = (obs,) if moments is None else (obs, moments)
        parts = jax.tree.map(scaled, as_tree(self.env.observations), *trees)
        return Features(joined(self.visible(parts)), joined(parts), self.legal(obs))

    def unit_moments(self) -> PyTree:
        """For the parts that need them. If none does, whoever asks wants them for all."""
        for_all = not needs_statistics(self.env.observations)
        return jax.tree.map(
            lambda part: Moments.unit((part.size,)) if for_all or needs_statistics(part) else None,
            as_tree(self.env.observations),
        )

    def legal(self, obs: PyTree) -> Array | None:
        """A mask that allows nothing, as in a lost position, is taken to allow anything."""
        actions, legal = self.env.actions, masks.allowed(self.env, obs)
        if legal is None:
            return None
        exists = actions.exists if isinstance(actions, MultiDiscrete) else True
        return legal | (~legal.any(-1, keepdims=True) & exists)

    def blank(self) -> PyTree:
        """One observation, all of zeros."""
        space = as_tree(self.env.observations)
        return jax.tree.map(lambda part: jnp.zeros(part.shape, part.dtype), space)

    def one(self, obs: PyTree, for_actor: bool) -> PyTree:
        """A user's single observation, checked. The actor needs no privileged entries."""
        obs = _as_arrays(as_tree(self.env.observations), plain(obs))
        if for_actor and self.privileged and isinstance(obs, dict):
            obs = {name: self.blank()[name] for name in self.privileged} | obs
        found = jax.tree.map(jnp.shape, obs)
        wanted = jax.tree.map(lambda part: part.shape, as_tree(self.env.observations))
        if found != wanted:
            raise ValueError(
                f"obs must be one observation of shape {wanted}, not {found}; "
                "for a batch, use jax.vmap"
            )
        return obs

    def check(self) -> None:
        known = entries(self.env.observations)
        if self.privileged and not known:
            raise ValueError(f"privileged names entries of a dict, but {self.env.name} gives none")
        for name in set(self.privileged) - known.keys():
            raise ValueError(f"privileged: {checks.unknown('entry', name, map(str, known))}")
        if MASK in self.privileged:
            raise ValueError(f"{MASK} cannot be privileged, since the actor must obey it")
        if known and known.keys() <= set(self.privileged):
            raise ValueError(f"privileged={self.privileged} leaves the actor nothing to see")
        masks.check(self.env)


def _as_arrays(spaces: PyTree, obs: PyTree) -> PyTree:
    """A list of numbers is one array, unless the space has several there."""
    if isinstance(spaces, dict) and isinstance(obs, dict):
        return {name: _as_arrays(spaces.get(name), entry) for name, entry in obs.items()}
    if isinstance(spaces, tuple) and isinstance(obs, tuple) and len(spaces) == len(obs):
        return tuple(map(_as_arrays, spaces, obs))
    return jnp.asarray(obs) if isinstance(spaces, Simple) and not isinstance(obs, dict) else obs
