"""Networks that learn in turns, each as one vector so that an operation on it is one kernel."""

from collections.abc import Callable
from typing import Self, TypeAlias

import jax
from flax import struct
from jax.flatten_util import ravel_pytree

from jaxac import optimizers, sgd
from jaxac.types import Array, Metrics, PyTree, Scalar

# From all networks' parameters.
Loss: TypeAlias = Callable[[dict[str, PyTree]], tuple[Array, Metrics]]


class FlatNetworks(struct.PyTreeNode):
    """Every dict is by the network's name."""

    flat: dict[str, Array]
    flat_targets: dict[str, Array]
    opt_state: dict[str, PyTree]
    rates: dict[str, Scalar]
    max_grad_norm: Scalar
    optimizer: optimizers.Optimizer = struct.field(pytree_node=False)
    unflatten: tuple[tuple[str, Callable[[Array], PyTree]], ...] = struct.field(pytree_node=False)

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
        flat, flat_targets = (
            {name: ravel_pytree(network)[0] for name, network in tree.items()}
            for tree in (params, targets)
        )
        unflatten = tuple((name, ravel_pytree(network)[1]) for name, network in params.items())
        return cls(flat, flat_targets, opt_state, rates, max_grad_norm, optimizer, unflatten)

    @property
    def params(self) -> dict[str, PyTree]:
        return self._shaped(self.flat)

    @property
    def targets(self) -> dict[str, PyTree]:
        return self._shaped(self.flat_targets)

    def descend(self, name: str, loss: Loss) -> tuple[Self, Metrics, Array]:
        """One step of one network. Also returns the loss's metrics and the gradient's norm."""
        gradient, metrics = jax.grad(
            lambda flat: loss(self._shaped(self.flat | {name: flat})), has_aux=True
        )(self.flat[name])
        flat, opt_state, norm = sgd.apply_gradient(
            optimizers.build(self.optimizer, {name: self.rates[name]}),
            self.flat[name],
            lambda flat: self._shaped({name: flat}),
            self.opt_state,
            gradient,
            self.max_grad_norm,
        )
        moved = self.replace(flat=self.flat | {name: flat}, opt_state=self.opt_state | opt_state)
        return moved, metrics, norm

    def move_targets(self, tau: Scalar) -> Self:
        """target ← (1 − τ) target + τ online"""
        moved = {
            name: (1 - tau) * target + tau * self.flat[name]
            for name, target in self.flat_targets.items()
        }
        return self.replace(flat_targets=moved)

    def _shaped(self, flat: dict[str, Array]) -> dict[str, PyTree]:
        return {name: unflatten(flat[name]) for name, unflatten in self.unflatten if name in flat}
