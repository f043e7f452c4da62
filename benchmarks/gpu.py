"""On a GPU: runs its tests, times jaxac beside rejax, profiles it, and times whole tasks."""

import argparse
import os
import statistics
import subprocess
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from benchmarks import speed
from benchmarks.workloads import GPU
from jaxac.gpu.tactics import SWITCH

_PARTS = ("tests", "speed", "tasks")
_TOP_KERNELS = 12


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="a folder for the results")
    parser.add_argument("--parts", nargs="+", choices=_PARTS, default=_PARTS)
    speed.add_arguments(parser, list(GPU), ["jaxac"])
    arguments = parser.parse_args()
    out = arguments.out
    os.environ.setdefault(SWITCH, "1")
    out.mkdir(parents=True, exist_ok=True)

    failures = 0
    if "tests" in arguments.parts:
        failures += _module(out / "tests.txt", "pytest", "-q", "-n", "auto", "tests/gpu")
    if "speed" in arguments.parts:
        results = list(
            speed.measure(
                speed.chosen(arguments), arguments.sides, arguments.repeats, profiled=True
            )
        )
        _write(out / "speed.md", speed.table(results))
        profiled = [result for result in results if result.profile]
        _write(out / "profile.md", _profile_table(profiled))
        (out / "kernels.txt").write_text("\n".join(_kernel_lists(profiled)), "utf-8")
    if "tasks" in arguments.parts:
        failures += _module(out / "tasks.md", "benchmarks.tasks")
    sys.exit(bool(failures))


def _module(path: Path, *command: str) -> bool:
    """Whether it failed."""
    done = subprocess.run([sys.executable, "-m", *command], stdout=subprocess.PIPE, text=True)
    _write(path, done.stdout.splitlines())
    return done.returncode != 0


def _write(path: Path, lines: Iterable[str]) -> None:
    text = "".join(f"{line}\n" for line in lines)
    path.write_text(text, "utf-8")
    print(text, flush=True)


def _profile_table(results: list[speed.Result]) -> Iterator[str]:
    """For one update. The time between kernels is that of a run with no profiler, less theirs."""
    columns = ["Workload", "Side", "Kernels", "In kernels (µs)", "Between them (µs)"]
    yield from map(speed.row, (columns, ["---"] * len(columns)))
    for result in results:
        launches, busy = (counter.total() for counter in result.profile)
        figures = launches, busy, 1e6 * statistics.median(result.seconds) - busy
        cells = (f"{figure / result.work.updates:,.0f}" for figure in figures)
        yield speed.row([result.name, result.side, *cells])


def _kernel_lists(results: list[speed.Result]) -> Iterator[str]:
    for result in results:
        yield f"{result.name}, {result.side}: microseconds and launches in one update"
        launches, microseconds = result.profile
        for name, total in microseconds.most_common(_TOP_KERNELS):
            time, count = (x / result.work.updates for x in (total, launches[name]))
            yield f"{time:10.1f} {count:7.1f}  {name[:80]}"


if __name__ == "__main__":
    main()
