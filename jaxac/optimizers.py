"""Builds the optimiser inside the step, so that rates can be traced and states hold no closure."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import jax
import optax

from jaxac import checks, vectors
from jaxac.types import PyTree, Scalar

Optimizer: TypeAlias = str | Callable[[Scalar], optax.GradientTransformation]

# Without `eps_root`, a gradient through Adam is NaN.
_EPSILONS = {"eps": 1e-5, "eps_root": 1e-16}

# All of these treat each parameter alone, so they can run on one flat vector.
NAMED = {
    "adam": functools.partial(optax.adam, **_EPSILONS),
    "adamw": functools.partial(optax.adamw, **_EPSILONS, weight_decay=0.1),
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

    def of(name: str, params: PyTree) -> optax.GradientTransformation:
        if not isinstance(optimizer, str):
            return optimizer(rates[name])
        named = NAMED[optimizer](rates[name])
        return optax.flatten(named) if vectors.is_small(params[name]) else named

    def init(params: PyTree) -> PyTree:
        return {name: of(name, params).init(params[name]) for name in rates}

    def update(gradient: PyTree, state: PyTree, params: PyTree) -> tuple[PyTree, PyTree]:
        updates, new_state = {}, {}
        for name in rates:
            own, current = of(name, params), state[name]
            if not isinstance(optimizer, str):
                current = _with_hyperparams(current, own.init(params[name]))
            updates[name], new_state[name] = own.update(gradient[name], current, params[name])
        return updates, new_state

    return optax.GradientTransformation(init, update)


def _with_hyperparams(state: PyTree, fresh: PyTree) -> PyTree:
    """`optax.inject_hyperparams` reads the rate from its state, which would keep the first one."""

    def is_injected(node: PyTree) -> bool:
        return hasattr(node, "hyperparams")

    def refresh(old: PyTree, new: PyTree) -> PyTree:
        return old._replace(hyperparams=new.hyperparams) if is_injected(old) else old

    return jax.tree.map(refresh, state, fresh, is_leaf=is_injected)
