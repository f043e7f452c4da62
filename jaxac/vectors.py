"""When a tree of parameters is worked on as one vector.

An operation on one vector costs one kernel, but joining and parting the arrays costs copies.
"""

from collections.abc import Callable
from typing import TypeAlias

import jax
from jax.flatten_util import ravel_pytree

from jaxac import gpu
from jaxac.types import PyTree

_MOST_JOINED = 2**16  # parameters

# The vector or the tree, and the way back to the tree.
Joined: TypeAlias = tuple[PyTree, Callable[[PyTree], PyTree]]


def is_small(tree: PyTree) -> bool:
    """This decides the shape of an optimiser's state, so it is the same on every device."""
    return sum(leaf.size for leaf in jax.tree.leaves(tree)) <= _MOST_JOINED


def of_parameters(tree: PyTree) -> Joined:
    """A CPU would copy each layer out of the vector, and then the vector to update it."""
    return ravel_pytree(tree) if gpu.is_target() else (tree, _itself)


def of_gradient(tree: PyTree) -> Joined:
    return ravel_pytree(tree) if gpu.is_target() or is_small(tree) else (tree, _itself)


def _itself(tree: PyTree) -> PyTree:
    return tree
