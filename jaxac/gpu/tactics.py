"""Decides when code is traced for a GPU, and keeps the plain trace for everything else."""

import functools
import os
from collections.abc import Callable
from typing import Any

import jax
from jax.custom_derivatives import SymbolicZero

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
    leaves, structure = jax.tree.flatten(args)
    if not (os.environ.get(SWITCH) == "1" and is_present() and all(map(_is_whole, leaves))):
        return function(*args)

    def plain(*leaves: Any) -> PyTree:
        return function(*jax.tree.unflatten(structure, leaves))

    def for_gpu(*leaves: Any) -> PyTree:
        with targeting(True):
            return plain(*leaves)

    @jax.custom_jvp
    def either(*leaves: Any) -> PyTree:
        return jax.lax.platform_dependent(*leaves, cuda=for_gpu, default=plain)

    either.defjvp(functools.partial(_jvp_of_moving, plain), symbolic_zeros=True)
    return either(*leaves)


def _is_whole(leaf: Any) -> bool:
    """A kernel cannot be divided between devices by XLA, nor pass the checks of `shard_map`."""
    kind = jax.typeof(leaf)
    mesh = kind.sharding.mesh
    return (mesh.empty or mesh.are_all_axes_manual) and not kind.manual_axis_type.varying


def _jvp_of_moving(function: Callable[..., PyTree], primals: Any, tangents: Any) -> PyTree:
    """Leaves out the inputs that do not move: what follows from them need have no derivative."""
    moving = [i for i, tangent in enumerate(tangents) if not isinstance(tangent, SymbolicZero)]

    def of_moving(values: dict[int, Any]) -> PyTree:
        return function(*(values.get(i, primal) for i, primal in enumerate(primals)))

    return jax.jvp(
        of_moving, ({i: primals[i] for i in moving},), ({i: tangents[i] for i in moving},)
    )
