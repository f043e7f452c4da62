"""Times jaxac beside rejax on the same work, on whatever devices are present."""

import argparse
import contextlib
import dataclasses
import importlib.metadata
import statistics
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from benchmarks.kernels import Profile
from benchmarks.sides import SIDES
from benchmarks.worker import Trainer, Worker
from benchmarks.workloads import BASELINES, ON_POLICY, WORKLOADS, Workload

_PEER = "rejax"


@dataclasses.dataclass
class Result:
    name: str
    side: str
    work: Workload
    seconds: list[float]
    over_peer: float
    compile_seconds: float
    peak_bytes: int
    final_return: float
    devices: str
    cached_seconds: float | None = None
    profile: Profile | None = None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_arguments(parser, list(ON_POLICY), list(SIDES))
    parser.add_argument("--cached", action="store_true", help="time a cached compilation too")
    arguments = parser.parse_args()
    results = (
        result
        for name, work in chosen(arguments).items()
        for result in measure(
            {name: work},
            arguments.sides,
            arguments.repeats,
            arguments.cached,
            peer=BASELINES.get(name, _PEER),
        )
    )
    for line in table(results):
        print(line, flush=True)


def add_arguments(parser: argparse.ArgumentParser, workloads: list[str], sides: list[str]) -> None:
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=workloads)
    parser.add_argument("--sides", nargs="+", choices=SIDES, default=sides)
    add_lengths(parser)


def add_lengths(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--repeats", type=int, default=3, help="timed runs of each side")
    parser.add_argument("--scale", type=float, default=1.0, help="factor on each run's length")


def chosen(arguments: argparse.Namespace) -> dict[str, Workload]:
    return {name: scaled(WORKLOADS[name], arguments.scale) for name in arguments.workloads}


def scaled(work: Workload, factor: float) -> Workload:
    return dataclasses.replace(work, updates=max(round(work.updates * factor), 1))


def measure(
    works: Mapping[str, Workload],
    sides: Sequence[str],
    repeats: int,
    cached: bool = False,
    profiled: bool = False,
    peer: str = _PEER,
) -> Iterator[Result]:
    """Several `works` compile at the same time. Nothing else runs while one side is timed."""
    sides = list(dict.fromkeys([peer, *(side for side in sides if side != _PEER)]))
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:

        def start(name: str, side: str) -> Worker:
            cache = str(Path(folder, name, side))
            return stack.enter_context(Worker(side, works[name], cache))

        workers = {name: {side: start(name, side) for side in sides} for name in works}
        first = {}
        for side in sides:
            calls = {name: workers[name][side].call(Trainer.seconds) for name in works}
            first[side] = {name: call.result() for name, call in calls.items()}

        turns = {
            name: [
                {side: worker.call(Trainer.seconds).result() for side, worker in each.items()}
                for _ in range(repeats)
            ]
            for name, each in workers.items()
        }
        facts = {
            (name, side): [
                worker.call(method)
                for method in (Trainer.peak_bytes, Trainer.final_return, Trainer.devices)
            ]
            for name, each in workers.items()
            for side, worker in each.items()
        }
        facts = {key: [call.result() for call in calls] for key, calls in facts.items()}

        for (name, side), found in facts.items():
            work = works[name]
            warm, theirs = (statistics.median(t[s] for t in turns[name]) for s in (side, peer))
            seconds = [turn[side] for turn in turns[name]]
            result = Result(
                name, side, work, seconds, theirs / warm, first[side][name] - warm, *found
            )
            if cached:
                result.cached_seconds = start(name, side).call(Trainer.seconds).result() - warm
            if profiled and side != peer:
                result.profile = workers[name][side].call(Trainer.profile).result()
            yield result


def table(results: Iterator[Result] | Sequence[Result]) -> Iterator[str]:
    """Lines of Markdown, each as soon as its result is known."""
    seen: list[Result] = []
    for result in results:
        cached, steps = result.cached_seconds, result.work.steps_per_seed * result.work.seeds
        speeds = [steps / seconds / 1e3 for seconds in result.seconds]
        cells = {
            "Workload": result.name,
            "Side": result.side,
            "1,000 steps/s": f"{statistics.median(speeds):,.1f}",
            "Range": f"{min(speeds):,.1f}–{max(speeds):,.1f}",
            "Ratio": f"{result.over_peer:.2f}",
            "Compile (s)": f"{result.compile_seconds:.1f}",
            **({} if cached is None else {"Cached (s)": f"{cached:.1f}"}),
            "Peak MB": f"{result.peak_bytes / 1e6:,.0f}",
            "Return": f"{result.final_return:.1f}",
        }
        if not seen:
            yield from map(row, (cells, ["---"] * len(cells)))
        yield row(cells.values())
        seen.append(result)

    yield ""
    for side, devices in {r.side: r.devices for r in seen if r.side.startswith("jaxac")}.items():
        mean = statistics.geometric_mean(r.over_peer for r in seen if r.side == side)
        yield f"{side} on {devices}: {mean:.2f} times its baseline in the geometric mean"
    yield ", ".join(f"{name} {importlib.metadata.version(name)}" for name in ("jax", "rejax"))


def row(cells: Sequence[str]) -> str:
    return "| " + " | ".join(cells) + " |"


if __name__ == "__main__":
    main()
