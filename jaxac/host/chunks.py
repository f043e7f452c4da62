"""Drives one run, or one batch of runs, in chunks of a fraction of a second.

Between chunks the host shows progress, logs, saves, and heeds signals.
"""

import functools
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxac.agents import State
from jaxac.host import programs, saved
from jaxac.host.call import Call
from jaxac.host.grid import Batch
from jaxac.host.processes import from_all, raise_if_failed, together
from jaxac.host.programs import Job
from jaxac.host.watching import Run, Status
from jaxac.step_count import StepCount
from jaxac.storage.arrays import Arrays, rows, to_arrays, within
from jaxac.storage.checkpoints import Checkpoint
from jaxac.storage.files import RunFolderError
from jaxac.storage.metrics import joined
from jaxac.types import PyTree

# Short enough for the bar and Ctrl-C, long enough to hide the dispatch and the mapping of working
# memory. The sizes of chunks depend on timing, but the results do not depend on the sizes.
_CHUNK_SECONDS = 0.5
_MOST_GROWTH = 32


class Outcome(NamedTuple):
    state: State  # on the job's devices
    metrics: Arrays
    # Of a single run. If it is not 0, the rest is from shortly before and has no replay buffer.
    diverged_at: int = 0
    fault: int = 0


class Driver:
    """`new_state` makes the job's state at update 0. `batch` is None for a single run."""

    def __init__(
        self, call: Call, job: Job, new_state: Callable[[], State], batch: Batch | None = None
    ) -> None:
        self.call, self.agent, self.job = call, job.agent, job.on_devices()
        self.new_state, self.batch = new_state, batch
        number = batch.number if batch else None
        self.checkpoints = call.folder.checkpoints(number) if call.folder else None
        # The records from before the run was last extended, which had other windows.
        self.earlier: Arrays = {}

    def train(self) -> Outcome:
        run = self._first_run()
        if isinstance(run, Outcome):
            return run
        # Compiles, and leaves that time out of the rate.
        run, status = self._chunk(run, 0, 0)
        self.call.progress.skip(self._steps(status))
        size = 1
        while size := min(size, self._updates_left(status)):
            started, before = time.perf_counter(), status
            later, status = self._chunk(run, int(before.update.min()), size)
            growth = min(_CHUNK_SECONDS / (time.perf_counter() - started), _MOST_GROWTH)
            if self.batch is None and (update := int(from_all(status.diverged_at[0]).max())):
                return self._diverged(run, later, update)._replace(fault=int(status.fault[0]))
            run = later
            size = self._between_chunks(run, before, status, max(1, int(size * growth)))
        return Outcome(run.state, self._metrics(run))

    def _first_run(self) -> Run | Outcome:
        """The run to train on, or the outcome if it has finished before."""
        with together():
            checkpoint = self.checkpoints.newest(whole=True) if self.checkpoints else None
        if np.ptp(from_all(checkpoint.arrays["state.update"].max() if checkpoint else 0)):
            raise RunFolderError("processes see different checkpoints; they must share run_dir")
        if checkpoint is None:
            return programs.start(self.job, self.new_state())

        arrays, metrics = checkpoint.arrays, within(checkpoint.arrays, "metrics")
        self.call.note_metrics(self.batch, arrays)
        steps = StepCount(**within(arrays, "state.steps")).on_host()  # type: ignore[arg-type]
        is_extended = checkpoint.total_steps != self.agent.total_steps
        self.earlier = metrics if is_extended else within(arrays, "earlier")
        if self.batch is not None:
            checkpoint = checkpoint._replace(arrays=rows(arrays, self.batch.filled))

        fresh = functools.cache(lambda: to_arrays(self.new_state()))
        like = saved.shapes(self.agent, self.call.plan.key, self.batch and self.batch.size)
        state = self.job.place(saved.restored_state(like, checkpoint, "state", fresh))
        if (steps >= self.agent.planned_steps).all():
            self.call.progress.skip(self.agent.planned_steps * steps.size)
            return Outcome(state, metrics)
        new = programs.start(self.job, state)
        return self.job.place(saved.restored_run(new, checkpoint, fresh, is_extended))

    def _chunk(self, run: Run, first: int, size: int) -> tuple[Run, Status]:
        run, packed = programs.chunk(self.job, run, np.array([first, first + size], np.int32))
        (packed_here,) = self._own(packed).values()
        return run, Status.unpacked(packed_here)

    def _updates_left(self, status: Status) -> int:
        """At most, if updates differ in their steps."""
        agent = self.agent
        least = agent.num_envs if agent.num_updates is None else agent.batch_steps
        steps = max(agent.planned_steps - int(status.steps.min()), 0)
        left = 0 if status.has_reached_target.all() else -(-steps // least)
        return int(from_all(left)[0, 0])

    def _steps(self, status: Status) -> int:
        return int(status.steps.clip(max=self.agent.planned_steps).sum())

    def _between_chunks(self, run: Run, before: Status, status: Status, size: int) -> int:
        """Returns the size of the next chunk, on which all processes agree."""
        call = self.call
        call.progress.advance(self._steps(status) - self._steps(before), status.latest_return)
        windows = range(before.closed_windows.min(), status.closed_windows.min())
        wanted = from_all(bool(windows and call.loggers)).any()
        metrics = self._own(programs.metrics(self.job, run)) if wanted else {}
        failure = None
        try:
            if windows:
                call.log(self.batch, metrics, windows)
            call.check_writes()
        except BaseException as error:
            failure = error

        sizes, is_due, signals, failed = from_all(
            size, call.is_save_due(), call.interrupts.received, failure is not None
        ).T
        is_last = signals.any() or failed.any() or not self._updates_left(status)
        if is_due[0] or is_last:
            self._save(run)
        if failure is not None:
            raise failure
        raise_if_failed(failed)
        if signals.any():
            call.finish()
            call.interrupts.stop(int(signals.max()))
        return int(sizes[0])

    def _diverged(self, last_good: Run, later: Run, update: int) -> Outcome:
        """The chunk has used up the replay buffer. A best state is never from after a NaN."""
        run = last_good.with_replay(None)._replace(best=later.best, best_return=later.best_return)
        self._save(run, is_whole=later.state.replay is None)
        return Outcome(run.state, self._metrics(run), update)

    def _save(self, run: Run, is_whole: bool = True) -> None:
        if self.checkpoints is None:
            return
        # One write at a time, so that the host holds one copy of the state.
        with together():
            self.call.wait()
        metrics = self._metrics(run)
        arrays = self._own(run) | to_arrays({"metrics": metrics, "earlier": self.earlier})
        columns = list(run.records.columns)
        self.call.note_metrics(self.batch, arrays)
        self.call.save(
            self.checkpoints, Checkpoint(arrays, self.agent.total_steps, columns, is_whole)
        )

    def _metrics(self, run: Run) -> Arrays:
        return joined(self.earlier, self._own(programs.metrics(self.job, run)))

    def _own(self, tree: PyTree) -> Arrays:
        """On the host, without the runs that only fill the batch."""
        arrays = to_arrays(tree)
        return arrays if self.batch is None else rows(arrays, slice(len(self.batch.runs)))
