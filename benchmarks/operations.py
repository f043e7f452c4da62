"""Times all that is not training: importing, starting a command, evaluating, saving and loading."""

import argparse
import functools
import os
import statistics
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable, Iterator
from typing import Any

import jax

import jaxac
from benchmarks.sides import rejax_algorithm
from benchmarks.speed import row
from benchmarks.workloads import PPO

# Its name, then jaxac's way, and any way of rejax's. The first call of each is not timed.
Operation = tuple[str, Callable[[], Any], Callable[[], Any] | None]

_UNTIL_FIRST_UPDATE = """
import os, jaxac.cli, jaxac.host.progress
jaxac.host.progress.Progress.advance = lambda *_: os._exit(0)
jaxac.cli.main(["train", "ppo", "CartPole-v1", "--no-progress"])
raise SystemExit("no update was seen")
"""


def starting() -> Iterator[Operation]:
    def python(code: str, cache: str = "") -> None:
        environment = os.environ | {"XDG_CACHE_HOME": cache}
        subprocess.run([sys.executable, "-c", code], env=environment, check=True)

    def cold() -> None:
        with tempfile.TemporaryDirectory() as cache:
            python(_UNTIL_FIRST_UPDATE, cache)

    yield (
        "Start Python, import, and make a PPO agent",
        lambda: python("import jaxac; jaxac.ppo('CartPole-v1')"),
        lambda: python("import rejax; rejax.PPO.create(env='CartPole-v1')"),
    )
    yield "`jaxac train ppo CartPole-v1`, to the end of its first update", cold, None
    with tempfile.TemporaryDirectory() as cache:
        yield "The same command again", lambda: python(_UNTIL_FIRST_UPDATE, cache), None


def evaluating() -> Iterator[Operation]:
    """On Pendulum, where every episode is equally long."""
    import rejax.evaluate

    work, key = PPO("Pendulum-v1", 4, 128, 1, 1, 1, 1e-3), jax.random.key(0)
    agent, peer = work.jaxac_agent(), rejax_algorithm(work)
    state, act = jaxac.init(agent, key), peer.make_act(peer.init_state(key))
    for episodes in (128, 10_000):
        theirs = act, key, peer.env, peer.env_params, episodes, 200
        yield (
            f"Evaluate {episodes:,} episodes of Pendulum",
            functools.partial(jaxac.evaluate, agent, state, key, episodes),
            functools.partial(rejax.evaluate.evaluate, *theirs),
        )


def storing() -> Iterator[Operation]:
    """A checkpoint's time is that of a `fit` that does little else."""
    filling = {"total_steps": 200_000, "warmup_steps": 199_000, "num_envs": 1000, "batch_size": 1}
    agents = {
        "PPO": jaxac.ppo("CartPole-v1", tuned=False, total_steps=1024),
        "DQN with 100,000 frames of Breakout": jaxac.dqn(
            "Breakout-MinAtar", tuned=False, buffer_size=100_000, network="mlp", **filling
        ),
    }

    def fit(agent: jaxac.Agent, folder: str | None) -> Any:
        return jaxac.fit(agent, jax.random.key(0), run_dir=folder, progress=False)

    def fit_anew(agent: jaxac.Agent) -> Any:
        with tempfile.TemporaryDirectory() as folder:
            return fit(agent, folder)

    for name, agent in agents.items():
        yield f"A short `fit` of {name}", functools.partial(fit, agent, None), None
        yield "The same, saved to a folder", functools.partial(fit_anew, agent), None
        with tempfile.TemporaryDirectory() as folder:
            fit(agent, folder)
            yield "Load it", functools.partial(jaxac.load, folder), None


PARTS = {"starting": starting, "evaluating": evaluating, "storing": storing}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()

    def seconds(function: Callable[[], Any]) -> float:
        return timeit.timeit(lambda: jax.block_until_ready(function()), number=1)

    print(row(["Seconds", "jaxac", "rejax"]), row(["---"] * 3), sep="\n")
    for name, *sides in (operation for part in arguments.parts for operation in PARTS[part]()):
        _, *turns = (
            [seconds(side) for side in sides if side] for _ in range(1 + arguments.repeats)
        )
        cells = [f"{statistics.median(times):.3g}" for times in zip(*turns, strict=True)]
        print(row([name, *cells, ""][:3]), flush=True)


if __name__ == "__main__":
    main()
