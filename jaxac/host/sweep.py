"""Many runs at once: a grid of settings times seeds."""

import functools
import math
import warnings
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jaxac import checks, faults, loop, memory
from jaxac.agents import Agent, State
from jaxac.host import programs
from jaxac.host.call import CHECKPOINT_SECONDS, Call, Outputs, Plan, opened
from jaxac.host.chunks import Driver
from jaxac.host.devices import Device, available, gathered, mesh_of, on_host, outside_any_mesh
from jaxac.host.grid import Batch, Grid, Group, batches
from jaxac.host.loading import check_start, starting_point
from jaxac.host.loggers import Logger
from jaxac.host.processes import from_all
from jaxac.host.results import Part, Sweep
from jaxac.host.watching import Watch
from jaxac.storage.files import PathLike
from jaxac.types import Key

_CPU_BYTES_PER_DEVICE = 2**30
# A CPU is faster on fewer runs at a time, whose arrays stay in its cache.
_CPU_CACHED_BYTES, _CPU_ALWAYS_TOGETHER = 2**26, 8
_MOST_RUNS_NAMED = 10
# A compiled program takes about 1,000 of the 65,530 memory maps that Linux allows a process.
_MOST_PROGRAMS_KEPT = 16


@outside_any_mesh
def sweep(
    agent: Agent,
    key: Key,
    *,
    seeds: int = 1,
    run_dir: PathLike | None = None,
    checkpoint_seconds: float = CHECKPOINT_SECONDS,
    start_from: State | PathLike | None = None,
    eval_every: int | None = None,
    eval_episodes: int | None = None,
    eval_greedy: bool = False,
    callback: Logger | None = None,
    tensorboard: bool = False,
    progress: bool = True,
    devices: Sequence[Device] | None = None,
    **settings: Any,
) -> Sweep:
    """Trains every combination of the listed `settings`, each from the same `seeds` keys.

    Seed `i` has the key `jax.random.split(key, seeds)[i]`. A run that diverges is named in a
    warning, and leaves the others alone. The other keywords are those of `fit`, but a record for
    `callback` has arrays over a batch of runs, whose numbers are in its entry `run`.
    """
    agent, key = gathered((agent, checks.random_key(key)))
    grid, watch = Grid.of(agent, settings, seeds), Watch.of(eval_every, eval_episodes, eval_greedy)
    groups, devices = grid.groups(), available(devices)
    plan = Plan(agent, key, watch, starting_point(agent, start_from), grid)
    for group in groups:
        check_start(group.agent, plan.trained)
    outputs = Outputs(run_dir, checkpoint_seconds, progress, callback, tensorboard)
    layout = {"batch_sizes": [_batch_size(group, key, devices) for group in groups]}
    total_steps = sum(group.agent.planned_steps * len(group.runs) for group in groups)

    parts = []
    with opened(plan, outputs, layout, total_steps) as call:
        work = batches(groups, call.layout["batch_sizes"])
        _, *later = (batch for shares in work for batch in shares)
        call.note_saved_metrics(later)
        for index, shares in enumerate(work):
            if index and index % _MOST_PROGRAMS_KEPT == 0:
                jax.clear_caches()
            for batch in shares:
                part = _trained(call, groups[index].agent, batch, devices)
                # The device holds only the batch that it is training.
                keep = gathered if len(batch.runs) == grid.size else on_host
                parts.append(part._replace(states=keep(part.states)))
                del part

    runs = Sweep(grid, parts)
    _warn_of_divergence(runs.diverged_at.ravel(), runs.fault.ravel(), grid)
    return runs


def _trained(call: Call, agent: Agent, batch: Batch, devices: list[Device]) -> Part:
    plan, grid = call.plan, call.plan.grid
    assert grid is not None
    # Every process must have a part in the program, if only a repeated run.
    devices = devices if jax.process_count() > 1 else devices[: batch.size]
    batch = batch._replace(size=math.ceil(batch.size / len(devices)) * len(devices))
    runs = batch.runs[batch.filled]
    job = programs.Job(agent, plan.watch, grid.changes(runs), mesh_of(devices), is_batch=True)
    keys = job.place(grid.keys(plan.key, runs))
    new_state = functools.partial(programs.first_states, job.on_devices(), keys, plan.trained)
    outcome = Driver(call, job, new_state, batch).train()
    return Part(batch.runs, outcome.state, outcome.metrics)


def _batch_size(group: Group, key: Key, devices: list[Device]) -> int:
    """Runs at a time: equal batches, as few as fit in the devices' memory."""
    own = next((d for d in devices if d.process_index == jax.process_index()), devices[0])
    stats = own.memory_stats()
    budget = stats["bytes_limit"] // 2 if stats else _CPU_BYTES_PER_DEVICE
    state = jax.eval_shape(loop.init, group.agent, key)
    # The state and the best one go into a chunk and come out of it, beside the spare resets. The
    # replay buffer is updated in place, and copied once for the results.
    busy = 5 * memory.bytes_of(state.replace(replay=None)) + group.agent.working_bytes
    most = max(budget // (busy + 2 * memory.bytes_of(state.replay)), 1)
    if own.platform == "cpu":
        most = min(most, max(_CPU_CACHED_BYTES // busy, _CPU_ALWAYS_TOGETHER))
    used = min(len(devices), len(group.runs))
    per_device = math.ceil(len(group.runs) / used)
    count = math.ceil(per_device / most)
    size = min(math.ceil(per_device / count) * used, len(group.runs))
    return int(from_all(size).min())


def _warn_of_divergence(diverged_at: np.ndarray, fault: np.ndarray, grid: Grid) -> None:
    failed = np.flatnonzero(diverged_at)
    if not len(failed):
        return
    lines = [f"{len(failed)} of {grid.size} runs met a NaN or an infinity:"]
    for run in failed[:_MOST_RUNS_NAMED].tolist():
        chosen = [f"{name}={value}" for name, value in grid.settings_of(run).items()]
        chosen.append(f"seed {run % grid.seeds}")
        line = f"  {', '.join(chosen)}: in update {diverged_at[run]}"
        cause = faults.describe(int(fault[run]))
        lines.append(f"{line}, {cause}" if cause else line)
    if fault.any():
        lines.append(faults.ADVICE)
    lines.append("The result's diverged_at has the update for each run, or 0.")
    warnings.warn("\n".join(lines), RuntimeWarning, stacklevel=4)
