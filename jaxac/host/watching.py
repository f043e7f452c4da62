"""A chunk of training, with what happens at the end of each window: evaluation and the best state.

It is all pure and runs on the device, so none of it depends on where chunks begin and end.
"""

import math
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from jaxac import checks, loop
from jaxac.agents import Agent, State
from jaxac.evaluation import evaluate_unchecked
from jaxac.parallel import anywhere, mean_over_shards
from jaxac.records import Records
from jaxac.step_count import StepCount
from jaxac.types import Array, Metrics

EVALUATION_METRICS = ("eval_return", "eval_length")
# Folded into a run's key for evaluation. No update has this number.
_EVALUATION_STREAM = np.uint32(2**32 - 1)


class Watch(struct.PyTreeNode):
    eval_every: np.float32 | None
    target_return: Array | None
    eval_episodes: int = struct.field(pytree_node=False)
    eval_greedy: bool = struct.field(pytree_node=False)

    @classmethod
    def of(cls, every: Any, episodes: Any, greedy: Any, target_return: float | None = None) -> Self:
        if every is None and (episodes is not None or greedy):
            raise ValueError("eval_episodes and eval_greedy are not used without eval_every")
        return cls(
            None if every is None else np.float32(checks.count("eval_every", every)),
            None if target_return is None else checks.finite("target_return", target_return),
            32 if episodes is None else checks.count("eval_episodes", episodes),
            checks.flag("eval_greedy", greedy),
        )

    def description(self) -> dict[str, Any]:
        """What decides the metrics and the best state, so that a run must go on with the same."""
        if self.eval_every is None:
            return {"eval_every": None}
        every, episodes, greedy = int(self.eval_every), self.eval_episodes, self.eval_greedy
        return {"eval_every": every, "eval_episodes": episodes, "eval_greedy": greedy}


class Run(NamedTuple):
    state: State
    records: Records
    evaluations: Metrics  # one entry for each window
    best: State  # without its replay buffer
    best_return: Any

    @classmethod
    def starting_at(cls, agent: Agent, watch: Watch, state: State) -> Self:
        """With windows as from update 0. The caller puts the replay buffer back."""
        records = loop.empty_records(agent, state.replace(update=jnp.int32(0)), agent.num_updates)
        names = () if watch.eval_every is None else EVALUATION_METRICS
        for name in set(names) & set(records.columns):
            raise ValueError(f"two metrics are named {name!r}; see info_metrics")
        evaluations = {name: jnp.full_like(records.step, jnp.nan) for name in names}
        records = records.replace(counted_from=jnp.maximum(records.counted_from, state.update))
        state = state.replace(replay=None)
        return cls(state, records, evaluations, state, jnp.float32(-math.inf))

    def with_replay(self, replay: Any) -> "Run":
        return self._replace(state=self.state.replace(replay=replay))

    def metrics(self) -> Metrics:
        return self.records.metrics() | self.evaluations


class Status(NamedTuple):
    """What the host needs to know after a chunk. It crosses as one array."""

    steps: Any
    update: Any
    diverged_at: Any
    fault: Any
    closed_windows: Any
    has_reached_target: Any
    latest_return: Any

    def packed(self) -> Array:
        *counts, latest_return = jax.tree.leaves(self)
        bits = jax.lax.bitcast_convert_type(latest_return, jnp.int32)
        return jnp.stack([*counts, bits], dtype=jnp.int32)

    @classmethod
    def unpacked(cls, packed: np.ndarray) -> Self:
        """Each field has one entry for each run."""
        high, low, *counts, bits = np.atleast_2d(packed).T
        return cls._make([StepCount(high, low).on_host(), *counts, bits.view(np.float32)])


def run_chunk(agent: Agent, watch: Watch, run: Run, span: Array) -> tuple[Run, Array]:
    """The run after the updates from `span[0]` to `span[1]`, and its packed `Status`.

    The runs of a batch share `span`, so under `vmap` they share their loops' counters too.
    """
    first, last = span
    window = 1 if run.records.by_steps else run.records.window

    def to_end_of_window(carry: tuple[Run, Array]) -> tuple[Run, Array]:
        run, at = carry
        length = jnp.minimum(last - at, window - at % window)
        before = _closed_windows(agent, run)
        state, records = loop.run(agent, run.state, run.records, length)
        run = run._replace(state=state, records=records)
        return _judged(agent, watch, run, before), at + length

    def goes_on(carry: tuple[Run, Array]) -> Array:
        return (carry[1] < last) & ~_has_reached_target(watch, carry[0])

    run, _ = jax.lax.while_loop(goes_on, to_end_of_window, (run, first))
    state = run.state
    progress = _closed_windows(agent, run), _has_reached_target(watch, run)
    latest = run.records.latest_return()
    counts = state.steps, state.update, state.diverged_at, state.fault
    return run, Status(*counts, *progress, latest).packed()


def _judged(agent: Agent, watch: Watch, run: Run, window: Array) -> Run:
    """If `window` has just closed, scores the state and keeps it if it is the best."""
    state = run.state.replace(replay=None)
    is_candidate = (_closed_windows(agent, run) > window) & (state.diverged_at == 0)
    is_due = is_candidate
    if watch.eval_every is None:
        score = run.records.metrics()["episode_return"][window]
    else:
        ends, every = run.records.step, watch.eval_every
        start = jnp.where(window > 0, ends[window - 1], 0)
        is_due &= (ends[window] // every > start // every) | (window == len(ends) - 1)
        result = jax.lax.cond(
            anywhere(is_due),
            lambda: _evaluation(agent, watch, state),
            lambda: jnp.zeros(2, jnp.float32),
        )
        evaluations = {
            name: run.evaluations[name].at[jnp.where(is_due, window, len(ends))].set(x, mode="drop")
            for name, x in zip(EVALUATION_METRICS, result, strict=True)
        }
        run, score = run._replace(evaluations=evaluations), result[0]

    is_better = is_due & (score > run.best_return)
    # Until there is a score, the best state is the latest.
    is_kept = is_better | (is_candidate & jnp.isneginf(run.best_return))
    return run._replace(
        best=jax.lax.cond(is_kept, lambda: state, lambda: run.best),
        best_return=jnp.where(is_better, score, run.best_return),
    )


def _evaluation(agent: Agent, watch: Watch, state: State) -> Array:
    key = jax.random.fold_in(jax.random.fold_in(state.key, _EVALUATION_STREAM), state.update)
    result = evaluate_unchecked(agent, state, key, watch.eval_episodes, watch.eval_greedy)
    means = jnp.stack([result.returns.mean(), result.lengths.mean()], dtype=jnp.float32)
    # Devices play the same episodes, but must agree to the bit on whether to stop.
    return mean_over_shards(means, agent.shards)


def _closed_windows(agent: Agent, run: Run) -> Array:
    is_running = run.state.steps.is_below(agent.planned_steps)
    return jnp.where(is_running, run.records.next_window(run.state), len(run.records.step))


def _has_reached_target(watch: Watch, run: Run) -> Array:
    if watch.target_return is None:
        return jnp.bool(False)
    return run.best_return >= watch.target_return
