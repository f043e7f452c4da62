"""Splits the time of one PPO update, on one device, between its stages.

On a CPU, run it on one core (`taskset -c 0`): threads help or hinder a stage that runs alone.
"""

import argparse
import functools
import statistics
import time
from collections.abc import Callable
from typing import Any

import jax

import jaxac
from benchmarks.speed import row
from benchmarks.workloads import ON_POLICY, PPO, WORKLOADS
from jaxac import gpu, quick_random, rollout, sgd, vectors

# From a state, a rollout and a key, to all that the stage computes.
Stage = Callable[[Any, Any, jax.Array], Any]

_LEAST_STEPS = 50_000  # of the environments, in one timing


def stages_of(agent: Any) -> dict[str, Stage]:
    def environment(state: Any, batch: Any, key: jax.Array) -> Any:
        fixed = jax.tree.map(lambda leaf: leaf[0], batch.policy)
        return agent.roll_out(state, lambda _, carry: (fixed, carry), key, agent.rollout_length)[1:]

    def shuffle(state: Any, batch: Any, key: jax.Array) -> Any:
        rows, obs = agent.schedule(batch, key).rows, rollout.as_rows(batch.obs)
        return rows if rows is None else jax.lax.map(lambda some: obs[some], rows)

    def optimiser(state: Any, batch: Any, key: jax.Array) -> Any:
        held, shaped = vectors.of_parameters(state.params)
        apply = functools.partial(sgd.apply_gradient, agent.optimizer_at(1.0))

        def step(_: jax.Array, carry: Any) -> Any:
            held, opt_state = carry
            gradient = vectors.of_gradient(shaped(held)).value  # any that changes will do
            return apply(held, shaped, opt_state, gradient, agent.max_grad_norm)[:2]

        return jax.lax.fori_loop(0, agent.epochs * agent.minibatches, step, (held, state.opt_state))

    return {
        "environment": environment,
        "rollout": lambda state, _, key: agent.collect(state, key)[1:],
        "advantages": lambda state, batch, _: agent.samples(state, batch),
        "shuffle": shuffle,
        "optimiser": optimiser,
        "learning": agent.learn,
        "whole": lambda state, _, key: agent.step(state, key),
    }


def microseconds(work: PPO, repeats: int) -> dict[str, float]:
    """Acting and the gradient cannot run alone, so they are what is left of a larger stage."""
    agent = work.jaxac_agent()
    keys = jax.random.split(jax.random.key(0), work.seeds)
    states = jax.vmap(lambda key: jaxac.advance(agent, jaxac.init(agent, key), 1)[0])(keys)
    batches = jax.jit(jax.vmap(agent.collect))(states, keys)[1]
    inputs = states, batches, keys
    inputs = jax.tree.map(lambda leaf: leaf[0], inputs) if work.seeds == 1 else inputs
    turns = max(_LEAST_STEPS // (agent.batch_steps * work.seeds), 2)

    def timer(stage: Stage) -> Callable[[], float]:
        def as_in_training(*inputs: Any) -> Any:
            return quick_random.call(lambda: gpu.tuned(stage, *inputs))

        program = jax.jit(as_in_training if work.seeds == 1 else jax.vmap(as_in_training))

        def once() -> float:
            started = time.perf_counter()
            jax.block_until_ready([program(*inputs) for _ in range(turns)])
            return 1e6 * (time.perf_counter() - started) / turns

        once()
        return once

    timers = {name: timer(stage) for name, stage in stages_of(agent).items()}
    rounds = [{name: once() for name, once in timers.items()} for _ in range(repeats)]
    took = {name: statistics.median(each[name] for each in rounds) for name in timers}
    around_gradient = took["advantages"] + took["shuffle"] + took["optimiser"]
    return {
        "Environment": took["environment"],
        "Acting": took["rollout"] - took["environment"],
        "Advantages": took["advantages"],
        "Shuffle": took["shuffle"],
        "Gradient": took["learning"] - around_gradient,
        "Optimiser": took["optimiser"],
        "Whole update": took["whole"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    names = [name for name, work in WORKLOADS.items() if isinstance(work, PPO) and not work.memory]
    parser.add_argument("--workloads", nargs="+", choices=names, default=list(ON_POLICY))
    parser.add_argument("--repeats", type=int, default=7)
    arguments = parser.parse_args()
    # Or a CPU would run the calls of one timing side by side.
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    for name in arguments.workloads:
        took = microseconds(WORKLOADS[name], arguments.repeats)
        if name == arguments.workloads[0]:
            print(row(["µs", *took]), row(["---"] * (1 + len(took))), sep="\n")
        print(row([name, *(f"{value:,.0f}" for value in took.values())]), flush=True)


if __name__ == "__main__":
    main()
