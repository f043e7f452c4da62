"""When a tree of parameters is worked on as one vector.

An operation on one vector costs one kernel, but joining and parting the arrays costs copies.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
from jax.flatten_util import ravel_pytree

from jaxac import gpu
from jaxac.parallel import varying_like
from jaxac.types import PyTree

_MOST_JOINED = 2**16  # parameters


class Joined(NamedTuple):
    value: PyTree  # the vector, or several arrays
    shaped: Callable[[PyTree], PyTree]  # from such a value to the tree


def is_small(tree: PyTree) -> bool:
    """This decides the shape of an optimiser's state, so it is the same on every device."""
    return sum(leaf.size for leaf in jax.tree.leaves(tree)) <= _MOST_JOINED


def of_parameters(tree: PyTree) -> Joined:
    """A CPU would copy each matrix out of the vector, so there only the biases are joined.

    That leaves few enough updates that XLA hands none to another thread.
    """
    if gpu.is_target():
        return Joined(*ravel_pytree(tree))
    leaves, structure = jax.tree.flatten(tree)
    matrices = {i: leaf for i, leaf in enumerate(leaves) if leaf.ndim > 1}
    vector, parted = ravel_pytree({i: leaf for i, leaf in enumerate(leaves) if i not in matrices})

    def shaped(value: PyTree) -> PyTree:
        return jax.tree.unflatten(structure, jax.tree.leaves(value[0] | parted(value[1])))

    return Joined(varying_like((matrices, vector)), shaped)


def of_gradient(tree: PyTree) -> Joined:
    is_joined = gpu.is_target() or is_small(tree)
    return Joined(*ravel_pytree(tree)) if is_joined else Joined(tree, _itself)


def _itself(tree: PyTree) -> PyTree:
    return tree
