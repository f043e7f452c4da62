"""Runs the loop in chunks of a fraction of a second, with one progress bar between them."""

import time
import warnings
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np

from jaxac import loop
from jaxac.agents import Agent, State
from jaxac.records import Records
from jaxac.types import Array

if TYPE_CHECKING:
    from tqdm import tqdm

# Short enough for the bar and Ctrl-C, long enough to hide the dispatch. The sizes of chunks
# depend on timing, but the results do not depend on the sizes.
_CHUNK_SECONDS = 0.25


class Run(NamedTuple):
    state: State
    records: Records


def run_chunk(agent: Agent, run: Run, num_updates: Array) -> tuple[Run, Array]:
    """The run after more updates, and its latest return."""
    state, records = loop.run(agent, *run, num_updates)
    return Run(state, records), records.latest_return(agent)


def progress_bar(agent: Agent, runs: int, show: bool) -> "tqdm[Any]":
    with warnings.catch_warnings():
        # In a notebook without ipywidgets, tqdm warns and then draws a good text bar.
        warnings.filterwarnings("ignore", "IProgress not found")
        from tqdm.auto import tqdm
    return tqdm(
        total=runs * agent.num_updates * agent.batch_steps,
        desc=f"{type(agent).__name__} on {agent.env.name}",
        unit=" steps",
        unit_scale=True,
        disable=not show,
        bar_format="{l_bar}{bar}| {n_fmt}{postfix}, {rate_fmt}, {remaining} left",
    )


def in_chunks(
    chunk: Callable[[Run, np.int32], tuple[Run, Array]],
    run: Run,
    num_updates: int,
    bar: "tqdm[Any]",
    steps_per_update: int,
) -> Iterator[Run]:
    """Yields the run after each chunk, until it has had `num_updates`."""
    # Compiles, and leaves that time out of the rate.
    jax.block_until_ready(chunk(run, np.int32(0)))
    if not bar.disable and bar.n == 0:
        bar.reset()
    size = 1
    while num_updates:
        size = min(size, num_updates)
        started = time.perf_counter()
        run, latest_return = chunk(run, np.int32(size))
        returns = np.asarray(latest_return)
        seconds = time.perf_counter() - started
        if np.isfinite(returns).any():
            bar.set_postfix_str(f"return {np.nanmean(returns):.4g}", refresh=False)
        bar.update(size * steps_per_update)
        yield run
        num_updates -= size
        size = max(1, int(size * min(_CHUNK_SECONDS / seconds, 16)))
