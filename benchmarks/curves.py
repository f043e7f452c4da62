"""Draws the README's picture: learning curves with default settings."""

import argparse

import jax
import matplotlib.pyplot as plt

import jaxac
from benchmarks.scores import FIRST_SEED

RUNS = {
    "CartPole-v1": "ppo",
    "Pendulum-v1": "sac",
    "MountainCar-v0": "dqn",
    "MemoryChain-bsuite": "ppo",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", default="docs/learning-curves.png")
    parser.add_argument("--seeds", type=int, default=10)
    arguments = parser.parse_args()

    figure, axes = plt.subplots(1, len(RUNS), figsize=(11, 2.6), layout="constrained")
    for ax, (env, name) in zip(axes, RUNS.items(), strict=True):
        agent = getattr(jaxac, name)(env)
        runs = jaxac.sweep(agent, jax.random.key(FIRST_SEED), seeds=arguments.seeds, progress=False)
        jaxac.plots.learning_curves(runs, ax=ax).set(
            title=f"{name} on {env.partition('-')[0]}", ylabel=""
        )
    axes[0].set_ylabel("return while training")
    figure.savefig(arguments.out, dpi=110)


if __name__ == "__main__":
    main()
