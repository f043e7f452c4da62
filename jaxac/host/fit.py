"""One run, driven from the host."""

import dataclasses
import warnings
from collections.abc import Sequence

import jax

from jaxac import checks, faults
from jaxac.agents import Agent, State
from jaxac.host import programs
from jaxac.host.call import CHECKPOINT_SECONDS, Outputs, Plan, opened
from jaxac.host.chunks import Driver
from jaxac.host.devices import Device, available, gathered, mesh_of, outside_any_mesh
from jaxac.host.loading import starting_point
from jaxac.host.loggers import Logger
from jaxac.host.watching import Watch
from jaxac.storage.files import PathLike
from jaxac.types import Key, Metrics


class DivergenceError(FloatingPointError):
    """A run met a NaN or an infinity.

    `state` is from shortly before, with an empty replay buffer. `metrics` lead up to it.
    """

    state: State
    metrics: Metrics


@outside_any_mesh
def fit(
    agent: Agent,
    key: Key,
    *,
    run_dir: PathLike | None = None,
    checkpoint_seconds: float = CHECKPOINT_SECONDS,
    start_from: State | PathLike | None = None,
    eval_every: int | None = None,
    eval_episodes: int | None = None,
    eval_greedy: bool = False,
    target_return: float | None = None,
    callback: Logger | None = None,
    tensorboard: bool = False,
    progress: bool = True,
    devices: Sequence[Device] | None = None,
) -> tuple[State, Metrics]:
    """`train` on as many devices as make it faster. On one, it gives the same bits as `train`.

    run_dir: a folder for the run. The same call goes on from its last checkpoint.
    checkpoint_seconds: wall-clock time between checkpoints
    start_from: a state, or a run folder, whose networks and statistics the run starts with
    eval_every: steps between evaluations, which add `eval_return` and `eval_length` to the metrics
    eval_episodes, eval_greedy: of each evaluation; by default, 32 episodes of sampled actions
    target_return: stop when an evaluation, or without them a record, has this mean return
    callback: called with each record, as a dict of numbers
    tensorboard: also log to `run_dir`/tensorboard
    devices: by default, all
    """
    agent, key = gathered((agent, checks.random_key(key)))
    watch = Watch.of(eval_every, eval_episodes, eval_greedy, target_return)
    plan = Plan(agent, key, watch, starting_point(agent, start_from))
    outputs = Outputs(run_dir, checkpoint_seconds, progress, callback, tensorboard)
    devices = available(devices)
    chosen = _sharing_devices(agent, devices)

    with opened(plan, outputs, {"devices": len(chosen)}, agent.planned_steps) as call:
        if (stored := call.layout["devices"]) < len(chosen):
            chosen = _sharing_devices(agent, devices, most=stored)
        sharded = dataclasses.replace(agent, shards=len(chosen))
        job = programs.Job(sharded, watch, {}, mesh_of(chosen), is_batch=False)

        def new_state() -> State:
            return job.place(programs.first_state(agent, key, plan.trained))

        outcome = Driver(call, job, new_state).train()

    state, metrics = gathered(outcome.state), jax.device_put(outcome.metrics)
    if not outcome.diverged_at:
        return state, metrics
    error = DivergenceError(_divergence_message(agent, outcome.diverged_at, outcome.fault))
    error.state, error.metrics = state.replace(replay=gathered(new_state().replay)), metrics
    raise error


def _sharing_devices(agent: Agent, devices: list[Device], most: int | None = None) -> list[Device]:
    """The devices that divide the run's environments: equally many of each process."""
    by_process: dict[int, list[Device]] = {}
    for device in devices:
        by_process.setdefault(device.process_index, []).append(device)
    if len(by_process) == 1:
        return devices[: agent.useful_shards(devices[:most])]

    each = min(*map(len, by_process.values()), (most or len(devices)) // len(by_process))
    for count in range(each, 0, -1):
        chosen = [device for own in by_process.values() for device in own[:count]]
        if agent.useful_shards(chosen) == len(chosen):
            return chosen
    warnings.warn(
        f"this run does not divide between {len(by_process)} processes, so each trains all of it. "
        "On-policy agents divide if their batch is large enough, and sweeps always do.",
        RuntimeWarning,
        stacklevel=4,
    )
    return by_process[jax.process_index()][:1]


def _divergence_message(agent: Agent, update: int, fault: int) -> str:
    run = f"{type(agent).__name__} on {agent.env.name}"
    if cause := faults.describe(fault):
        return (
            f"{run} stopped in update {update}: {cause}, though the actions were sound. "
            f"{faults.ADVICE}"
        )
    whole_episodes = "max_episode_steps" in agent.settings()
    return (
        f"{run} met a NaN or an infinity in update {update}. Lower the learning rates"
        f"{', and check that each episode ends within max_episode_steps' * whole_episodes}."
    )
