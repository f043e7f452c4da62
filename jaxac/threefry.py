"""JAX's default random numbers, bit for bit, in plain operations on integers.

The generator is Threefry-2x32 with 20 rounds (Salmon et al., 2011).
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxac.types import Array

_ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)
_PARITY = 0x1BD11BDA


class Key(NamedTuple):
    high: Array
    low: Array


def is_key(dtype: Any) -> bool:
    """Whether JAX draws from keys of this type as this module does."""
    return str(dtype) == "key<fry>" and jax.threefry_partitionable.value


def fold_in(key: Key, number: Array | int) -> Key:
    """Also the key at that position of a split."""
    words = *key, key.high ^ key.low ^ jnp.uint32(_PARITY)
    a, b = key.high, key.low + number
    for group in range(1, 6):
        for distance in _ROTATIONS[(group - 1) % 2]:
            a += b
            b = a ^ (b << distance | b >> (32 - distance))
        a, b = a + words[group % 3], b + words[(group + 1) % 3] + group
    return Key(a, b)


def bits(key: Key, position: int) -> Array:
    high, low = fold_in(key, position)
    return high ^ low
