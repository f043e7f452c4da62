"""Convolutions over the images in an observation."""

import itertools
import math
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxac.envs.spaces import Space, as_tree, unflatten
from jaxac.networks.matmul import matmul
from jaxac.types import Array

CHANNELS, SIDE = 16, 3
# A larger image is halved, again and again, until its maps have no more positions than this.
_MOST_POSITIONS = 15 * 15
_MOST_CHANNELS = 64
_MOST_FRAMES, _LEAST_FRAME_SIDE = 4, 16


def is_image(shape: tuple[int, ...]) -> bool:
    """Height, width, and any channels."""
    return len(shape) >= 2 and min(shape[:2]) >= SIDE


def is_stack(shape: tuple[int, ...]) -> bool:
    """A few colours or frames come first, and are no height."""
    return len(shape) >= 3 and shape[0] <= _MOST_FRAMES and min(shape[1:3]) >= _LEAST_FRAME_SIDE


def image_shapes(space: Space) -> list[tuple[int, ...]]:
    """With any channels last."""
    shapes = [part.feature_shape for part in jax.tree.leaves(as_tree(space))]
    shapes = [(*s[1:3], s[0] * math.prod(s[3:])) if is_stack(s) else s for s in shapes]
    return list(filter(is_image, shapes))


def layers_for(shape: tuple[int, ...]) -> list[tuple[int, tuple[int, int, int]]]:
    """Each layer's stride, and the height, width and channels of its maps."""
    height, width = shape[:2]
    stride = 1 if (height - SIDE + 1) * (width - SIDE + 1) <= _MOST_POSITIONS else 2
    layers: list[tuple[int, tuple[int, int, int]]] = []
    while not layers or (height * width > _MOST_POSITIONS and is_image((height, width))):
        height, width = ((size - SIDE) // stride + 1 for size in (height, width))
        layers.append((stride, (height, width, min(CHANNELS << len(layers), _MOST_CHANNELS))))
    return layers


class CNN(nn.Module):
    """Filters of 3 × 3 and a ReLU: for a small grid one layer, as for MinAtar (Young and Tian,
    2019), and for a larger image several, with a stride of 2.

    It takes the flat features of `space`, with any leading axes. Parts that are no image, and
    features after the last part, such as a critic's action, pass by unchanged.
    """

    space: Space
    dtype: Any = jnp.float32

    @nn.compact
    def __call__(self, features: Array) -> Array:
        rows = features.reshape(-1, features.shape[-1])
        outputs = []
        for part in jax.tree.leaves(unflatten(self.space, rows)):
            if is_stack(part.shape[1:]):
                part = jnp.moveaxis(part, 1, 3)
            if is_image(part.shape[1:]):
                part = part.reshape(*part.shape[:3], math.prod(part.shape[3:]))
                for stride, maps in layers_for(part.shape[1:]):
                    part = Convolution(stride, maps, self.dtype)(part)
            outputs.append(part.reshape(-1, math.prod(part.shape[1:])))
        joined = jnp.concatenate([*outputs, rows[:, self.space.size :]], -1)
        return joined.reshape(*features.shape[:-1], joined.shape[-1])


class Convolution(nn.Module):
    """As a product with patches, which vmap makes a batched product, not a slow grouped one."""

    stride: int
    maps: tuple[int, int, int]
    dtype: Any

    @nn.compact
    def __call__(self, images: Array) -> Array:
        height, width, channels = self.maps

        def shifted(y: int, x: int) -> Array:
            return images[:, y :: self.stride, x :: self.stride][:, :height, :width]

        corners = itertools.product(range(SIDE), repeat=2)
        patches = jnp.concatenate(list(itertools.starmap(shifted, corners)), -1)
        shape = patches.shape[-1], channels
        kernel = self.param("kernel", nn.initializers.he_uniform(), shape, jnp.float32)
        bias = self.param("bias", nn.initializers.zeros, (channels,), jnp.float32)
        maps = jax.nn.relu(matmul(patches.reshape(-1, shape[0]), kernel, self.dtype) + bias)
        return maps.reshape(-1, *self.maps)
