"""Memories. Each maps `(carry, inputs, starts)` to `(carry, outputs)` over a whole sequence.

`inputs` have the axes time, batch and feature. The carry is one vector for each sequence. It is
zero at an episode's first step, which `starts` marks.
"""

from collections.abc import Callable
from typing import Any, ClassVar, TypeAlias

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxac.networks.matmul import matmul
from jaxac.parallel import varying_like
from jaxac.types import Array, PyTree

Step: TypeAlias = Callable[[Array, PyTree], tuple[Array, Array]]
# Units start out keeping from half to 95% of their state, so that some gradients reach far back.
_LARGEST_KEEP_BIAS = 3.0


def unroll(step: Step, carry: Array, inputs: PyTree, starts: Array) -> tuple[Array, Array]:
    def clear_and_step(carry: Array, now: tuple[PyTree, Array]) -> tuple[Array, Array]:
        return step(jnp.where(now[1][:, None], 0, carry), now[0])

    return jax.lax.scan(clear_and_step, varying_like(carry, inputs, starts), (inputs, starts))


class Gated(nn.Module):
    """What the built-in memories share. The first gate says how much of the state to keep."""

    size: int
    dtype: Any = jnp.float32

    gates: ClassVar[int]
    vectors_in_carry: ClassVar[int] = 1

    @property
    def carry_size(self) -> int:
        return self.vectors_in_carry * self.size

    def from_inputs(self, inputs: Array) -> Array:
        """The inputs' share of every gate, for all steps in one product."""
        keep = jnp.linspace(0, _LARGEST_KEEP_BIAS, self.size, dtype=jnp.float32)
        bias = self.param("bias", lambda _: jnp.pad(keep, (0, (self.gates - 1) * self.size)))
        kernel = self.kernel("input_kernel", inputs.shape[-1])
        rows = matmul(inputs.reshape(-1, len(kernel)), kernel, self.dtype) + bias
        return rows.reshape(*inputs.shape[:-1], len(bias))

    def kernel(self, name: str, inputs: int) -> Array:
        shape = inputs, self.gates * self.size
        return self.param(name, nn.initializers.lecun_uniform(), shape, jnp.float32)

    def split(self, gates: Array) -> list[Array]:
        return jnp.split(gates, self.gates, -1)


class GRU(Gated):
    """Gated recurrent unit (Cho et al., 2014): h ← z h + (1 − z) tanh(W x + r U h)."""

    gates: ClassVar[int] = 3

    @nn.compact
    def __call__(self, carry: Array, inputs: Array, starts: Array) -> tuple[Array, Array]:
        kernel = self.kernel("recurrent_kernel", self.size)

        def step(h: Array, gates: Array) -> tuple[Array, Array]:
            x_keep, x_read, x_new = self.split(gates)
            h_keep, h_read, h_new = self.split(matmul(h, kernel, self.dtype))
            keep, read = jax.nn.sigmoid(x_keep + h_keep), jax.nn.sigmoid(x_read + h_read)
            h = keep * h + (1 - keep) * jnp.tanh(x_new + read * h_new)
            return h, h

        return unroll(step, carry, self.from_inputs(inputs), starts)


class LSTM(Gated):
    """Long short-term memory (Hochreiter and Schmidhuber, 1997): c ← f c + i g, h = o tanh c."""

    gates: ClassVar[int] = 4
    vectors_in_carry: ClassVar[int] = 2

    @nn.compact
    def __call__(self, carry: Array, inputs: Array, starts: Array) -> tuple[Array, Array]:
        kernel = self.kernel("recurrent_kernel", self.size)

        def step(carry: Array, gates: Array) -> tuple[Array, Array]:
            c, h = jnp.split(carry, 2, -1)
            keep, write, new, read = self.split(gates + matmul(h, kernel, self.dtype))
            c = jax.nn.sigmoid(keep) * c + jax.nn.sigmoid(write) * jnp.tanh(new)
            h = jax.nn.sigmoid(read) * jnp.tanh(c)
            return jnp.concatenate([c, h], -1), h

        return unroll(step, carry, self.from_inputs(inputs), starts)


class MinGRU(Gated):
    """Minimal GRU (Feng et al., 2024): h ← z h + (1 − z) W x, where z depends on x alone.

    Each step is then an affine map of h. Those compose, so all steps take a parallel scan.
    """

    gates: ClassVar[int] = 2

    @nn.compact
    def __call__(self, carry: Array, inputs: Array, starts: Array) -> tuple[Array, Array]:
        keep, new = self.split(self.from_inputs(inputs))
        keep = jax.nn.sigmoid(keep)
        maps = jnp.where(starts[..., None], 0, keep), (1 - keep) * new
        slope, offset = jax.lax.associative_scan(_compose, maps)
        outputs = slope * carry + offset
        return outputs[-1], outputs


def _compose(first: tuple[Array, Array], then: tuple[Array, Array]) -> tuple[Array, Array]:
    return then[0] * first[0], then[0] * first[1] + then[1]


MEMORIES: dict[str, type[GRU | LSTM | MinGRU]] = {"gru": GRU, "lstm": LSTM, "mingru": MinGRU}
