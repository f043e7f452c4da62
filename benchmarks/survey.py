"""Times every agent over many shapes, beside rejax and the limit that arithmetic sets."""

import argparse
import contextlib
import statistics
import tempfile
import timeit
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import jax

from benchmarks.off_policy import DQN, PQN, SAC, TD3
from benchmarks.sides import SIDES
from benchmarks.speed import add_lengths, row, scaled
from benchmarks.worker import Trainer, Worker
from benchmarks.workloads import PPO, Workload


@dataclass(frozen=True)
class Unmatched:
    """An agent that rejax lacks, with its general settings."""

    agent: str
    env: str
    updates: int
    memory: str | None = None
    seeds: int = 1

    @property
    def steps_per_seed(self) -> int:
        return self.jaxac_agent().planned_steps

    def jaxac_agent(self) -> Any:
        import jaxac

        memory = {"memory": self.memory} if self.memory else {}
        agent = getattr(jaxac, self.agent)(self.env, tuned=False, **memory)
        return agent.replace(total_steps=self.updates * agent.batch_steps)


def _ppo(num_envs: int, length: int, updates: int, env: str = "CartPole-v1", **rest: Any) -> PPO:
    passes = {"epochs": 4, "minibatches": 4, "learning_rate": 1e-3}
    return PPO(env, num_envs, length, updates=updates, **passes | rest)


