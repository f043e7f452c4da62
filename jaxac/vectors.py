"""When a tree of parameters is worked on as one vector.

An operation on one vector costs one kernel, but joining and parting the arrays costs copies.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
from jax.flatten_util import ravel_pytree

from jaxac import gpu
from jaxac.types import PyTree

_MOST_JOINED = 2**16  # parameters


class Joined(NamedTuple):
    value: PyTree  # the vector, or the tree itself
    shaped: Callable[[PyTree], PyTree]  # from such a value to the tree


def is_small(tree: PyTree) -> bool:
    """This decides the shape of an optimiser's state, so it is the same on every device."""
    return sum(leaf.size for leaf in jax.tree.leaves(tree)) <= _MOST_JOINED


def of_parameters(tree: PyTree) -> Joined:
    """A CPU would copy each layer out of the vector, and then the vector to update it."""
    return _joined_if(gpu.is_target(), tree)


def of_gradient(tree: PyTree) -> Joined:
    return _joined_if(gpu.is_target() or is_small(tree), tree)


def _joined_if(condition: bool, tree: PyTree) -> Joined:
    return Joined(*ravel_pytree(tree)) if condition else Joined(tree, _itself)


def _itself(tree: PyTree) -> PyTree:
    return tree
