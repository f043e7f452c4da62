"""What a run folder and a logger cost a warm `fit`, and whether memory grows with the steps.

python -m benchmarks.overhead [--agent ppo] [--env CartPole-v1] [--total-steps N] [--num-envs N]
"""

import argparse
import json
import resource
import statistics
import subprocess
import sys
import tempfile
import time

import jax

import jaxac
from jaxac.agents import AGENTS
from jaxac.host.call import CHECKPOINT_SECONDS


def seconds(agent: jaxac.Agent, checkpoint_seconds: float | None) -> float:
    """Of one `fit`. With `checkpoint_seconds`, it has a new folder and a logger."""
    with tempfile.TemporaryDirectory() as folder:
        kept = {"run_dir": folder, "checkpoint_seconds": checkpoint_seconds, "callback": [].append}
        keywords = {} if checkpoint_seconds is None else kept
        started = time.perf_counter()
        jax.block_until_ready(jaxac.fit(agent, jax.random.key(0), progress=False, **keywords))
        return time.perf_counter() - started


def report_time(agent: jaxac.Agent, checkpoint_seconds: float, repeats: int) -> None:
    seconds(agent, checkpoint_seconds)
    # In turns, so that a drift in the machine's speed meets both.
    pairs = [(seconds(agent, None), seconds(agent, checkpoint_seconds)) for _ in range(repeats)]
    bare, kept = map(statistics.median, zip(*pairs, strict=True))
    extra = sorted(with_folder / without - 1 for without, with_folder in pairs)
    print(
        f"{bare:.3f} s bare, {kept:.3f} s with a folder and a logger: "
        f"{statistics.median(extra):+.1%} (from {extra[0]:+.1%} to {extra[-1]:+.1%})"
    )


def peak_megabytes() -> dict[str, float]:
    unit = 1 if sys.platform == "darwin" else 1024
    peaks = {"host": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit}
    if stats := jax.local_devices()[0].memory_stats():
        peaks["device"] = stats["peak_bytes_in_use"]
    return {name: round(size / 1e6, 1) for name, size in peaks.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agent", default="ppo", choices=AGENTS)
    parser.add_argument("--env", default="CartPole-v1")
    parser.add_argument("--total-steps", type=float, default=1e6)
    parser.add_argument("--num-envs", type=int)
    parser.add_argument("--checkpoint-seconds", type=float, default=CHECKPOINT_SECONDS)
    parser.add_argument("--repeats", type=int, default=7)
    parser.add_argument("--only", choices=["time", "memory"])
    parser.add_argument("--times", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()

    jaxac.use_cpu_cores()
    # Each peak needs a process of its own, before this one takes the accelerator's memory.
    for times in (1, 10) if options.only != "time" and not options.times else ():
        command = [sys.executable, "-m", __spec__.name, *sys.argv[1:], "--times", str(times)]
        subprocess.run(command, check=True)
    if options.only == "memory" and not options.times:
        return

    shape = {"num_envs": options.num_envs} if options.num_envs else {}
    steps = int(options.total_steps) * (options.times or 1)
    agent = AGENTS[options.agent].create(options.env, tuned=False, total_steps=steps, **shape)
    if options.times:
        seconds(agent, options.checkpoint_seconds)
        print(f"peak MB over {steps:,} steps: {json.dumps(peak_megabytes())}")
    else:
        report_time(agent, options.checkpoint_seconds, options.repeats)


if __name__ == "__main__":
    main()
