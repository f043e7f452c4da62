"""Builds the optimiser inside the step, so that rates can be traced and states hold no closure."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import jax.numpy as jnp
import optax

from jaxac import checks
from jaxac.types import Array, PyTree, Scalar

Optimizer: TypeAlias = str | Callable[[Scalar], optax.GradientTransformation]

# All of these treat each parameter alone, so they can run on one flat vector.
NAMED = {
    # Without `eps_root`, a gradient through Adam is NaN.
    "adam": functools.partial(optax.adam, eps=1e-5, eps_root=1e-16),
    "rmsprop": optax.rmsprop,
    "sgd": optax.sgd,
}


def check(name: str, value: Any) -> Optimizer:
    if isinstance(value, str):
        return checks.one_of(NAMED)(name, value)
    if not callable(value):
        raise TypeError(
            f"{name} must be one of {', '.join(NAMED)}, or a function from a learning rate to an "
            "optax optimiser: optax.adamw, say, and not optax.adamw(1e-3)"
        )
    return value


def build(optimizer: Optimizer, rates: Mapping[str, Scalar]) -> optax.GradientTransformation:
    """One optimiser for a dict of networks' parameters, each with its own rate."""

    def at(rate: Scalar) -> optax.GradientTransformation:
        return (
            optax.flatten(NAMED[optimizer](rate)) if isinstance(optimizer, str) else optimizer(rate)
        )

    def init(params: PyTree) -> PyTree:
        return {name: at(rate).init(params[name]) for name, rate in rates.items()}

    def update(gradient: PyTree, state: PyTree, params: PyTree) -> tuple[PyTree, PyTree]:
        updates, new_state = {}, {}
        for name, rate in rates.items():
            updates[name], new_state[name] = at(rate).update(
                gradient[name], state[name], params[name]
            )
        return updates, new_state

    return optax.GradientTransformation(init, update)


def annealing(update: Array, num_updates: int) -> Array:
    """The factor on the rates: from 1 in a straight line to 1 / num_updates, where it stays."""
    return jnp.maximum(num_updates - update, 1).astype(jnp.float32) / num_updates
