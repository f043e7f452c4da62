"""Carries a tree of arrays round a loop as a few vectors.

XLA spends a kernel or a copy on each array that a loop changes, however small it is.
"""

from collections.abc import Callable, Hashable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxac.checks import is_key
from jaxac.types import Array, PyTree


class Bundled(NamedTuple):
    vectors: list[Array]
    others: list[Array]


def bundler(
    like: PyTree, labels: PyTree
) -> tuple[Callable[[PyTree], Bundled], Callable[[Bundled], PyTree]]:
    """To vectors and back. Leaves of one label and dtype share one, unless that label is ""."""
    leaves, structure = jax.tree.flatten(like)
    groups: dict[Hashable, list[int]] = {}
    for i, (leaf, label) in enumerate(zip(leaves, jax.tree.leaves(labels), strict=True)):
        if label and leaf.size and not is_key(leaf):
            groups.setdefault((label, leaf.dtype), []).append(i)
    others = sorted(set(range(len(leaves))).difference(*groups.values()))

    def bundle(tree: PyTree) -> Bundled:
        new = jax.tree.leaves(tree)
        vectors = [jnp.concatenate([new[i].ravel() for i in group]) for group in groups.values()]
        return Bundled(vectors, [new[i] for i in others])

    def unbundle(bundled: Bundled) -> PyTree:
        found = dict(zip(others, bundled.others, strict=True))
        for group, vector in zip(groups.values(), bundled.vectors, strict=True):
            parts = jax.lax.split(vector, [leaves[i].size for i in group])
            found |= {i: x.reshape(leaves[i].shape) for i, x in zip(group, parts, strict=True)}
        return jax.tree.unflatten(structure, [found[i] for i in range(len(leaves))])

    return bundle, unbundle