ROWS: dict[str, Any] = {
    "1 environment": _ppo(1, 512, 250),
    "16 environments": _ppo(16, 32, 400),
    "160 environments": _ppo(160, 32, 80),
    "1,600 environments": _ppo(1600, 32, 8),
    "16,384 environments": _ppo(16_384, 32, 1),
    "3 seeds": _ppo(4, 128, 150, seeds=3),
    "25 seeds": _ppo(4, 128, 40, seeds=25),
    "256 seeds": _ppo(4, 128, 6, seeds=256),
    "width 32": _ppo(16, 128, 200, hidden=(32, 32)),
    "width 256": _ppo(16, 128, 20, hidden=(256, 256)),
    "width 512": _ppo(4, 128, 25, hidden=(512, 512)),
    "width 256, 8 seeds": _ppo(4, 128, 10, hidden=(256, 256), seeds=8),
    "37 × 53 steps, widths 100 and 50": _ppo(37, 53, 100, minibatches=1, hidden=(100, 50)),
    "1,009 × 30 steps, Acrobot": _ppo(1009, 30, 10, "Acrobot-v1", minibatches=6),
    "Pendulum": _ppo(64, 64, 80, "Pendulum-v1"),
    "MountainCar": _ppo(200, 40, 60, "MountainCar-v0", epochs=3, minibatches=5),
    "Reacher, width 128": _ppo(
        96, 50, 30, "Reacher-misc", epochs=5, minibatches=3, hidden=(128, 128)
    ),
    "Catch, one layer": _ppo(24, 20, 900, "Catch-bsuite", epochs=2, minibatches=2, hidden=(96,)),
    "DeepSea": _ppo(32, 24, 600, "DeepSea-bsuite", epochs=3, minibatches=2, hidden=(64, 32)),
    "Pong": _ppo(48, 48, 25, "Pong-misc", epochs=3, activation="relu"),
    "Asterix": _ppo(128, 32, 50, "Asterix-MinAtar", epochs=2, activation="relu"),
    "Freeway": _ppo(40, 64, 40, "Freeway-MinAtar", epochs=3, activation="relu"),
    "SpaceInvaders": _ppo(48, 100, 20, "SpaceInvaders-MinAtar", activation="relu"),
    "Breakout, CNN": _ppo(32, 32, 2, "Breakout-MinAtar", activation="relu", network="cnn"),
    "`dqn`, 100 environments": DQN("Acrobot-v1", num_envs=100, updates=3000),
    "`dqn`, Breakout": DQN("Breakout-MinAtar", num_envs=10, updates=1500),
    "`pqn`, 1,000 environments": PQN("Acrobot-v1", num_envs=1000, updates=12),
    "`sac`, width 256": SAC("Pendulum-v1", num_envs=1, updates=400, hidden=(256, 256)),
    "`td3`, 30 seeds": TD3("Pendulum-v1", num_envs=3, updates=100, seeds=30, batch_size=100),
    "`ppo`, GRU": Unmatched("ppo", "CartPole-v1", 50, memory="gru"),
    "`a2c`": Unmatched("a2c", "Acrobot-v1", 4000),
    "`td_actor_critic`": Unmatched("td_actor_critic", "Pendulum-v1", 15_000),
    "`reinforce`": Unmatched("reinforce", "CartPole-v1", 250),
    "`ddpg`": Unmatched("ddpg", "Pendulum-v1", 500),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--matching", default="", help="only the rows whose name has this text")
    add_lengths(parser)
    arguments = parser.parse_args()
    works = {
        name: scaled(work, arguments.scale)
        for name, work in ROWS.items()
        if arguments.matching in name
    }
    if not works:
        parser.error(f"no row has {arguments.matching!r} in its name")
    rate = _operations_a_second()
    columns = ["1,000 steps/s", *SIDES, "Limit", "Ratio", "Ratio of `train`"]
    print(row(columns), row(["---"] * len(columns)), sep="\n")
    for name, seconds in _medians(works, arguments.repeats):
        print(row([name, *_cells(works[name], seconds, rate)]), flush=True)
    print(f"\nA large matrix product ran at {rate / 1e9:,.0f} GFLOP/s.")


def _medians(works: Mapping[str, Workload], repeats: int) -> Iterator[tuple[str, dict[str, float]]]:
    """The sides compile together, and are timed in turns."""
    with tempfile.TemporaryDirectory() as cache, contextlib.ExitStack() as stack:
        first = next(iter(ROWS.values()))
        workers = {side: stack.enter_context(Worker(side, first, cache)) for side in SIDES}
        for name, work in works.items():
            sides = [side for side in SIDES if side != "rejax" or not isinstance(work, Unmatched)]
            calls = [workers[side].go_on_to(side, work) for side in sides]
            for call in [*calls, *(workers[side].call(Trainer.seconds) for side in sides)]:
                call.result()
            turns = [
                [workers[side].call(Trainer.seconds).result() for side in sides]
                for _ in range(repeats)
            ]
            medians = map(statistics.median, zip(*turns, strict=True))
            yield name, dict(zip(sides, medians, strict=True))


def _cells(work: Workload, seconds: dict[str, float], rate: float) -> list[str]:
    thousands = work.steps_per_seed * work.seeds / 1e3
    speeds = [f"{thousands / seconds[side]:,.1f}" if side in seconds else "" for side in SIDES]
    limit = ""
    if isinstance(work, PPO) and work.network == "mlp":
        limit = f"{rate / _operations_a_step(work) / 1e3:,.0f}"
    theirs, *ours = (seconds.get(side) for side in SIDES)
    return [*speeds, limit, *(f"{theirs / own:.2f}" if theirs else "" for own in ours)]


def _operations_a_step(work: PPO) -> float:
    """Of the matrix products. Acting and the critic's values add one forward pass."""
    agent = work.jaxac_agent()
    forward, first_layers = (
        agent.flops_per_sample / 3,
        4 * agent.env.observations.size * work.hidden[0],
    )
    # Observations need no gradient.
    return forward + work.epochs * (3 * forward - first_layers)


def _operations_a_second(side: int = 2048) -> float:
    matrix = jax.random.normal(jax.random.key(0), (side, side))
    seconds = min(timeit.repeat(lambda: (matrix @ matrix).block_until_ready(), number=1, repeat=9))
    return 2 * side**3 / seconds


if __name__ == "__main__":
    main()
