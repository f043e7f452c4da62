"""Measures one side on one workload, in a process of its own, and prints JSON."""

import json
import resource
import sys
import time
from typing import Any

import jax

from benchmarks.sides import SIDES
from benchmarks.workloads import Workload


def measure(side: str, work: Workload) -> dict[str, Any]:
    train, score = SIDES[side](work)
    seconds = []
    for _ in range(2):
        started = time.perf_counter()
        trained = jax.block_until_ready(train())
        seconds.append(time.perf_counter() - started)
    first, warm = seconds
    device = jax.local_devices()[0]
    return {
        "steps_per_second": work.steps_per_seed * work.seeds / warm,
        "compile_seconds": first - warm,
        "peak_megabytes": _peak_bytes(device) / 1e6,
        "final_return": score(trained),
        "devices": f"{jax.local_device_count()} × {device.device_kind}",
    }


def _peak_bytes(device: Any) -> int:
    if memory := device.memory_stats():
        return memory["peak_bytes_in_use"]
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


if __name__ == "__main__":
    print(json.dumps(measure(sys.argv[1], Workload(**json.loads(sys.argv[2])))))
