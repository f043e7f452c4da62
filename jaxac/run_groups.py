"""Under a `vmap` over very many runs, a CPU takes them a group at a time, to stay in its cache."""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp

from jaxac.parallel import is_compiled_for_cpu, usable_cores
from jaxac.tracing import differentiated_as
from jaxac.types import Array, PyTree

_ROWS_PER_CORE, _FEWEST_RUNS_PER_CORE, _FEWEST_GROUPS = 1024, 4, 4


def in_groups(function: Callable[[], PyTree], rows: int) -> PyTree:
    """`function()`, in which each run works on about so many `rows` at a time."""
    if not is_compiled_for_cpu():
        return function()
    # `custom_vmap` must be given all that the function closes over, and may keep none of it.
    traced, shapes = jax.make_jaxpr(function, return_shape=True)()
    jaxpr = traced.jaxpr.replace(constvars=(), invars=traced.jaxpr.constvars)

    def plain(inputs: list[Array]) -> list[Array]:
        return jax.core.eval_jaxpr(jaxpr, (), *inputs)

    grouped = jax.custom_batching.custom_vmap(plain)
    grouped.def_vmap(functools.partial(_over_runs, plain, rows))
    # A collective over the runs, which is an effect, needs all of them at once.
    chosen = plain if traced.effects else differentiated_as(plain, grouped)
    return jax.tree.unflatten(jax.tree.structure(shapes), chosen(list(traced.consts)))


def _over_runs(
    function: Callable[[list[Array]], list[Array]],
    rows: int,
    runs: int,
    batched: list[list[bool]],
    inputs: list[Array],
) -> tuple[list[Array], list[bool]]:
    """The results, and which differ between runs: as under `vmap`, which the derivative uses."""
    differs: list[bool] = []
    noted = jax.custom_batching.custom_vmap(lambda results: results)

    @noted.def_vmap
    def note(_: int, batched: list[list[bool]], results: list[Array]) -> PyTree:
        differs[:] = batched[0]
        return results, batched[0]

    @jax.vmap
    def together(own: dict[int, Array]) -> list[Array]:
        return noted(function([own.get(i, shared) for i, shared in enumerate(inputs)]))

    own = {i: x for i, x in enumerate(inputs) if batched[0][i]}
    if (groups := _count_groups(runs, rows)) == 1:
        results = together(own)
    else:
        in_turns = functools.partial(_in_turns, together, runs, groups)
        results = jax.lax.platform_dependent(own, cpu=in_turns, default=together)
    differs = differs or [False] * len(results)
    return [x if is_own else x[0] for x, is_own in zip(results, differs, strict=True)], differs


def _count_groups(runs: int, rows: int) -> int:
    # Several devices may have divided the runs between them already.
    if jax.device_count() > 1 or jax.export.is_symbolic_dim(runs):
        return 1
    count = runs // (usable_cores() * max(_ROWS_PER_CORE // rows, _FEWEST_RUNS_PER_CORE))
    return count if count >= _FEWEST_GROUPS else 1


def _in_turns(of_group: Callable[[PyTree], PyTree], runs: int, groups: int, tree: PyTree) -> PyTree:
    """The last run is repeated to fill its group. `lax.map` would compile a remainder apart."""
    size = math.ceil(runs / groups)
    members = jnp.arange(math.ceil(runs / size) * size).clip(max=runs - 1).reshape(-1, size)
    results = jax.lax.map(lambda some: of_group(jax.tree.map(lambda x: x[some], tree)), members)
    return jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2)[:runs], results)
