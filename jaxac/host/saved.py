"""A run as the arrays of a checkpoint, and back."""

import math
from collections.abc import Callable

import jax
import numpy as np

from jaxac import loop
from jaxac.agents import Agent, State
from jaxac.checks import is_key
from jaxac.host.watching import Run
from jaxac.storage.arrays import Arrays, from_arrays, named, within
from jaxac.storage.checkpoints import Checkpoint
from jaxac.storage.files import RunFolderError
from jaxac.types import Key

# Without these a state is another policy. Anything else that a checkpoint lacks starts afresh.
_ESSENTIAL = ("params.", "statistics.observations.", "statistics.returns.")


def shapes(agent: Agent, key: Key, runs: int | None = None) -> State:
    """Of one state, or of a batch of them."""
    batch = () if runs is None else (runs,)
    state = jax.eval_shape(loop.init, agent, key)
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct((*batch, *x.shape), x.dtype), state)


def restored_state(
    like: State, checkpoint: Checkpoint, which: str, fresh: Callable[[], Arrays]
) -> State:
    """`which` is "state" or "best". `fresh` gives the arrays of a new run, if any are missing."""
    wanted, arrays = named(like), within(checkpoint.arrays, which)
    arrays |= _parted_moments(arrays, wanted)
    wanted_essentials = {name for name, leaf in wanted.items() if leaf.size and _is_essential(name)}
    for name in wanted_essentials ^ set(filter(_is_essential, arrays)):
        where = "lacks" if name in wanted else "has the extra array"
        raise RunFolderError(f"the checkpoint does not fit this agent: it {where} {name}")
    for name in wanted.keys() & arrays.keys():
        found, leaf = np.shape(arrays[name]), wanted[name]
        if (found[:-1] if is_key(leaf) else found) != leaf.shape:
            raise RunFolderError(
                f"the checkpoint does not fit this agent and environment: {name} has shape "
                f"{found} there and {leaf.shape} here"
            )
        if not is_key(leaf):
            arrays[name] = np.asarray(arrays[name], leaf.dtype)
    return from_arrays(like, arrays if wanted.keys() <= arrays.keys() else fresh() | arrays)


def restored_run(
    new: Run, checkpoint: Checkpoint, fresh: Callable[[], Arrays], is_extended: bool
) -> Run:
    """`new` with the saved best state and, unless its windows have changed, the saved records."""
    arrays = checkpoint.arrays
    best = restored_state(new.best, checkpoint, "best", fresh)
    run = new._replace(best=best, best_return=arrays["best_return"])
    if is_extended:
        return run
    records = within(arrays, "records")
    # A metric that was added since has no value for the windows that were saved.
    unknown = np.where(records["update"] > 0, np.float32("nan"), np.float32(0))
    for name, missing in (("sums", unknown), ("excess", np.zeros_like(unknown))):
        columns = dict(zip(checkpoint.columns, np.moveaxis(records[name], -1, 0), strict=True))
        records[name] = np.stack([columns.get(name, missing) for name in new.records.columns], -1)
    return run._replace(
        records=from_arrays(new.records, records),
        evaluations=from_arrays(new.evaluations, within(arrays, "evaluations")),
    )


def _parted_moments(arrays: Arrays, wanted: Arrays) -> Arrays:
    """An optimiser's moments may have been saved as one vector, whatever the network's size."""
    parted = {}
    for name in (name for name in arrays.keys() - wanted.keys() if name.startswith("opt_state.")):
        vector, start = arrays[name], 0
        for part, like in within(wanted, name).items():
            size = like.size // math.prod(vector.shape[:-1])
            parted[f"{name}.{part}"] = vector[..., start : start + size].reshape(like.shape)
            start += size
    return parted


def _is_essential(name: str) -> bool:
    return f"{name}.".startswith(_ESSENTIAL)
