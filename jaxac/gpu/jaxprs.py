"""Runs traced code with another meaning for its operations."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from jax.extend import core

# From one operation and its inputs to its results.
Apply: TypeAlias = Callable[[core.JaxprEqn, list[Any]], list[Any]]

# No derivative is taken of this code, so a custom one can be dropped.
_CALLS = {"jit": "jaxpr", "custom_jvp_call": "call_jaxpr"}


def run(jaxpr: core.Jaxpr, inputs: Sequence[Any], apply: Apply) -> list[Any]:
    """`inputs` are the constants, then the arguments. Goes into jitted functions by itself."""
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], inputs, strict=True))

    def read(atoms: Sequence[Any]) -> list[Any]:
        return [atom.val if isinstance(atom, core.Literal) else values[atom] for atom in atoms]

    for step in jaxpr.eqns:
        if name := _CALLS.get(step.primitive.name):
            inner = step.params[name]
            results = run(inner.jaxpr, [*inner.consts, *read(step.invars)], apply)
        else:
            results = apply(step, read(step.invars))
        values.update(zip(step.outvars, results, strict=True))
    return read(jaxpr.outvars)
