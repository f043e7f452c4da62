"""One run, driven from the host."""

import dataclasses
import functools
from collections.abc import Sequence

import jax
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from jaxac import loop
from jaxac.agents import Agent, State
from jaxac.host.chunks import Run, in_chunks, progress_bar, run_chunk
from jaxac.host.devices import Device, available, gathered, mesh_of
from jaxac.parallel import DEVICE_AXIS
from jaxac.types import Array, Key, Metrics


class DivergenceError(FloatingPointError):
    """A run met a NaN or an infinity. `state` is from shortly before; `metrics` lead up to it."""

    state: State
    metrics: Metrics


def fit(
    agent: Agent, key: Key, *, progress: bool = True, devices: Sequence[Device] | None = None
) -> tuple[State, Metrics]:
    """`train` with a progress bar, on as many of `devices` as makes it faster.

    On one device, it gives the same bits as `train`. `devices` is by default all local ones.
    """
    devices = available(devices)
    mesh = mesh_of(devices[: agent.useful_shards(devices)])
    state = loop.init(agent, key)
    run = Run(state, loop.empty_records(agent, state, agent.num_updates))
    run = jax.device_put(run, jax.tree.map(lambda spec: NamedSharding(mesh, spec), _layout(run)))

    with progress_bar(agent, 1, progress) as bar:
        chunk = functools.partial(_sharded_chunk, mesh, agent)
        for later in in_chunks(chunk, run, agent.num_updates, bar, agent.batch_steps):
            if later.state.diverged_at:
                raise _divergence(agent, int(later.state.diverged_at), gathered(run))
            run = later
    run = gathered(run)
    return run.state, run.records.metrics(agent)


def _layout(run: Run) -> Run:
    """Devices divide the environments, and each has a copy of the rest."""
    layout = jax.tree.map(lambda _: P(), run)
    return layout._replace(state=layout.state.replace(envs=P(DEVICE_AXIS)))


@functools.partial(jax.jit, static_argnames="mesh")
def _sharded_chunk(mesh: Mesh, agent: Agent, run: Run, num_updates: Array) -> tuple[Run, Array]:
    # Unchecked, so that an environment's own loops need not know about `shard_map`.
    return jax.shard_map(
        run_chunk,
        mesh=mesh,
        in_specs=(P(), _layout(run), P()),
        out_specs=(_layout(run), P()),
        check_vma=False,
    )(dataclasses.replace(agent, shards=mesh.size), run, num_updates)


def _divergence(agent: Agent, update: int, last_good: Run) -> DivergenceError:
    error = DivergenceError(
        f"{type(agent).__name__} on {agent.env.name} met a NaN or an infinity in update {update} "
        f"of {agent.num_updates}. Lower learning_rate, or check that the environment's "
        "observations and rewards are finite."
    )
    metrics = last_good.records.metrics(agent)
    complete = metrics["update"] <= last_good.state.update
    error.state = last_good.state
    error.metrics = {name: values[complete] for name, values in metrics.items()}
    return error
