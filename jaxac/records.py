"""Reduces the reports of many updates to a bounded number of records, on the device."""

import math
from typing import Self

import jax
import jax.numpy as jnp
from flax import struct

from jaxac.agents import Agent, Report, State
from jaxac.parallel import mean_over_shards
from jaxac.types import Array, Metrics


class Records(struct.PyTreeNode):
    """Sums of reports, with one row for each window of updates."""

    sums: Array  # [window, name]
    excess: Array  # the rounding error in `sums`
    update: Array  # the counts at each window's end
    step: Array
    first_update: Array  # where the first window starts
    counted_from: Array  # where learning's metrics start: after a warm-up, or as a run was extended
    # A window is so many updates, or so many steps if the number of updates is not known.
    window: int = struct.field(pytree_node=False)
    by_steps: bool = struct.field(pytree_node=False)
    episode_names: tuple[str, ...] = struct.field(pytree_node=False)
    learning_names: tuple[str, ...] = struct.field(pytree_node=False)

    @classmethod
    def empty(
        cls, agent: Agent, report: Report, first_update: Array, num_updates: int | None
    ) -> Self:
        """Room for `num_updates` reports shaped like `report`, or for all of the agent's steps."""
        names = tuple(sorted(report.episodes.totals)), tuple(sorted(report.learning))
        every_name = ["step", "update", "episodes", *names[0], *names[1]]
        for name in every_name:
            if every_name.count(name) > 1:
                raise ValueError(f"two metrics are named {name!r}; see info_metrics")
        if num_updates is None:
            # No shorter than the longest batch, so that none is left empty.
            window = max(math.ceil(agent.total_steps / agent.max_records), agent.batch_steps)
            count = max(agent.total_steps // window, 1)
        else:
            window = math.ceil(num_updates / agent.max_records)
            count = math.ceil(num_updates / window)
        sums = jnp.zeros((count, len(every_name) - 2), jnp.float32)
        counts = jnp.zeros(count, jnp.int32), jnp.zeros(count, jnp.float32)
        starts = first_update, jnp.maximum(first_update, agent.warmup_updates)
        return cls(sums, sums, *counts, *starts, window, num_updates is None, *names)

    @property
    def columns(self) -> tuple[str, ...]:
        return "episodes", *self.episode_names, *self.learning_names

    def next_window(self, state: State) -> Array:
        """The one that the next update of `state` falls in."""
        if self.by_steps:
            at = (state.steps.as_float() // float(self.window)).astype(jnp.int32)
            return jnp.minimum(at, len(self.sums) - 1)
        return (state.update - self.first_update) // self.window

    def add(self, before: State, after: State, row: Array) -> Self:
        at = self.next_window(before)
        # Kahan's summation, since a window may hold more updates than a float32 can count.
        term = row - self.excess[at]
        total = self.sums[at] + term
        excess = (total - self.sums[at]) - term
        return self.replace(
            sums=self.sums.at[at].set(total),
            excess=self.excess.at[at].set(jnp.where(jnp.isfinite(total), excess, 0)),
            update=self.update.at[at].set(after.update),
            step=self.step.at[at].set(after.steps.as_float()),
        )

    def is_healthy(self, row: Array) -> Array:
        """Whether the return and all that is about learning are finite. `info` need not be."""
        learning = row[1 + len(self.episode_names) :]
        total_return = row[1 + self.episode_names.index("episode_return")]
        return jnp.isfinite(learning).all() & jnp.isfinite(total_return)

    def latest_return(self) -> Array:
        """The mean return of the last window in which an episode ended."""
        metrics = self.metrics()
        return metrics["episode_return"][::-1][jnp.argmax(metrics["episodes"][::-1] > 0)]

    @jax.jit
    def metrics(self) -> Metrics:
        starts = jnp.concatenate([self.first_update[None], self.update[:-1]])
        updates = self.update - jnp.maximum(starts, self.counted_from)
        episodes, *sums = self.sums.T
        totals, learning = sums[: len(self.episode_names)], sums[len(self.episode_names) :]
        return {
            "update": self.update,
            "step": self.step,
            "episodes": episodes,
            **_means(self.episode_names, totals, episodes),
            **_means(self.learning_names, learning, updates),
        }


def _means(names: tuple[str, ...], totals: list[Array], count: Array) -> Metrics:
    return {
        name: jnp.where(count > 0, total / jnp.maximum(count, 1), jnp.nan)
        for name, total in zip(names, totals, strict=True)
    }


def as_row(report: Report, shards: int) -> tuple[Array, Array]:
    """A report over all shards: a vector in the order of `Records.columns`, and its faults."""
    number, totals, found = report.episodes
    episodes = [shards * total for total in jax.tree.leaves((number, totals))]
    row = jnp.stack([*episodes, *jax.tree.leaves(report.learning)], dtype=jnp.float32)
    both = mean_over_shards(jnp.append(row, False if found is None else found), shards)
    return both[: len(row)], both[len(row) :] > 0
