"""Times runs beside the same runs with ten times the environments, seeds or steps."""

import argparse
import dataclasses
import statistics
import tempfile
from typing import Any

from benchmarks.off_policy import DQN
from benchmarks.sides import SIDES
from benchmarks.speed import add_lengths, row, scaled
from benchmarks.worker import Trainer, Worker
from benchmarks.workloads import PPO, Workload

_PPO = PPO("CartPole-v1", 4, 128, 4, 4, updates=20, learning_rate=1e-3)
# What grows, and the smaller run.
ROWS: dict[str, tuple[str, Any]] = {
    "160 environments": ("num_envs", dataclasses.replace(_PPO, num_envs=160, rollout_length=32)),
    "1,600 environments": (
        "num_envs",
        dataclasses.replace(_PPO, num_envs=1600, rollout_length=32, updates=3),
    ),
    "4 seeds": ("seeds", dataclasses.replace(_PPO, seeds=4, updates=50)),
    "26 seeds": ("seeds", dataclasses.replace(_PPO, seeds=26, updates=15)),
    "102,400 steps": ("updates", dataclasses.replace(_PPO, updates=200)),
    "24,000 steps of `dqn`": ("updates", DQN("CartPole-v1", num_envs=8, updates=3000)),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--matching", default="", help="only the rows whose name has this text")
    add_lengths(parser)
    arguments = parser.parse_args()
    columns = ["Ten times", *SIDES]
    print(row(columns), row(["---"] * len(columns)), sep="\n")
    for name, (grows, work) in ROWS.items():
        if arguments.matching in name:
            small = scaled(work, arguments.scale)
            large = dataclasses.replace(small, **{grows: 10 * getattr(small, grows)})
            ratios = (_ratio(side, small, large, arguments.repeats) for side in SIDES)
            print(row([name, *(f"{ratio:.1f}" for ratio in ratios)]), flush=True)


def _ratio(side: str, small: Workload, large: Workload, repeats: int) -> float:
    """Of the times, as the median over turns."""
    with (
        tempfile.TemporaryDirectory() as cache,
        Worker(side, small, cache) as short,
        Worker(side, large, cache) as long,
    ):
        for compiling in [worker.call(Trainer.seconds) for worker in (short, long)]:
            compiling.result()
        return statistics.median(
            long.call(Trainer.seconds).result() / short.call(Trainer.seconds).result()
            for _ in range(repeats)
        )


if __name__ == "__main__":
    main()
