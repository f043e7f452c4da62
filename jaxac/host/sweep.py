"""Many runs at once: a grid of settings times seeds."""

import functools
import math
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from jaxac import checks, loop
from jaxac.agents import Agent, State
from jaxac.agents.settings import is_traced
from jaxac.host.chunks import Run, in_chunks, progress_bar, run_chunk
from jaxac.host.devices import Device, available, gathered, mesh_of, outside_any_mesh, spread
from jaxac.parallel import DEVICE_AXIS
from jaxac.records import Records
from jaxac.types import Array, Key, Metrics, PyTree

_CPU_BYTES_PER_DEVICE = 2**30
_MOST_RUNS_NAMED = 10


class Sweep(NamedTuple):
    """The leading axes of `states` and `metrics` are the `settings`, in order, then the seed."""

    states: State
    metrics: Metrics
    settings: dict[str, list[Any]]


@outside_any_mesh
def sweep(
    agent: Agent,
    key: Key,
    *,
    seeds: int = 1,
    progress: bool = True,
    devices: Sequence[Device] | None = None,
    **settings: Any,
) -> Sweep:
    """Trains every combination of the listed `settings`, each from the same `seeds` keys.

    Seed `i` has the key `jax.random.split(key, seeds)[i]`. A run that diverges is named in a
    warning, and leaves the others alone.
    """
    agent, key = gathered((agent, checks.random_key(key)))
    keys = jax.random.split(key, checks.count("seeds", seeds))
    settings = {name: _listed(name, values) for name, values in settings.items()}
    axes = {name: _stacked(agent, name, values) for name, values in settings.items()}
    shape = (*map(len, settings.values()), len(keys))
    total = math.prod(shape)
    mesh = mesh_of(available(devices)[:total])
    batch_size = _batch_size(agent, keys[0], total, mesh)

    batches = []
    with progress_bar(agent, total, progress) as bar:
        for first in range(0, total, batch_size):
            # The last run fills up the last batch, so that all batches share one program.
            *positions, seed = np.unravel_index(
                np.minimum(np.arange(first, first + batch_size), total - 1), shape
            )
            changes = {
                name: _rows(axes[name], at) for name, at in zip(axes, positions, strict=True)
            }
            changes, batch_keys = jax.device_put(
                (changes, keys[seed]), NamedSharding(mesh, P(DEVICE_AXIS))
            )
            chunk = functools.partial(_batch_chunk, mesh, agent, changes)
            run = _batch_init(mesh, agent, changes, batch_keys)
            for later in in_chunks(chunk, run, agent, bar, min(batch_size, total - first)):
                run = later
            batches.append(gathered(run))

    states, metrics = _assembled(batches, shape)
    _warn_of_divergence(np.asarray(states.diverged_at), settings)
    return Sweep(states, metrics, settings)


def _listed(name: str, values: Any) -> list[Any]:
    is_array = isinstance(values, np.ndarray | jax.Array) and values.ndim == 1
    if not (is_array or isinstance(values, list | tuple | range)) or len(values) == 0:
        raise TypeError(f"{name} must be a list of one or more values to sweep, not {values!r}")
    return values.tolist() if is_array else list(values)


def _stacked(agent: Agent, name: str, values: list[Any]) -> PyTree:
    """One setting's values, checked and cast, along a leading axis."""
    if name in agent.settings() and not is_traced(agent.settings()[name]):
        raise ValueError(f"{name} shapes the compiled program, so it cannot be swept; loop over it")
    cast = [getattr(agent.replace(**{name: value}), name) for value in values]
    if len({jax.tree.structure(value) for value in cast}) > 1:
        raise ValueError(f"the values of {name} differ in kind, so they cannot be swept together")
    return jax.tree.map(lambda *leaves: np.stack(leaves), *cast)


def _rows(tree: PyTree, rows: np.ndarray) -> PyTree:
    return jax.tree.map(lambda leaf: leaf[rows], tree)


def _batch_size(agent: Agent, key: Key, total: int, mesh: Mesh) -> int:
    """Runs at a time: equal batches, as few as fit in the devices' memory."""
    memory = mesh.devices[0].memory_stats()
    budget = memory["bytes_limit"] // 2 if memory else _CPU_BYTES_PER_DEVICE
    state = jax.tree.leaves(jax.eval_shape(loop.init, agent, key))
    # A chunk's input, its output and its spare resets are alive together.
    run_bytes = 3 * sum(leaf.size * leaf.dtype.itemsize for leaf in state) + agent.working_bytes
    per_device = math.ceil(total / mesh.size)
    batches = math.ceil(per_device / max(budget // run_bytes, 1))
    return math.ceil(per_device / batches) * mesh.size


def _over_runs(mesh: Mesh, function: Any, *per_run: PyTree) -> PyTree:
    return spread(jax.vmap(function), mesh, P(DEVICE_AXIS), P(DEVICE_AXIS))(*per_run)


@functools.partial(jax.jit, static_argnames="mesh")
def _batch_init(mesh: Mesh, agent: Agent, changes: dict[str, PyTree], keys: Key) -> Run:
    def start(changes: dict[str, PyTree], key: Key) -> Run:
        changed = agent.replace(**changes)
        state = loop.init(changed, key)
        return Run(state, loop.empty_records(changed, state, agent.num_updates))

    return _over_runs(mesh, start, changes, keys)


@functools.partial(jax.jit, static_argnames="mesh")
def _batch_chunk(
    mesh: Mesh, agent: Agent, changes: dict[str, PyTree], runs: Run, num_updates: Array
) -> tuple[Run, Array]:
    return _over_runs(
        mesh,
        lambda changes, run: run_chunk(agent.replace(**changes), run, num_updates),
        changes,
        runs,
    )


@functools.partial(jax.jit, static_argnames="shape")
def _assembled(batches: list[Run], shape: tuple[int, ...]) -> tuple[State, Metrics]:
    runs = jax.tree.map(lambda *leaves: jnp.concatenate(leaves)[: math.prod(shape)], *batches)
    results = runs.state, jax.vmap(Records.metrics)(runs.records)
    return jax.tree.map(lambda leaf: leaf.reshape(*shape, *leaf.shape[1:]), results)


def _warn_of_divergence(diverged_at: np.ndarray, settings: dict[str, list[Any]]) -> None:
    failed = np.argwhere(diverged_at)
    if not len(failed):
        return
    lines = [f"{len(failed)} of {diverged_at.size} runs met a NaN or an infinity:"]
    for *positions, seed in failed[:_MOST_RUNS_NAMED]:
        chosen = [
            f"{name}={settings[name][i]}" for name, i in zip(settings, positions, strict=True)
        ]
        update = diverged_at[(*positions, seed)]
        lines.append(f"  {', '.join([*chosen, f'seed {seed}'])}: in update {update}")
    lines.append("states.diverged_at has the update for each run, or 0.")
    warnings.warn("\n".join(lines), RuntimeWarning, stacklevel=4)
