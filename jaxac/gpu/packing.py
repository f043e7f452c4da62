"""Keeps the many small arrays of a batch of environments in one.

XLA starts a kernel to copy or store each array of a loop, however small it is.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxac.checks import is_key
from jaxac.types import Array, PyTree

WORDS = {jnp.dtype(name) for name in ("bool", "int32", "uint32", "float32")}
MOST_ENTRIES = 32  # for each environment, in an array that is packed


class Packed(NamedTuple):
    words: Array  # [entry, environment]
    others: list[Array]


class Layout:
    """Packs trees that are like the given one, but for the number of environments."""

    def __init__(self, like: PyTree, num_envs: int) -> None:
        self._like, self._structure = jax.tree.flatten(like)
        self._raw = [jax.eval_shape(_raw, leaf) for leaf in self._like]
        self._entries = [_entries(leaf, num_envs) for leaf in self._raw]

    @property
    def is_complete(self) -> bool:
        return all(self._entries)

    def pack(self, tree: PyTree) -> Packed:
        pairs = list(zip(jax.tree.leaves(tree), self._entries, strict=True))
        words = [_as_words(_raw(leaf)).reshape(-1, entries).T for leaf, entries in pairs if entries]
        num_envs = max(part.shape[1] for part in words)
        words = [jnp.broadcast_to(part, (len(part), num_envs)) for part in words]
        return Packed(jnp.concatenate(words), [leaf for leaf, entries in pairs if not entries])

    def unpack(self, packed: Packed) -> PyTree:
        parts = iter(jax.lax.split(packed.words, [n for n in self._entries if n]))
        others = iter(packed.others)
        leaves = [
            _from_words(next(parts).T, raw, like) if entries else next(others)
            for like, raw, entries in zip(self._like, self._raw, self._entries, strict=True)
        ]
        return jax.tree.unflatten(self._structure, leaves)


def scan(
    body: Callable[[PyTree, PyTree], PyTree], carry: PyTree, inputs: PyTree, num_envs: int
) -> PyTree:
    """`jax.lax.scan`, with the same results."""
    body = jax.jit(body)
    like = jax.eval_shape(body, carry, jax.tree.map(lambda x: x[0], inputs))
    carries, outputs = (Layout(tree, num_envs) for tree in like)

    # With the loop's own counter, XLA would make copies that break up its CUDA graph.
    def advance(_: Array, loop: tuple[Array, Packed, Packed]) -> tuple[Array, Packed, Packed]:
        time, carry, history = loop
        now = jax.tree.map(lambda x: jax.lax.dynamic_index_in_dim(x, time, 0, False), inputs)
        carry, output = body(carries.unpack(carry), now)
        record = functools.partial(jax.lax.dynamic_update_index_in_dim, index=time, axis=0)
        return time + 1, carries.pack(carry), jax.tree.map(record, history, outputs.pack(output))

    length, row = len(jax.tree.leaves(inputs)[0]), jax.eval_shape(outputs.pack, like[1])
    history = jax.tree.map(lambda x: jax.lax.empty((length, *x.shape), x.dtype), row)
    first = jnp.uint32(0), carries.pack(carry), history
    _, last, history = jax.lax.fori_loop(0, length, advance, first)
    return carries.unpack(last), jax.vmap(outputs.unpack)(history)


def _entries(leaf: Array, num_envs: int) -> int:
    """For each environment, or 0 if the array is not packed. All get a copy of a scalar."""
    if leaf.dtype not in WORDS or leaf.shape[:1] not in ((), (num_envs,)):
        return 0
    entries = leaf.size // num_envs if leaf.shape else 1
    return entries if entries <= MOST_ENTRIES else 0


def _raw(leaf: Array) -> Array:
    return jax.random.key_data(leaf) if is_key(leaf) else leaf


def _as_words(raw: Array) -> Array:
    return raw.astype(jnp.uint32) if raw.dtype == bool else raw.view(jnp.uint32)


def _from_words(words: Array, raw: Array, like: Any) -> Array:
    values = words != 0 if raw.dtype == bool else words.view(raw.dtype)
    values = values.reshape(-1, *raw.shape[1:]) if raw.shape else values[0, 0]
    return values if raw.dtype == like.dtype else jax.random.wrap_key_data(values, dtype=like.dtype)
