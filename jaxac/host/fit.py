"""One run, driven from the host."""

import dataclasses
import functools
from collections.abc import Sequence

import jax
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from jaxac import checks, loop
from jaxac.agents import Agent, State
from jaxac.host.chunks import Run, in_chunks, progress_bar, run_chunk
from jaxac.host.devices import Device, available, gathered, mesh_of, outside_any_mesh, spread
from jaxac.parallel import DEVICE_AXIS
from jaxac.records import Records
from jaxac.types import Array, Key, Metrics


class DivergenceError(FloatingPointError):
    """A run met a NaN or an infinity. `state` is from shortly before; `metrics` lead up to it."""

    state: State
    metrics: Metrics


@outside_any_mesh
def fit(
    agent: Agent, key: Key, *, progress: bool = True, devices: Sequence[Device] | None = None
) -> tuple[State, Metrics]:
    """`train` with a progress bar, on as many of `devices` as makes it faster.

    On one device, it gives the same bits as `train`. `devices` is by default all local ones.
    """
    agent, key = gathered((agent, checks.random_key(key)))
    devices = available(devices)
    mesh = mesh_of(devices[: agent.useful_shards(devices)])
    sharded = dataclasses.replace(agent, shards=mesh.size)
    state = loop.init(agent, key)
    state = jax.device_put(state, jax.tree.map(lambda p: NamedSharding(mesh, p), _layout(state)))
    run = Run(state, _empty_records(mesh, sharded, state))

    with progress_bar(agent, 1, progress) as bar:
        chunk = functools.partial(_chunk, mesh, sharded)
        for later in in_chunks(chunk, run, agent, bar):
            if later.state.diverged_at:
                raise _divergence(agent, int(later.state.diverged_at), gathered(run))
            run = later
    run = gathered(run)
    return run.state, run.records.metrics()


def _layout(state: State) -> State:
    """Devices divide the environments, and each has a copy of the rest."""
    return jax.tree.map(lambda _: P(), state).replace(envs=P(DEVICE_AXIS))


@functools.partial(jax.jit, static_argnames="mesh")
def _empty_records(mesh: Mesh, agent: Agent, state: State) -> Records:
    empty = functools.partial(loop.empty_records, num_updates=agent.num_updates)
    return spread(empty, mesh, (P(), _layout(state)), P())(agent, state)


@functools.partial(jax.jit, static_argnames="mesh")
def _chunk(mesh: Mesh, agent: Agent, run: Run, num_updates: Array) -> tuple[Run, Array]:
    layout = Run(_layout(run.state), P())  # type: ignore[arg-type]
    return spread(run_chunk, mesh, (P(), layout, P()), (layout, P()))(agent, run, num_updates)


def _divergence(agent: Agent, update: int, last_good: Run) -> DivergenceError:
    error = DivergenceError(
        f"{type(agent).__name__} on {agent.env.name} met a NaN or an infinity in update {update}. "
        "Lower the learning rates, or check that the environment's observations and rewards are "
        "finite and, for whole episodes, that each ends within max_episode_steps."
    )
    metrics = last_good.records.metrics()
    reached = metrics["update"] > 0
    error.state = last_good.state
    error.metrics = {name: values[reached] for name, values in metrics.items()}
    return error
