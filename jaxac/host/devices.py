"""Which devices a run uses, and getting its results back from them."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeAlias, TypeVar

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxac import checks
from jaxac.checks import is_key
from jaxac.host.compiling import prefer_wide_vectors
from jaxac.parallel import DEVICE_AXIS, usable_cores
from jaxac.storage.arrays import from_arrays, to_arrays
from jaxac.types import PyTree

Device: TypeAlias = Any
Params = ParamSpec("Params")
Result = TypeVar("Result")


def use_cpu_cores(count: int | None = None) -> None:
    """Makes each CPU core a JAX device, for `fit` and `sweep` to spread over.

    Call it before JAX computes anything, and before importing gymnax. `count` is by default the
    number of cores that this process may use. An accelerator, if there is one, stays the default.
    It also lets XLA use the CPU's widest vectors, through `XLA_FLAGS`.
    """
    count = usable_cores() if count is None else checks.count("count", count)
    try:
        jax.config.update("jax_num_cpu_devices", count)
    except RuntimeError as error:
        raise RuntimeError(
            "JAX has already started with other devices. Call use_cpu_cores() before any JAX "
            "computation and before importing gymnax; in a notebook, restart the kernel first."
        ) from error
    prefer_wide_vectors()


def available(devices: Sequence[Device] | None) -> list[Device]:
    if devices is None:
        return jax.devices()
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


def mesh_of(devices: Sequence[Device]) -> Mesh | None:
    """None for the default device alone, where arrays need no placing and no fetching back."""
    default = jax.config.values["jax_default_device"] or jax.local_devices()[0]
    return None if list(devices) == [default] else Mesh(devices, (DEVICE_AXIS,))


def placed(tree: PyTree, mesh: Mesh | None, specs: PyTree) -> PyTree:
    """On the mesh, from a copy of the whole that every process has."""
    if mesh is None:
        return jax.device_put(tree)

    def place(spec: PartitionSpec, leaf: Any) -> Any:
        sharding = NamedSharding(mesh, spec)
        if sharding.is_fully_addressable:
            return jax.device_put(leaf, sharding)
        if not getattr(leaf, "is_fully_addressable", True):
            return leaf
        if is_key(leaf):
            bits = place(spec, jax.random.key_data(leaf))
            return jax.random.wrap_key_data(bits, dtype=leaf.dtype)
        whole = np.asarray(leaf)
        return jax.make_array_from_callback(whole.shape, sharding, whole.__getitem__)

    return jax.tree.map(place, jax.tree.broadcast(specs, tree), tree)


def on_host(tree: PyTree) -> PyTree:
    return from_arrays(tree, to_arrays(tree))


def gathered(tree: PyTree) -> PyTree:
    """On the default device and bound to no other, like the results of `train`."""

    def is_free(leaf: Any) -> bool:
        return not getattr(leaf, "committed", False)

    # Only an array that comes from the host is bound to no device.
    return tree if all(map(is_free, jax.tree.leaves(tree))) else jax.device_put(on_host(tree))
