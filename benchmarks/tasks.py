"""Times whole runs of PPO at sizes that suit a GPU, and scores what they learned."""

import argparse
import statistics
import time
from typing import Any, NamedTuple

import jax
import numpy as np

import jaxac
from benchmarks.speed import row

_EPISODES = 256


class Task(NamedTuple):
    env: str
    settings: dict[str, Any]
    seeds: int = 1


_SMALL = {"num_envs": 4, "rollout_length": 128, "learning_rate": 2.5e-4, "total_steps": 500_224}
_WIDE = {"num_envs": 65_536, "rollout_length": 32, "minibatches": 8, "total_steps": 2**27}
_BREAKOUT = {
    "total_steps": 10_000_000,
    "num_envs": 256,
    "rollout_length": 64,
    "minibatches": 8,
    "learning_rate": 5e-3,
    "activation": "relu",
}
TASKS = {
    "65536-envs": Task("CartPole-v1", _WIDE),
    "65536-envs-bfloat16": Task("CartPole-v1", _WIDE | {"precision": "bfloat16"}),
    "2048-seeds": Task("CartPole-v1", _SMALL, seeds=2048),
    "breakout": Task("Breakout-MinAtar", _BREAKOUT),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--repeats", type=int, default=3, help="timed runs, each with a new key")
    arguments = parser.parse_args()
    columns = ["Task", "Million steps", "Seconds", "Million steps/s", "Return of each run"]
    print(row(columns), row(["---"] * len(columns)), sep="\n")
    for name in arguments.tasks:
        print(row([name, *measure(TASKS[name], arguments.repeats)]), flush=True)
    print(f"\n{jax.local_device_count()} × {jax.local_devices()[0].device_kind}")


def measure(task: Task, repeats: int) -> list[str]:
    agent = jaxac.ppo(task.env, tuned=False, **task.settings)

    def train(seed: int) -> jaxac.State:
        if task.seeds == 1:
            return jaxac.fit(agent, jax.random.key(seed), progress=False)[0]
        return jaxac.sweep(agent, jax.random.key(seed), seeds=task.seeds, progress=False).states

    def returns(state: jaxac.State) -> jax.Array:
        return jaxac.evaluate(agent, state, jax.random.key(repeats + 1), _EPISODES).returns

    score = jax.jit(returns if task.seeds == 1 else jax.vmap(returns))
    train(repeats)  # compiles
    seconds, scores = [], []
    for seed in range(repeats):
        started = time.perf_counter()
        state = jax.block_until_ready(train(seed))
        seconds.append(time.perf_counter() - started)
        scores.append(f"{np.mean(score(state)):.1f}")
    millions, median = agent.planned_steps * task.seeds / 1e6, statistics.median(seconds)
    return [f"{millions:,.0f}", f"{median:.2f}", f"{millions / median:.1f}", ", ".join(scores)]


if __name__ == "__main__":
    main()
