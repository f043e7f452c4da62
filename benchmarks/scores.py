"""Trains each agent with its default settings, and prints its returns and its speed."""

import argparse
import statistics
import time

import jax

import jaxac
from jaxac.agents import AGENTS

_ENVS = ["CartPole-v1", "Acrobot-v1", "Pendulum-v1"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agents", nargs="+", choices=AGENTS, default=list(AGENTS))
    parser.add_argument("--envs", nargs="+", default=_ENVS)
    parser.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_args()
    jaxac.use_cpu_cores()

    print("| Agent | Environment | Median return | Worst | Best | 1,000 steps/s |")
    print("|---|---|---|---|---|---|")
    for name in arguments.agents:
        for env in arguments.envs:
            agent = AGENTS[name].create(env)
            returns, speeds = zip(
                *(_run(agent, seed) for seed in range(arguments.seeds)), strict=True
            )
            figures = (
                statistics.median(returns),
                min(returns),
                max(returns),
                statistics.median(speeds),
            )
            print(
                f"| `{name}` | {env} | " + " | ".join(f"{x:,.0f}" for x in figures) + " |",
                flush=True,
            )


def _run(agent: jaxac.Agent, seed: int) -> tuple[float, float]:
    """The mean return, and thousands of steps a second. The first seed's includes compilation."""
    train_key, eval_key = jax.random.split(jax.random.key(seed))
    started = time.perf_counter()
    state, metrics = jaxac.fit(agent, train_key, progress=False)
    speed = float(metrics["step"][-1]) / (time.perf_counter() - started) / 1e3
    return float(jaxac.evaluate(agent, state, eval_key, 1000).returns.mean()), speed


if __name__ == "__main__":
    main()
