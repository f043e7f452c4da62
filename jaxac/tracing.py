"""Functions of functions: what one computes, and giving one the derivative of another."""

from collections.abc import Callable
from typing import Any

import jax
from jax.custom_derivatives import SymbolicZero
from jax.extend import core

from jaxac.types import PyTree

_GUESSED_TURNS = 8  # of a `while_loop`


def work_of(function: Callable[..., PyTree], *args: PyTree) -> int:
    """About how many numbers `function(*args)` computes."""
    return _work_in(jax.make_jaxpr(function)(*args).jaxpr)


def _work_in(jaxpr: core.Jaxpr) -> int:
    def of_step(step: core.JaxprEqn) -> int:
        inner = list(core.jaxprs_in_params(step.params))
        if not inner:
            return sum(getattr(result.aval, "size", 0) for result in step.outvars)
        turns = _GUESSED_TURNS if step.primitive.name == "while" else step.params.get("length", 1)
        return turns * sum(map(_work_in, inner))

    return sum(map(of_step, jaxpr.eqns))


def depends_on_first(function: Callable[..., PyTree], first: PyTree, *rest: PyTree) -> bool:
    """Whether the result follows from `first`. `vmap` refuses to leave such a one unbatched."""
    batched = jax.vmap(function, (0, *[None] * len(rest)), None)
    try:
        jax.eval_shape(batched, first[None], *rest)
    except ValueError:
        return True
    return False


def differentiated_as(
    plain: Callable[..., PyTree], fast: Callable[..., PyTree]
) -> Callable[..., PyTree]:
    """`fast`, except under a derivative. Neither may close over a traced value."""

    def jvp(primals: Any, tangents: Any) -> PyTree:
        # Inputs that do not move are left out: what follows from them need have no derivative.
        leaves, structure = jax.tree.flatten(primals)
        changes = enumerate(jax.tree.leaves(tangents))
        moving = {i: change for i, change in changes if not isinstance(change, SymbolicZero)}

        def of_moving(values: dict[int, Any]) -> PyTree:
            moved = [values.get(i, leaf) for i, leaf in enumerate(leaves)]
            return plain(*jax.tree.unflatten(structure, moved))

        return jax.jvp(of_moving, ({i: leaves[i] for i in moving},), (moving,))

    either = jax.custom_jvp(lambda *args: fast(*args))
    either.defjvp(jvp, symbolic_zeros=True)
    return either
