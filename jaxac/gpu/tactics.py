"""Decides when code is traced for a GPU, and keeps the plain trace for everything else."""

import functools
import os
from collections.abc import Callable
from typing import Any

import jax

from jaxac.tracing import differentiated_as
from jaxac.types import PyTree

# The environment variable that turns the tactics on. They have not run on a GPU yet.
SWITCH = "JAXAC_GPU_TACTICS"

# Part of the key of JAX's caches, so that a function is traced once for each value.
targeting = jax.make_user_context(False)


def is_target() -> bool:
    """Whether the code being traced will run on a GPU, with no derivative taken from outside."""
    return targeting.value


def has_kernels() -> bool:
    """Whether that code may use jaxac's own kernels, which multiply at the default precision.

    They need Pallas's Triton backend, which JAX means to remove.
    """
    is_default = jax.default_matmul_precision.value is None
    return is_target() and is_default and jax.__version_info__ < (0, 12)


def is_present() -> bool:
    """Whether the default device is an H100 or an H200, whose shared memory the kernels need."""
    device = jax.local_devices()[0]
    return device.device_kind.startswith("NVIDIA") and device.compute_capability == "9.0"


def tuned(function: Callable[..., PyTree], *args: PyTree) -> PyTree:
    """`function(*args)`, traced with `is_target()` for a GPU. Derivatives use the plain trace."""
    is_on = os.environ.get(SWITCH) == "1" and is_present()
    if not (is_on and all(map(_is_whole, jax.tree.leaves(args)))):
        return function(*args)

    def for_gpu(*args: PyTree) -> PyTree:
        with targeting(True):
            return function(*args)

    either = functools.partial(jax.lax.platform_dependent, cuda=for_gpu, default=function)
    return differentiated_as(function, either)(*args)


def _is_whole(leaf: Any) -> bool:
    """A kernel cannot be divided between devices by XLA, nor pass the checks of `shard_map`."""
    kind = jax.typeof(leaf)
    mesh = kind.sharding.mesh
    return (mesh.empty or mesh.are_all_axes_manual) and not kind.manual_axis_type.varying
