"""Which devices a run uses, and getting its results back from them."""

import functools
import os
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeAlias, TypeVar

import jax
from jax.sharding import Mesh

from jaxac import checks
from jaxac.parallel import DEVICE_AXIS
from jaxac.types import PyTree

Device: TypeAlias = Any
Params = ParamSpec("Params")
Result = TypeVar("Result")


def use_cpu_cores(count: int | None = None) -> None:
    """Makes each CPU core a JAX device, for `fit` and `sweep` to spread over.

    Call it before JAX computes anything, and before importing gymnax. `count` is by default the
    number of cores that this process may use. An accelerator, if there is one, stays the default.
    """
    if count is None:
        count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    count = checks.count("count", count)
    try:
        jax.config.update("jax_num_cpu_devices", count)
    except RuntimeError as error:
        raise RuntimeError(
            "JAX has already started with other devices. Call use_cpu_cores() before any JAX "
            "computation and before importing gymnax; in a notebook, restart the kernel first."
        ) from error


def available(devices: Sequence[Device] | None) -> list[Device]:
    if devices is None:
        return jax.local_devices()
    if not (isinstance(devices, Sequence) and devices):
        raise TypeError(f"devices must be a list such as jax.devices()[:1], not {devices!r}")
    return list(devices)


def outside_any_mesh(function: Callable[Params, Result]) -> Callable[Params, Result]:
    """A host driver makes its own mesh, which would clash with one that the caller has set."""

    @functools.wraps(function)
    def call(*args: Params.args, **kwargs: Params.kwargs) -> Result:
        with jax.set_mesh(None):
            return function(*args, **kwargs)

    return call


def mesh_of(devices: Sequence[Device]) -> Mesh:
    return Mesh(devices, (DEVICE_AXIS,))


def spread(function: Callable[..., PyTree], mesh: Mesh, inputs: PyTree, outputs: PyTree) -> Any:
    """`shard_map` without its checks, which an environment's own loops may not pass."""
    return jax.shard_map(function, mesh=mesh, in_specs=inputs, out_specs=outputs, check_vma=False)


def gathered(tree: PyTree) -> PyTree:
    """On the default device and bound to no mesh, like the results of `train`."""
    return jax.device_put(jax.device_get(tree))
