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
    return Run(state, records), records.latest_return()


def progress_bar(agent: Agent, runs: int, show: bool) -> "tqdm[Any]":
    with warnings.catch_warnings():
        # In a notebook without ipywidgets, tqdm warns and then draws a good text bar.
        warnings.filterwarnings("ignore", "IProgress not found")
        from tqdm.auto import tqdm
    return tqdm(
        total=runs * agent.planned_steps,
        desc=f"{type(agent).__name__} on {agent.env.name}",
        unit=" steps",
        unit_scale=True,
        disable=not show,
        bar_format="{l_bar}{bar}| {n_fmt}{postfix}, {rate_fmt}, {remaining} left",
    )


def in_chunks(
    chunk: Callable[[Run, np.int32], tuple[Run, Array]],
    run: Run,
    agent: Agent,
    bar: "tqdm[Any]",
    runs: int = 1,
) -> Iterator[Run]:
    """Yields `run` after each chunk, until its steps are spent. The bar shows the first `runs`."""
    # Compiles, and leaves that time out of the rate.
    jax.block_until_ready(chunk(run, np.int32(0)))
    if not bar.disable and bar.n == 0:
        bar.reset()
    size, spent = 1, np.zeros(runs, np.int64)
    while steps_left := agent.planned_steps - int(spent.min()):
        if agent.num_updates is not None:
            size = min(size, steps_left // agent.batch_steps)
        started = time.perf_counter()
        run, latest_return = chunk(run, np.int32(size))
        returns = np.ravel(np.asarray(latest_return))[:runs]
        seconds = time.perf_counter() - started
        if np.isfinite(returns).any():
            bar.set_postfix_str(f"return {np.nanmean(returns):.4g}", refresh=False)
        before, spent = (
            spent,
            np.ravel(run.state.steps.on_host())[:runs].clip(max=agent.planned_steps),
        )
        bar.update(int((spent - before).sum()))
        yield run
        size = max(1, int(size * min(_CHUNK_SECONDS / seconds, 16)))
