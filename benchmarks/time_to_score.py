"""Times jaxac and rejax, each with its own tuned settings, until they first reach a return."""

import argparse
import importlib.metadata
import multiprocessing
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple

import jax

from benchmarks.racers import RACERS, RACES, Racer
from benchmarks.scores import FIRST_SEED
from benchmarks.speed import row


class Finish(NamedTuple):
    """A run that never reaches the goal has its whole time and steps."""

    seconds: float
    steps: int
    reached: bool


class Result(NamedTuple):
    finishes: list[Finish]
    compile_seconds: float

    @property
    def seconds(self) -> float:
        return statistics.median(finish.seconds for finish in self.finishes)

    @property
    def cold_seconds(self) -> float:
        return self.seconds + self.compile_seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--envs", nargs="+", choices=RACES, default=list(RACES))
    parser.add_argument("--seeds", type=int, help="by default 11, or 5 for MinAtar")
    arguments = parser.parse_args()

    columns = ["Task", "Goal", "Side", "Reached", "Steps", "Seconds", "Range", "Over rejax"]
    columns += ["With compilation", "Over rejax"]
    print(row(columns), row(["---"] * len(columns)), sep="\n", flush=True)
    ratios = []
    for env in arguments.envs:
        results = {side: _in_own_process(side, env, arguments.seeds) for side in RACERS}
        for side, result in results.items():
            cells = _cells(result, results["rejax"])
            print(row([env, f"{RACES[env].goal:g}", side, *cells]), flush=True)
        ratios.append(_ratios(results["jaxac"], results["rejax"]))

    warm, cold = map(statistics.geometric_mean, zip(*ratios, strict=True))
    print(f"\nIn the geometric mean, jaxac takes {warm:.2f} of rejax's time,", end=" ")
    print(f"and {cold:.2f} with compilation.")
    print(", ".join(f"{name} {importlib.metadata.version(name)}" for name in ("jax", "rejax")))


def measure(side: str, env: str, seeds: int | None) -> Result:
    jax.config.update("jax_enable_compilation_cache", False)
    race = RACES[env]
    racer = RACERS[side](env, race)

    def two_legs(key: jax.Array) -> Any:
        # The second compiles again if the first changed the state's types.
        return racer.leg(racer.leg(racer.start(key)))

    cold, warm = (_timed(two_legs, jax.random.key(0))[1] for _ in range(2))
    keys = (jax.random.key(FIRST_SEED + seed) for seed in range(seeds or race.seeds))
    return Result([run_to(race.goal, racer, key) for key in keys], cold - warm)


def run_to(goal: float, racer: Racer, key: jax.Array) -> Finish:
    """The clock runs for the first state and for training, and stops for each evaluation."""
    train_key, eval_key = jax.random.split(key)
    state, total = _timed(racer.start, train_key)
    for leg in range(1, racer.legs + 1):
        state, seconds = _timed(racer.leg, state)
        total += seconds
        if racer.mean_return(state, jax.random.fold_in(eval_key, leg)) >= goal:
            return Finish(total, leg * racer.steps_in_leg, reached=True)
    return Finish(total, racer.legs * racer.steps_in_leg, reached=False)


def _in_own_process(*arguments: Any) -> Result:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(measure, *arguments).result()


def _timed(function: Callable[[Any], Any], argument: Any) -> tuple[Any, float]:
    started = time.perf_counter()
    result = jax.block_until_ready(function(argument))
    return result, time.perf_counter() - started


def _ratios(result: Result, peer: Result) -> tuple[float, float]:
    return result.seconds / peer.seconds, result.cold_seconds / peer.cold_seconds


def _cells(result: Result, peer: Result) -> list[str]:
    seconds, steps, reached = zip(*result.finishes, strict=True)
    warm, cold = _ratios(result, peer)
    return [
        f"{sum(reached)} of {len(reached)}",
        f"{statistics.median(steps):,.0f}",
        f"{result.seconds:.3f}",
        f"{min(seconds):.3f}–{max(seconds):.3f}",
        f"{warm:.2f}",
        f"{result.cold_seconds:.1f}",
        f"{cold:.2f}",
    ]


if __name__ == "__main__":
    main()
