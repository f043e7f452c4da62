"""The one training loop, as pure functions."""

import functools
from typing import Any

import jax
import jax.numpy as jnp

from jaxac import checks, gpu, quick_random
from jaxac.agents import Agent, Report, State
from jaxac.agents.base import MAX_UPDATES
from jaxac.gpu.bundles import Bundled, bundler
from jaxac.parallel import varying_like
from jaxac.records import Records, as_row
from jaxac.step_count import StepCount
from jaxac.types import Array, Key, Metrics

_LARGEST_BUNDLED = 128


def train(agent: Agent, key: Key) -> tuple[State, Metrics]:
    """A whole run: `init`, then `advance` until `total_steps` are spent."""
    return _advance(agent, init(agent, key), agent.num_updates)


def init(agent: Agent, key: Key) -> State:
    """The state before any training."""
    return _init(agent, checks.random_key(key))


def advance(agent: Agent, state: State, num_updates: int) -> tuple[State, Metrics]:
    """Trains on from `state`. `num_updates` is static."""
    agent.check_state(state, "params", "opt_state", "envs", "statistics", "targets", "replay")
    return _advance(agent, state, checks.count("num_updates", num_updates))


@jax.jit
def _init(agent: Agent, key: Key) -> State:
    init_key, run_key = jax.random.split(key)
    zero = jnp.int32(0)
    state = agent.init(init_key)
    state = state.replace(key=run_key, update=zero, steps=StepCount.of(0))
    return state.replace(diverged_at=zero, fault=zero)


@functools.partial(jax.jit, static_argnames="num_updates")
def _advance(agent: Agent, state: State, num_updates: int | None) -> tuple[State, Metrics]:
    state = varying_like(state, agent)
    records = empty_records(agent, state, num_updates)
    state, records = run(agent, state, records, num_updates or MAX_UPDATES)
    return state, records.metrics()


def empty_records(agent: Agent, state: State, num_updates: int | None) -> Records:
    _, report = jax.eval_shape(_update, agent, state)
    return Records.empty(agent, report, state.update, num_updates)


def run(
    agent: Agent, state: State, records: Records, num_updates: int | Array
) -> tuple[State, Records]:
    """Adds updates to a run and its records. With a traced number, all lengths share a program."""
    return gpu.tuned(functools.partial(_run, num_updates=num_updates), agent, state, records)


def _run(
    agent: Agent, state: State, records: Records, num_updates: int | Array
) -> tuple[State, Records]:
    def body(carry: tuple[State, Records]) -> tuple[State, Records]:
        before, records = carry
        state, report = _update(agent, before)
        row, faults = as_row(report, agent.shards)
        is_first_fault = (state.diverged_at == 0) & (faults.any() | ~records.is_healthy(row))
        state = state.replace(
            diverged_at=jnp.where(is_first_fault, state.update, state.diverged_at),
            fault=jnp.where(is_first_fault, faults.argmax().astype(jnp.int32), state.fault),
        )
        return varying_like((state, records.add(before, state, row)))

    def has_steps_left(carry: tuple[State, Records]) -> Array:
        now = carry[0]
        return (now.update - state.update < num_updates) & now.steps.is_below(agent.total_steps)

    first = varying_like((state, records))
    bundle, unbundle = bundler(first, jax.tree.map_with_path(_bundle_of, first))

    def on_bundles(carry: Bundled) -> Bundled:
        return bundle(body(unbundle(carry)))

    if records.by_steps:
        last = jax.lax.while_loop(lambda x: has_steps_left(unbundle(x)), on_bundles, bundle(first))
    else:
        last = jax.lax.fori_loop(0, num_updates, lambda _, x: on_bundles(x), bundle(first))
    return unbundle(last)


def _bundle_of(path: Any, leaf: Array) -> str:
    """A network stays the one vector that its optimiser steps. Small arrays share another."""
    if not gpu.is_target():
        return ""
    if path[1].name in ("params", "targets"):
        return jax.tree_util.keystr(path[:3])
    return "small" if leaf.size <= _LARGEST_BUNDLED else ""


# Under `jit`, the step is traced once for both the shape of its report and the loop.
@jax.jit
def _update(agent: Agent, state: State) -> tuple[State, Report]:
    def step() -> tuple[State, Report]:
        return agent.step(state, jax.random.fold_in(state.key, state.update))

    # With the quick draws, XLA hands the loop over whole episodes from thread to thread.
    state, report = step() if agent.num_updates is None else quick_random.call(step)
    steps = state.steps.plus(agent.batch_steps if report.steps is None else report.steps)
    return state.replace(update=state.update + 1, steps=steps), report
