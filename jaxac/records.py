"""Reduces the reports of many updates to a bounded number of records, on the device."""

from typing import Self

import jax
import jax.numpy as jnp
from flax import struct

from jaxac.agents import Agent, Report
from jaxac.parallel import mean_over_shards
from jaxac.types import Array, Metrics


class Records(struct.PyTreeNode):
    """Sums of reports, with one row for each window of updates."""

    sums: Array  # [window, name]
    excess: Array  # the rounding error in `sums`
    first_update: Array
    num_updates: int = struct.field(pytree_node=False)
    window: int = struct.field(pytree_node=False)
    episode_names: tuple[str, ...] = struct.field(pytree_node=False)
    learning_names: tuple[str, ...] = struct.field(pytree_node=False)

    @classmethod
    def empty(cls, report: Report, first_update: Array, num_updates: int, most: int) -> Self:
        """Room for `num_updates` reports shaped like `report`, in `most` windows or fewer."""
        names = tuple(sorted(report.episodes.totals)), tuple(sorted(report.learning))
        every_name = ["step", "update", "episodes", *names[0], *names[1]]
        for name in every_name:
            if every_name.count(name) > 1:
                raise ValueError(f"two metrics are named {name!r}; see info_metrics")
        window = -(-num_updates // most)
        zeros = jnp.zeros((-(-num_updates // window), len(jax.tree.leaves(report))), jnp.float32)
        return cls(zeros, zeros, first_update, num_updates, window, *names)

    def add(self, update: Array, row: Array) -> Self:
        """By Kahan's summation, since a window may hold more updates than a float32 can count."""
        at = (update - self.first_update) // self.window
        term = row - self.excess[at]
        total = self.sums[at] + term
        excess = (total - self.sums[at]) - term
        return self.replace(sums=self.sums.at[at].set(total), excess=self.excess.at[at].set(excess))

    def latest_return(self, agent: Agent) -> Array:
        """The mean return of the last window in which an episode ended."""
        metrics = self.metrics(agent)
        return metrics["episode_return"][::-1][jnp.argmax(metrics["episodes"][::-1] > 0)]

    @jax.jit
    def metrics(self, agent: Agent) -> Metrics:
        starts = jnp.arange(len(self.sums), dtype=jnp.int32) * self.window
        updates = jnp.minimum(self.window, self.num_updates - starts)
        update = self.first_update + starts + updates
        episodes, *sums = self.sums.T
        totals, learning = sums[: len(self.episode_names)], sums[len(self.episode_names) :]
        return {
            "update": update,
            # Steps outgrow int32 within seconds on a fast accelerator.
            "step": update.astype(jnp.float32) * agent.batch_steps,
            "episodes": episodes,
            **{
                name: jnp.where(episodes > 0, total / jnp.maximum(episodes, 1), jnp.nan)
                for name, total in zip(self.episode_names, totals, strict=True)
            },
            **{
                name: total / updates
                for name, total in zip(self.learning_names, learning, strict=True)
            },
        }


def as_row(report: Report, shards: int) -> Array:
    """A report as one vector over all shards, in the order of the columns of `Records.sums`."""
    episodes = [shards * total for total in jax.tree.leaves(report.episodes)]
    row = jnp.stack([*episodes, *jax.tree.leaves(report.learning)], dtype=jnp.float32)
    return mean_over_shards(row, shards)
