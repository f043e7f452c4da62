"""The one training loop, as pure functions."""

import functools

import jax
import jax.numpy as jnp

from jaxac import checks
from jaxac.agents import Agent, Report, State
from jaxac.parallel import varying_like
from jaxac.records import Records, as_row
from jaxac.types import Array, Key, Metrics


def train(agent: Agent, key: Key) -> tuple[State, Metrics]:
    """A whole run: `init`, then `advance` by as many updates as `total_steps` allows."""
    return advance(agent, init(agent, key), agent.num_updates)


def init(agent: Agent, key: Key) -> State:
    """The state before any training."""
    return _init(agent, checks.random_key(key))


def advance(agent: Agent, state: State, num_updates: int) -> tuple[State, Metrics]:
    """Trains on from `state`. `num_updates` is static."""
    return _advance(agent, state, checks.count("num_updates", num_updates))


@jax.jit
def _init(agent: Agent, key: Key) -> State:
    init_key, run_key = jax.random.split(key)
    return agent.init(init_key).replace(key=run_key, update=jnp.int32(0), diverged_at=jnp.int32(0))


@functools.partial(jax.jit, static_argnames="num_updates")
def _advance(agent: Agent, state: State, num_updates: int) -> tuple[State, Metrics]:
    state = varying_like(state, agent)
    state, records = run(agent, state, empty_records(agent, state, num_updates), num_updates)
    return state, records.metrics(agent)


def empty_records(agent: Agent, state: State, num_updates: int) -> Records:
    _, report = jax.eval_shape(_update, agent, state)
    return Records.empty(report, state.update, num_updates, agent.max_records)


def run(
    agent: Agent, state: State, records: Records, num_updates: int | Array
) -> tuple[State, Records]:
    """Adds updates to a run and its records. With a traced number, all lengths share a program."""

    def body(_: Array, carry: tuple[State, Records]) -> tuple[State, Records]:
        before, records = carry
        state, report = _update(agent, before)
        row = as_row(report, agent.shards)
        is_first_fault = (state.diverged_at == 0) & ~jnp.isfinite(row).all()
        state = state.replace(
            diverged_at=jnp.where(is_first_fault, state.update, state.diverged_at)
        )
        return varying_like((state, records.add(before.update, row)))

    return jax.lax.fori_loop(0, num_updates, body, varying_like((state, records)))


# Under `jit`, the step is traced once for both the shape of its report and the loop.
@jax.jit
def _update(agent: Agent, state: State) -> tuple[State, Report]:
    state, report = agent.step(state, jax.random.fold_in(state.key, state.update))
    return state.replace(update=state.update + 1), report
