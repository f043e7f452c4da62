"""Pytrees as NumPy arrays named by their paths, which outlast a change of the tree."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import jax
import numpy as np
from jax.experimental import multihost_utils

from jaxac.checks import is_key
from jaxac.types import Array, PyTree

Arrays: TypeAlias = dict[str, np.ndarray]


def named(tree: PyTree) -> dict[str, Any]:
    """The leaves by path, such as `params.actor.body.kernel`."""
    return {
        jax.tree_util.keystr(path, simple=True, separator="."): leaf
        for path, leaf in jax.tree.leaves_with_path(tree)
    }


def to_arrays(tree: PyTree) -> Arrays:
    """Keys become their bits. For arrays that span processes, every process must call it."""
    return jax.device_get({name: _reachable(leaf) for name, leaf in named(tree).items()})


def from_arrays(like: PyTree, arrays: Mapping[str, Any]) -> PyTree:
    leaves = [
        jax.random.wrap_key_data(arrays[name], dtype=leaf.dtype) if is_key(leaf) else arrays[name]
        for name, leaf in named(like).items()
    ]
    return jax.tree.unflatten(jax.tree.structure(like), leaves)


def within(arrays: Mapping[str, Any], prefix: str) -> Arrays:
    """The arrays of one subtree, named from its root."""
    start = f"{prefix}."
    return {name.removeprefix(start): x for name, x in arrays.items() if name.startswith(start)}


def rows(tree: PyTree, index: Any) -> PyTree:
    return jax.tree.map(lambda leaf: leaf[index], tree)


def _reachable(leaf: Array) -> Array | np.ndarray:
    if is_key(leaf):
        leaf = jax.random.key_data(leaf)
    if isinstance(leaf, jax.Array) and not (leaf.is_fully_addressable or leaf.is_fully_replicated):
        return multihost_utils.process_allgather(leaf, tiled=True)
    return leaf
