"""A convolution in front of another network. Leading axes of the input are a batch."""

import itertools
import math
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxac.networks.matmul import matmul
from jaxac.types import Array

CHANNELS, SIDE = 16, 3


class CNN(nn.Module):
    """16 filters of 3 × 3 and a ReLU, as for MinAtar (Young and Tian, 2019), then `top`.

    It takes flat features, which it reads as an image of `shape`: height, width and channels.
    Any features after the image, such as a critic's action, go straight to `top`.
    """

    shape: tuple[int, ...]
    top: nn.Module
    dtype: Any = jnp.float32

    @nn.compact
    def __call__(self, features: Array) -> Array:
        height, width = (size - SIDE + 1 for size in self.shape[:2])
        pixels, others = jnp.split(features, [math.prod(self.shape)], -1)
        images = pixels.reshape(-1, *self.shape[:2], math.prod(self.shape[2:]))
        # As a product with patches, vmap gives a batched product, not a slow grouped convolution.
        corners = itertools.product(range(SIDE), repeat=2)
        patches = jnp.concatenate(
            [images[:, y : y + height, x : x + width] for y, x in corners], -1
        )
        shape = patches.shape[-1], CHANNELS
        kernel = self.param("kernel", nn.initializers.he_uniform(), shape, jnp.float32)
        bias = self.param("bias", nn.initializers.zeros, (CHANNELS,), jnp.float32)
        maps = jax.nn.relu(matmul(patches.reshape(-1, shape[0]), kernel, self.dtype) + bias)
        maps = maps.reshape(*features.shape[:-1], height * width * CHANNELS)
        return self.top(jnp.concatenate([maps, others], -1))
