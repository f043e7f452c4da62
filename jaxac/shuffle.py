"""Random permutations without sorting, which is what makes `jax.random.permutation` slow."""

import jax
import jax.numpy as jnp

from jaxac import gpu
from jaxac.parallel import varying_like
from jaxac.types import Array, Key

_ROUNDS = 24


def permutations(key: Key, count: int, size: int) -> Array:
    """`count` independent permutations of `range(size)`, one in each row.

    The swap-or-not shuffle (Hoang, Morris and Rogaway, 2012). Each round pairs x with
    (pivot − x) mod size, and a hash of the pair decides whether the two swap. That is a bijection
    for any size. Two indices keep their distance through all rounds with chance 2^−rounds.
    """
    modulus = jnp.uint32(size)

    def swap_or_not(index: Array, bits: Array) -> tuple[Array, None]:
        pivot, salt = bits
        partner = jnp.where(pivot >= index, pivot - index, pivot + modulus - index)
        return jnp.where(_coin(jnp.maximum(index, partner) ^ salt), partner, index), None

    bits = jax.random.bits(key, (_ROUNDS, 2, count, 1), jnp.uint32)
    bits = bits.at[:, 0].set(bits[:, 0] % modulus)
    identity = jnp.broadcast_to(jnp.arange(size, dtype=jnp.uint32), (count, size))
    return jax.lax.scan(swap_or_not, varying_like(identity, key), bits, unroll=gpu.is_target())[0]


def _coin(x: Array) -> Array:
    """The top bit of a multiplicative hash, with the constants of MurmurHash3."""
    x *= jnp.uint32(0x85EBCA6B)
    x ^= x >> 15
    x *= jnp.uint32(0xC2B2AE35)
    return x >= jnp.uint32(2**31)
