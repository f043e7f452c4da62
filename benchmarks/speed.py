"""Times jaxac beside rejax on the same work, on whatever devices are present."""

import argparse
import dataclasses
import importlib.metadata
import json
import os
import statistics
import subprocess
import sys
import tempfile
from typing import Any

from benchmarks.sides import SIDES
from benchmarks.workloads import WORKLOADS, Workload

_PEER = "rejax"
_COLUMNS = (
    "Workload",
    "Side",
    "1,000 steps/s",
    "Range",
    "Over rejax",
    "Compile (s)",
    "Cached (s)",
    "Peak MB",
    "Return",
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--repeats", type=int, default=3, help="cold processes for each side")
    parser.add_argument("--scale", type=float, default=1.0, help="factor on each run's length")
    arguments = parser.parse_args()

    _print_row(*_COLUMNS)
    _print_row(*["---"] * len(_COLUMNS))
    ratios: dict[str, list[float]] = {side: [] for side in SIDES}
    for name in arguments.workloads:
        updates = max(round(WORKLOADS[name].updates * arguments.scale), 1)
        work = dataclasses.replace(WORKLOADS[name], updates=updates)
        cold, cached = _measure_in_turns(work, arguments.repeats)
        for side, runs in cold.items():
            speeds = [run["steps_per_second"] / 1e3 for run in runs]
            speed = _median(runs, "steps_per_second")
            ratios[side].append(speed / _median(cold[_PEER], "steps_per_second"))
            _print_row(
                name,
                side,
                f"{speed / 1e3:,.0f}",
                f"{min(speeds):,.0f}–{max(speeds):,.0f}",
                f"{ratios[side][-1]:.2f}",
                f"{_median(runs, 'compile_seconds'):.1f}",
                f"{cached[side]['compile_seconds']:.1f}",
                f"{_median(runs, 'peak_megabytes'):,.0f}",
                f"{_median(runs, 'final_return'):.1f}",
            )

    print()
    for side in [side for side in SIDES if side != _PEER]:
        mean, devices = statistics.geometric_mean(ratios[side]), cached[side]["devices"]
        print(f"{side} on {devices}: {mean:.2f} times rejax in the geometric mean")
    print(", ".join(f"{name} {importlib.metadata.version(name)}" for name in ("jax", "rejax")))


def _measure_in_turns(work: Workload, repeats: int) -> tuple[dict[str, Any], dict[str, Any]]:
    """Each side's runs with an empty compilation cache, and one more with the last one's cache."""
    cold: dict[str, Any] = {side: [] for side in SIDES}
    with tempfile.TemporaryDirectory() as folder:
        for repeat in range(repeats):
            caches = {side: os.path.join(folder, f"{side} {repeat}") for side in SIDES}
            for side in SIDES:
                cold[side].append(_measure(side, work, caches[side]))
        return cold, {side: _measure(side, work, caches[side]) for side in SIDES}


def _measure(side: str, work: Workload, cache: str) -> dict[str, Any]:
    command = [
        sys.executable,
        "-m",
        "benchmarks.worker",
        side,
        json.dumps(dataclasses.asdict(work)),
    ]
    settings = {
        "JAX_COMPILATION_CACHE_DIR": cache,
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    done = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{side} failed on {work}:\n{done.stderr}")
    return json.loads(done.stdout.splitlines()[-1])


def _median(runs: list[dict[str, Any]], name: str) -> float:
    return statistics.median(run[name] for run in runs)


def _print_row(*cells: str) -> None:
    print("| " + " | ".join(cells) + " |", flush=True)


if __name__ == "__main__":
    main()
