"""Under a `vmap` over very many runs, a CPU takes them a group at a time, to stay in its cache."""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp

from jaxac.parallel import usable_cores
from jaxac.tracing import differentiated_as
from jaxac.types import Array, PyTree

_ROWS_PER_CORE, _FEWEST_RUNS_PER_CORE, _FEWEST_GROUPS = 1024, 4, 4


def in_groups(function: Callable[[], PyTree], rows: int) -> PyTree:
    """`function()`, in which each run works on about so many `rows` at a time."""
    if jax.default_backend() != "cpu":
        return function()
    # `custom_vmap` must be given all that the function closes over.
    traced, shapes = jax.make_jaxpr(function, return_shape=True)()
    plain = functools.partial(jax.core.eval_jaxpr, traced.jaxpr)
    grouped = jax.custom_batching.custom_vmap(lambda inputs: plain(inputs))

    @grouped.def_vmap
    def over_runs(runs: int, batched: list[list[bool]], inputs: list[Array]) -> PyTree:
        def one(own: dict[int, Array]) -> list[Array]:
            return plain([own.get(i, shared) for i, shared in enumerate(inputs)])

        own = {i: x for i, x in enumerate(inputs) if batched[0][i]}
        results = _map(jax.vmap(one), own, runs, _count_groups(runs, rows))
        return results, [True] * len(results)

    # A collective over the runs, which is an effect, needs all of them at once.
    chosen = plain if traced.effects else differentiated_as(plain, grouped)
    return jax.tree.unflatten(jax.tree.structure(shapes), chosen(list(traced.consts)))


def _count_groups(runs: int, rows: int) -> int:
    count = runs // (usable_cores() * max(_ROWS_PER_CORE // rows, _FEWEST_RUNS_PER_CORE))
    # Several devices may have divided the runs between them already.
    return count if count >= _FEWEST_GROUPS and jax.device_count() == 1 else 1


def _map(of_group: Callable[[PyTree], PyTree], tree: PyTree, runs: int, groups: int) -> PyTree:
    """The last run is repeated to fill its group. `lax.map` would compile a remainder apart."""
    if groups == 1:
        return of_group(tree)
    size = math.ceil(runs / groups)
    members = jnp.arange(math.ceil(runs / size) * size).clip(max=runs - 1).reshape(-1, size)
    results = jax.lax.map(lambda some: of_group(jax.tree.map(lambda x: x[some], tree)), members)
    return jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2)[:runs], results)
