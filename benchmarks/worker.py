"""One side of one workload, in a process of its own."""

import multiprocessing
import os
import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import Future, ProcessPoolExecutor
from typing import Any

import jax

from benchmarks import kernels
from benchmarks.baselines import ALL_SIDES
from benchmarks.sides import Side
from benchmarks.workloads import Workload


class Worker(ProcessPoolExecutor):
    """Calls methods of a `Trainer` that lives in another process."""

    def __init__(self, side: str, work: Workload, cache: str) -> None:
        super().__init__(1, multiprocessing.get_context("spawn"), _start, (side, work, cache))

    def go_on_to(self, side: str, work: Workload) -> Future[None]:
        """Other work, with no new process to wait for."""
        return self.submit(_set_up, side, work)

    def call(self, method: Callable[..., Any]) -> Future[Any]:
        return self.submit(_call, method)


class Trainer:
    def __init__(self, side: Side) -> None:
        self.side, self.trained = side, None

    def seconds(self) -> float:
        """Of one whole run. The first one includes compilation."""
        self.trained = None
        started = time.perf_counter()
        self.trained = jax.block_until_ready(self.side.train())
        return time.perf_counter() - started

    def final_return(self) -> float:
        return self.side.score(self.trained)

    def profile(self) -> kernels.Profile:
        return kernels.profile(self.side.train)

    def peak_bytes(self) -> int:
        if memory := jax.local_devices()[0].memory_stats():
            return memory["peak_bytes_in_use"]
        unit = 1 if sys.platform == "darwin" else 1024
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit

    def devices(self) -> str:
        return f"{jax.local_device_count()} × {jax.local_devices()[0].device_kind}"


_trainer: Trainer


def _start(side: str, work: Workload, cache: str) -> None:
    # The sides share a GPU, so none may claim most of its memory.
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    jax.config.update("jax_compilation_cache_dir", cache)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    _set_up(side, work)


def _set_up(side: str, work: Workload) -> None:
    global _trainer
    jax.clear_caches()
    _trainer = Trainer(ALL_SIDES[side](work))


def _call(method: Callable[..., Any]) -> Any:
    return method(_trainer)
