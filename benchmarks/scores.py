"""Trains agents with their default settings, and prints their returns beside published ones."""

import argparse
import math
import statistics
import time
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

import jaxac
from benchmarks.speed import row
from jaxac.agents import AGENTS
from jaxac.envs.spaces import Discrete

# Tuning used only seeds below this.
FIRST_SEED = 1000


class Task(NamedTuple):
    agent: str = "ppo"
    published: str = ""  # docs/scores.md gives the sources
    target: float | None = None


TASKS = {
    "CartPole-v1": Task("ppo", "500", 495),
    "Acrobot-v1": Task("ppo", "-69", -80),
    "MountainCar-v0": Task("dqn", "-101", -110),
    "MountainCarContinuous-v0": Task("sac", "94.7", 93),
    "Pendulum-v1": Task("sac", "-144", -160),
    "Catch-bsuite": Task("ppo", "1", 0.99),
    "MemoryChain-bsuite": Task("ppo", "1", 0.99),
    "FourRooms-misc": Task("ppo", "1", 0.99),
    "Asterix-MinAtar": Task("pqn", "18.7", 19),
    "Breakout-MinAtar": Task("ppo", "83.6", 84),
    "Freeway-MinAtar": Task("pqn", "65.1", 65),
    "SpaceInvaders-MinAtar": Task("ppo", "167.1", 170),
}
# The general settings were chosen on CartPole, Acrobot and Pendulum.
HELD_OUT = [
    "Catch-bsuite",
    "DeepSea-bsuite",
    "DiscountingChain-bsuite",
    "UmbrellaChain-bsuite",
    "FourRooms-misc",
    "Reacher-misc",
    "MountainCar-v0",
    "MountainCarContinuous-v0",
]


class Run(NamedTuple):
    sampled: float
    greedy: float
    steps: int
    cpu_seconds: float


class Uniform(jaxac.Agent):
    """Acts at random."""

    batch_steps = 1

    def init(self, key: jax.Array) -> jaxac.State:
        return jaxac.State(params=None, opt_state=None, envs=None)

    def act(self, state: Any, obs: Any, key: jax.Array, carry: Any = None, greedy: bool = False):
        size = self.env.actions.size
        if isinstance(self.env.actions, Discrete):
            sample = jax.random.randint(key, (), 0, size)
        else:
            sample = jax.random.uniform(key, (size,), jnp.float32, -1, 1)
        return self.env.to_action(sample, self.env_params), carry


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--envs", nargs="+", help="by default, all that have a target")
    parser.add_argument("--agents", nargs="+", choices=AGENTS, help="by default, each task's own")
    parser.add_argument("--seeds", type=int, help="by default 10, or 3 for MinAtar")
    parser.add_argument("--first-seed", type=int, default=FIRST_SEED)
    parser.add_argument(
        "--general", action="store_true", help="ppo with tuned=False, beside a random policy"
    )
    arguments = parser.parse_args()

    columns = ["Task", "Agent", "Seeds", "Steps", "CPU seconds", "Sampled", "Worst seed", "Greedy"]
    columns += ["Random"] if arguments.general else ["Published", "Target", "Result"]
    print(row(columns), row(["---"] * len(columns)), sep="\n", flush=True)
    for env in arguments.envs or (HELD_OUT if arguments.general else TASKS):
        task = Task() if arguments.general else TASKS.get(env, Task())
        count = arguments.seeds or (3 if _is_costly(env) else 10)
        seeds = range(arguments.first_seed, arguments.first_seed + count)
        for name in arguments.agents or [task.agent]:
            runs = measure(AGENTS[name].create(env, tuned=not arguments.general), seeds)
            beside = [_figure(random_return(env))] if arguments.general else verdict(task, runs)
            print(row([env, f"`{name}`", *_cells(runs), *beside]), flush=True)


def measure(agent: jaxac.Agent, seeds: range) -> list[Run]:
    """Each run's last state is evaluated. Its time leaves that out, and compilation too."""
    train = jax.jit(jaxac.train).lower(agent, jax.random.key(0)).compile()

    def run(seed: int) -> Run:
        train_key, eval_key = jax.random.split(jax.random.key(seed))
        started = time.process_time()
        state, _ = jax.block_until_ready(train(agent, train_key))
        seconds = time.process_time() - started
        returns = (_mean_return(agent, state, eval_key, greedy) for greedy in (False, True))
        return Run(*returns, int(state.steps.on_host()), seconds)

    return [run(seed) for seed in seeds]


def random_return(env: str) -> float:
    agent, key = Uniform.create(env), jax.random.key(0)
    return _mean_return(agent, jaxac.init(agent, key), key, greedy=False)


def verdict(task: Task, runs: list[Run]) -> list[str]:
    """A target counts as reached only by both ways of acting."""
    if task.target is None:
        return ["", "", ""]
    scores = jaxac.interquartile_mean([[r.sampled for r in runs], [r.greedy for r in runs]]).iqm
    result = "reached" if (scores >= task.target).all() else "**miss**"
    return [task.published, f"{task.target:g}", result]


def _mean_return(agent: jaxac.Agent, state: jaxac.State, key: jax.Array, greedy: bool) -> float:
    episodes = 128 if _is_costly(agent.env.name) else 1000
    return float(jaxac.evaluate(agent, state, key, episodes, greedy).returns.mean())


def _is_costly(env: str) -> bool:
    return env.endswith("MinAtar")


def _cells(runs: list[Run]) -> list[str]:
    sampled, greedy, steps, seconds = zip(*runs, strict=True)
    return [
        str(len(runs)),
        f"{statistics.median(steps):,.0f}",
        f"{statistics.median(seconds):.2f}",
        _interval(sampled),
        _figure(min(sampled)),
        _interval(greedy),
    ]


def _interval(scores: tuple[float, ...]) -> str:
    mean, low, high = jaxac.interquartile_mean(scores)
    return _figure(mean) + ("" if math.isnan(low) else f" ({_figure(low)}, {_figure(high)})")


def _figure(score: float) -> str:
    return f"{score:.3f}" if abs(score) < 10 else f"{score:.1f}"


if __name__ == "__main__":
    main()
