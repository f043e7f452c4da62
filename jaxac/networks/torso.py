"""The layers below the heads, for a network that shares them or that has a memory."""

from collections.abc import Sequence

import flax.linen as nn

from jaxac.types import Array


class Torso(nn.Module):
    layers: Sequence[nn.Module]
    memory: nn.Module | None

    def __call__(
        self, carry: Array | None, features: Array, starts: Array
    ) -> tuple[Array | None, Array]:
        """`features` have the axes time and batch, like `starts`, which marks first steps."""
        for layer in self.layers:
            features = layer(features)
        return (carry, features) if self.memory is None else self.memory(carry, features, starts)
