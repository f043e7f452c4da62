"""A multi-layer perceptron. Leading axes of the input are a batch."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxac import gpu
from jaxac.networks.matmul import matmul
from jaxac.networks.orthogonal import each_orthonormal
from jaxac.types import Array, Key, PyTree

ACTIVATIONS = {
    "tanh": jnp.tanh,
    "relu": jax.nn.relu,
    "elu": jax.nn.elu,
    "gelu": jax.nn.gelu,
    "leaky_relu": jax.nn.leaky_relu,
    "silu": jax.nn.silu,
    "swish": jax.nn.silu,
}
# A kernel's gain and a bias's deviation. Larger outputs would make the first advantages noise.
_HIDDEN_SCALES = math.sqrt(2), 0.3
_OUTPUT_SCALES = 0.01, 0.0


class MLP(nn.Module):
    hidden: tuple[int, ...]
    activation: str
    outputs: int | None  # None ends with the last hidden layer
    layer_norm: bool = False
    dtype: Any = jnp.float32  # of the operands of matrix products

    @nn.compact
    def __call__(self, features: Array) -> Array:
        depth = len(self.hidden)
        widths = (features.shape[-1], *self.hidden, *([self.outputs] if self.outputs else []))
        layers = self.param("layers", _initial_layers, widths, depth)
        rows = features.reshape(-1, widths[0])
        if gpu.has_kernels() and (fused := self._fused(widths, layers, rows)) is not None:
            return fused.reshape(*features.shape[:-1], widths[-1])
        activate = _Activation(ACTIVATIONS[self.activation], self.layer_norm)
        for number, layer in enumerate(layers):
            rows = matmul(rows, layer["kernel"], self.dtype) + layer["bias"]
            rows = activate(rows) if number < depth else rows
        return rows.reshape(*features.shape[:-1], widths[-1])

    def _fused(self, widths: tuple[int, ...], layers: list[PyTree], rows: Array) -> Array | None:
        from jaxac.gpu import fused_mlp
        from jaxac.gpu.layers import Arithmetic, Layer, tanh

        if not (
            self.outputs and fused_mlp.fits(widths, len(rows), needs_whole_tiles=self.layer_norm)
        ):
            return None
        function = tanh if self.activation == "tanh" else ACTIVATIONS[self.activation]
        arithmetic = Arithmetic(_Activation(function, self.layer_norm), self.dtype)
        return fused_mlp.apply(arithmetic, [Layer(**layer) for layer in layers], rows)


@dataclasses.dataclass(frozen=True)
class _Activation:
    function: Callable[[Array], Array]
    layer_norm: bool

    def __call__(self, rows: Array) -> Array:
        return self.function(_normalized(rows) if self.layer_norm else rows)


def _normalized(rows: Array) -> Array:
    """Layer normalisation (Ba et al., 2016), with no learned scale or shift."""
    centred = rows - rows.mean(-1, keepdims=True)
    return centred * jax.lax.rsqrt(jnp.square(centred).mean(-1, keepdims=True) + 1e-6)


@functools.partial(jax.jit, static_argnums=(1, 2))
def _initial_layers(key: Key, widths: tuple[int, ...], hidden: int) -> list[PyTree]:
    """Orthogonal kernels (Saxe et al., 2014), and outputs that start near zero.

    Hidden biases are random: with zeros, a tanh network is an odd function, and is slow to learn
    the even values of a symmetric task. All layers share one draw, since each draw adds a tenth
    of a second to a CPU's compilation.
    """
    shapes = list(itertools.pairwise(widths))
    sizes = [size for inputs, outputs in shapes for size in (outputs, inputs * outputs)]
    draws = jax.lax.split(jax.random.normal(key, (sum(sizes),), jnp.float32), sizes)
    tall = [draw.reshape(max(shape), -1) for draw, shape in zip(draws[1::2], shapes, strict=True)]
    layers = []
    for number, (bias, q) in enumerate(zip(draws[::2], each_orthonormal(tall), strict=True)):
        gain, bias_deviation = _HIDDEN_SCALES if number < hidden else _OUTPUT_SCALES
        kernel = q if q.shape == shapes[number] else q.T
        layers.append({"kernel": gain * kernel, "bias": bias_deviation * bias})
    return layers
