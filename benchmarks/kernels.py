"""Reads from a profile which kernels a GPU ran, and for how long."""

import collections
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax


class Profile(NamedTuple):
    launches: collections.Counter[str]
    microseconds: collections.Counter[str]


def profile(function: Callable[[], Any]) -> Profile:
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = options.host_tracer_level = 0
    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder, profiler_options=options):
            jax.block_until_ready(function())
        (path,) = Path(folder).rglob("*.xplane.pb")
        planes = jax.profiler.ProfileData.from_file(str(path)).planes
    result = Profile(collections.Counter(), collections.Counter())
    for plane in (plane for plane in planes if plane.name.startswith("/device:GPU")):
        for line in (line for line in plane.lines if line.name.startswith("Stream")):
            for event in line.events:
                result.launches[event.name] += 1
                result.microseconds[event.name] += event.duration_ns / 1e3
    return result
