"""What a sweep gives back, and ways to read it."""

import functools
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np

from jaxac.agents import Agent, State
from jaxac.host.grid import Grid
from jaxac.storage.arrays import Arrays, from_arrays, named, rows, to_arrays
from jaxac.storage.metrics import stacked
from jaxac.types import Metrics

if TYPE_CHECKING:
    import pandas as pd


class Part(NamedTuple):
    """One batch. Its states may have further rows, which only filled it."""

    runs: np.ndarray
    states: State
    metrics: Arrays


class Sweep:
    """The leading axes of `states`, `metrics` and `diverged_at` are the `settings`, then the seed.

    Runs are numbered in that order too. A run with fewer records than others ends in NaN.
    """

    def __init__(self, grid: Grid, parts: list[Part]) -> None:
        self._grid, self._parts = grid, parts
        self._order = np.argsort(np.concatenate([part.runs for part in parts]))
        self._metrics = rows(stacked([part.metrics for part in parts]), self._order)
        self.agent, self.settings, self.seeds = grid.agent, grid.settings, grid.seeds
        self.metrics: Metrics = jax.device_put(jax.tree.map(self._on_grid, self._metrics))
        self.diverged_at = self._on_grid(self._of_all([p.states.diverged_at for p in parts]))
        self.fault = self._on_grid(self._of_all([p.states.fault for p in parts]))

    def __repr__(self) -> str:
        name = f"{type(self.agent).__name__} on {self.agent.env.name}"
        return f"Sweep({name}, settings={self.settings}, seeds={self.seeds})"

    @functools.cached_property
    def states(self) -> State:
        first = self._parts[0].states
        with jax.ensure_compile_time_eval():  # what is cached must belong to no caller's trace
            if len(self._parts) == 1:
                return _first_rows(first, self._grid.shape)
            parts = [to_arrays(part.states) for part in self._parts]
            kinds = {tuple((name, x.shape[1:]) for name, x in part.items()) for part in parts}
            if len(kinds) > 1:
                raise ValueError(
                    "the states of this sweep differ in shape, so they do not stack; take one "
                    "with pick(...)"
                )
            whole = {n: self._on_grid(self._of_all([p[n] for p in parts])) for n in named(first)}
            return jax.device_put(from_arrays(first, whole))

    def pick(self, seed: int = 0, **settings: Any) -> tuple[Agent, State]:
        """The agent and the last state of the run with these values."""
        run = self._grid.number(seed, settings)
        (part,) = (part for part in self._parts if run in part.runs)
        state = rows(part.states, int(np.flatnonzero(part.runs == run)[0]))
        return self.agent.replace(**self._grid.settings_of(run)), jax.device_put(state)

    def records(self) -> "pd.DataFrame":
        """One row for each record of each run, as in a run folder's metrics.csv."""
        from jaxac.storage.table import as_table, run_columns

        runs = run_columns(self.settings, self.seeds).assign(diverged_at=self.diverged_at.ravel())
        return as_table(self._metrics, runs)

    def table(self, metric: str = "episode_return") -> "pd.DataFrame":
        """One row for each setting: the interquartile mean over seeds of the final `metric`."""
        from jaxac.summary import summary

        return summary(self.records(), self.settings, self.seeds, metric)

    def best(self, metric: str = "episode_return") -> dict[str, Any]:
        """The settings with the highest interquartile mean in `table`."""
        scores = self.table(metric)["iqm"]
        if scores.isna().all():
            raise ValueError(f"no setting has a final {metric} for every seed; see table()")
        return self._grid.settings_of(int(scores.idxmax()) * self.seeds)

    def _of_all(self, leaves: list[Any]) -> np.ndarray:
        own = [np.asarray(x)[: len(part.runs)] for x, part in zip(leaves, self._parts, strict=True)]
        return np.concatenate(own)[self._order]

    def _on_grid(self, array: np.ndarray) -> np.ndarray:
        return array.reshape(*self._grid.shape, *array.shape[1:])


@functools.partial(jax.jit, static_argnames="shape")
def _first_rows(states: State, shape: tuple[int, ...]) -> State:
    return jax.tree.map(lambda x: x[: np.prod(shape)].reshape(*shape, *x.shape[1:]), states)
