"""Keeps the processes of `jax.distributed` in step. With one process, it all costs nothing."""

import contextlib
from collections.abc import Iterator

import jax
import numpy as np
from jax.experimental import multihost_utils


def is_leader() -> bool:
    """Whether this is the one process that writes files, logs and shows progress."""
    return jax.process_index() == 0


def from_all(*numbers: int) -> np.ndarray:
    """Each process's `numbers`, one row each, with the leader's first."""
    own = np.array(numbers, np.int32)
    return own[None] if jax.process_count() == 1 else multihost_utils.process_allgather(own)


@contextlib.contextmanager
def together() -> Iterator[None]:
    """Waits for every process. If one failed in the block, all raise, and none is left waiting."""
    try:
        yield
    except BaseException:
        from_all(True)
        raise
    raise_if_failed(from_all(False))


def raise_if_failed(failed: np.ndarray) -> None:
    for process in np.flatnonzero(failed):
        raise ChildProcessError(f"process {process} failed; its own error gives the cause")
