"""The options with which XLA compiles a chunk of training, which a nested `train` cannot set."""

import os

from jax.sharding import Mesh

from jaxac.agents import Agent

Options = dict[str, str | int]

_WIDE_VECTORS: Options = {"xla_cpu_prefer_vector_width": 512}
# Reusing buffers puts operations in one order, so that XLA hands none to another thread.
_IN_ORDER: Options = {"xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"}
_NO_DIVIDED_LOOPS: Options = {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}


def options_for(agent: Agent, platform: str, mesh: Mesh | None, is_batch: bool) -> Options:
    """Those that `XLA_FLAGS` does not set already."""
    options = _for_cpu(agent, mesh, is_batch) if platform == "cpu" else {}
    return {name: x for name, x in options.items() if name not in os.environ.get("XLA_FLAGS", "")}


def _for_cpu(agent: Agent, mesh: Mesh | None, is_batch: bool) -> Options:
    if mesh is not None and mesh.size > 1:
        # Each core has a device's work already.
        return _WIDE_VECTORS | _IN_ORDER | _NO_DIVIDED_LOOPS
    if is_batch:
        return _WIDE_VECTORS
    # The others round otherwise than `train`, whose bits one run on one device keeps.
    return _IN_ORDER if agent.is_too_small_for_threads else {}


def prefer_wide_vectors() -> None:
    """In every program that this process compiles, unless its own flags say otherwise."""
    ((name, bits),) = _WIDE_VECTORS.items()
    flags = os.environ.get("XLA_FLAGS", "")
    names_a_file = flags.strip()[:1] not in ("", "-")
    if name not in flags and not names_a_file:
        os.environ["XLA_FLAGS"] = f"{flags} --{name}={bits}".lstrip()
