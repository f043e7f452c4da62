"""Trains each agent with its default settings, and prints its returns and its speed."""

import argparse
import statistics
import time

import jax

import jaxac
from jaxac import envs
from jaxac.agents import AGENTS

_ENVS = ["CartPole-v1", "Acrobot-v1", "Pendulum-v1"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agents", nargs="+", choices=AGENTS, default=list(AGENTS))
    parser.add_argument("--envs", nargs="+", default=_ENVS)
    parser.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_args()
    jaxac.use_cpu_cores()

    print("| Agent | Environment | Median return | Worst | Best | 1,000 steps/s | Longest (s) |")
    print("|---|---|---|---|---|---|---|")
    for name in arguments.agents:
        for env in arguments.envs:
            if not isinstance(envs.make(env).actions, AGENTS[name].action_spaces):
                continue
            agent = AGENTS[name].create(env)
            returns, speeds, seconds = zip(
                *(_run(agent, seed) for seed in range(arguments.seeds)), strict=True
            )
            figures = (
                statistics.median(returns),
                min(returns),
                max(returns),
                statistics.median(speeds),
                max(seconds),
            )
            print(
                f"| `{name}` | {env} | " + " | ".join(f"{x:,.0f}" for x in figures) + " |",
                flush=True,
            )


def _run(agent: jaxac.Agent, seed: int) -> tuple[float, float, float]:
    """The mean return, thousands of steps a second, and seconds. The first seed also compiles."""
    train_key, eval_key = jax.random.split(jax.random.key(seed))
    started = time.perf_counter()
    state, metrics = jaxac.fit(agent, train_key, progress=False)
    seconds = time.perf_counter() - started
    speed = float(metrics["step"][-1]) / seconds / 1e3
    return float(jaxac.evaluate(agent, state, eval_key, 1000).returns.mean()), speed, seconds


if __name__ == "__main__":
    main()
