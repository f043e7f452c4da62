"""Networks that learn in turns, with their targets and their optimisers."""

from collections.abc import Callable
from typing import Self, TypeAlias

import optax
from flax import struct

from jaxac import optimizers, sgd, vectors
from jaxac.types import Array, Metrics, PyTree, Scalar

# From all networks' parameters.
Loss: TypeAlias = Callable[[dict[str, PyTree]], tuple[Array, Metrics]]


class LearningNetworks(struct.PyTreeNode):
    """Every dict is by the network's name. Parameters are held as `vectors.of_parameters`."""

    held: dict[str, PyTree]
    held_targets: dict[str, PyTree]
    opt_state: dict[str, PyTree]
    rates: dict[str, Scalar]
    max_grad_norm: Scalar
    optimizer: optimizers.Optimizer = struct.field(pytree_node=False)
    shapers: tuple[tuple[str, Callable[[PyTree], PyTree]], ...] = struct.field(pytree_node=False)

    @classmethod
    def of(
        cls,
        params: dict[str, PyTree],
        targets: dict[str, PyTree],
        opt_state: dict[str, PyTree],
        optimizer: optimizers.Optimizer,
        rates: dict[str, Scalar],
        max_grad_norm: Scalar,
    ) -> Self:
        held, held_targets = (
            {name: vectors.of_parameters({name: tree[name]}).value for name in tree}
            for tree in (params, targets)
        )
        shapers = tuple((name, vectors.of_parameters({name: params[name]}).shaped) for name in held)
        return cls(held, held_targets, opt_state, rates, max_grad_norm, optimizer, shapers)

    @property
    def params(self) -> dict[str, PyTree]:
        return self._shaped(self.held)

    @property
    def targets(self) -> dict[str, PyTree]:
        return self._shaped(self.held_targets)

    def descend(self, name: str, loss: Loss) -> tuple[Self, Metrics, Array]:
        """One step of one network. Also returns the loss's metrics and the gradient's norm."""
        params = self.params
        gradient, metrics = sgd.differentiate(lambda own: loss(params | own), {name: params[name]})
        held, opt_state, norm = sgd.apply_gradient(
            optimizers.build(self.optimizer, {name: self.rates[name]}),
            self.held[name],
            dict(self.shapers)[name],
            self.opt_state,
            gradient,
            self.max_grad_norm,
        )
        moved = self.replace(held=self.held | {name: held}, opt_state=self.opt_state | opt_state)
        return moved, metrics, norm

    def move_targets(self, tau: Scalar) -> Self:
        """target ← (1 − τ) target + τ online"""
        online = {name: self.held[name] for name in self.held_targets}
        return self.replace(held_targets=optax.incremental_update(online, self.held_targets, tau))

    def _shaped(self, held: dict[str, PyTree]) -> dict[str, PyTree]:
        return {name: shaped(held[name])[name] for name, shaped in self.shapers if name in held}
