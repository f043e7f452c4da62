"""What one call of `fit` or `sweep` holds while it runs: its folder, its bar and its loggers."""

import contextlib
import dataclasses
import itertools
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from jaxac import checks
from jaxac.agents import Agent, State
from jaxac.host.grid import Batch, Grid
from jaxac.host.interrupts import Interrupts
from jaxac.host.loggers import Logger, tensorboard_logger
from jaxac.host.processes import is_leader, together
from jaxac.host.progress import Progress
from jaxac.host.watching import Watch
from jaxac.storage.arrays import Arrays, within
from jaxac.storage.checkpoints import Checkpoint, Checkpoints
from jaxac.storage.description import Description, describe, fingerprint, plain
from jaxac.storage.files import PathLike
from jaxac.storage.folder import RunFolder
from jaxac.types import Key

CHECKPOINT_SECONDS = 60.0


class Outputs(NamedTuple):
    """Where a call's progress goes. None of it changes the results."""

    run_dir: PathLike | None
    checkpoint_seconds: float
    progress: bool
    callback: Logger | None
    tensorboard: bool

    def check(self) -> None:
        seconds = self.checkpoint_seconds
        if np.asarray(seconds).dtype.kind not in "fiu" or np.ndim(seconds) or not seconds >= 0:
            raise ValueError(f"checkpoint_seconds must be a number from 0 up, not {seconds!r}")
        if self.callback is not None and not callable(self.callback):
            raise TypeError(f"callback must be a function of one record, not {self.callback!r}")
        if checks.flag("tensorboard", self.tensorboard) and self.run_dir is None:
            raise ValueError("tensorboard writes into the run folder, so it needs run_dir (--out)")


class Plan(NamedTuple):
    """What decides a call's results. A run folder goes on only with the same."""

    agent: Agent
    key: Key
    watch: Watch
    trained: State | None
    grid: Grid | None = None

    def description(self) -> Description:
        return {
            **describe(self.agent),
            "key": plain(self.key),
            **self.watch.description(),
            "start_from": self.trained and f"weights {fingerprint(self.trained.params)}",
            "sweep": self.grid and self.grid.description(),
        }


@dataclasses.dataclass
class Call:
    plan: Plan
    folder: RunFolder | None
    layout: Description  # the one that the run began with
    checkpoint_seconds: float
    progress: Progress
    loggers: list[Logger]
    interrupts: Interrupts
    writer: ThreadPoolExecutor
    _last_save: float = dataclasses.field(default_factory=time.monotonic)
    _saving: Future[None] | None = None
    _metrics: dict[int, tuple[Arrays, Arrays]] = dataclasses.field(default_factory=dict)
    _is_table_behind: bool = False

    def log(self, batch: Batch | None, metrics: Arrays, windows: range) -> None:
        """One record for each window: of numbers for a single run, of arrays for a batch."""
        for logger, window in itertools.product(self.loggers, windows):
            record = {name: values[..., window] for name, values in metrics.items()}
            record["step"] = record["step"].astype(np.int64)
            if not record["update"].any():
                continue
            if batch is None:
                logger({name: value.item() for name, value in record.items()})
            else:
                logger({"run": batch.runs, **record})

    def is_save_due(self) -> bool:
        has_waited = time.monotonic() - self._last_save >= self.checkpoint_seconds
        return self.folder is not None and has_waited

    def save(self, checkpoints: Checkpoints, checkpoint: Checkpoint) -> None:
        """Writes it, and then the table, while training goes on."""
        self._write(lambda: checkpoints.save(checkpoint))
        self._last_save = time.monotonic()

    def note_metrics(self, batch: Batch | None, arrays: Arrays) -> None:
        """Those of a checkpoint, for the next write of the table."""
        runs = {"run": batch.runs, "diverged_at": arrays["state.diverged_at"]} if batch else {}
        self._metrics[batch.number if batch else 0] = within(arrays, "metrics"), runs
        self._is_table_behind = True

    def note_saved_metrics(self, batches: list[Batch]) -> None:
        """So that the table keeps the records of batches whose turn has not come again."""
        with together():
            if self.folder is not None and is_leader():
                for batch in batches:
                    if checkpoint := self.folder.checkpoints(batch.number).newest():
                        self.note_metrics(batch, checkpoint.arrays)

    def finish(self) -> None:
        """A kill can fall between a checkpoint and its table, so the table may yet be behind."""
        with together():
            if self._is_table_behind:
                self._write(lambda: None)
            self.wait()

    def wait(self) -> None:
        """Raises the error of a write that failed."""
        saving, self._saving = self._saving, None
        if saving is not None:
            saving.result()

    def check_writes(self) -> None:
        if self._saving is not None and self._saving.done():
            self.wait()

    def _write(self, first: Callable[[], None]) -> None:
        folder, grid = self.folder, self.plan.grid
        metrics = [self._metrics[number] for number in sorted(self._metrics)]
        if folder is None or not is_leader():
            return

        def write() -> None:
            from jaxac.storage.table import write_table

            with folder.writing():
                first()
                write_table(folder, metrics, grid.description() if grid else None)

        self.wait()
        self._saving, self._is_table_behind = self.writer.submit(write), False


@contextlib.contextmanager
def opened(plan: Plan, outputs: Outputs, layout: Description, total_steps: int) -> Iterator[Call]:
    """`layout` is how the work lies on the devices, unless the folder has one already."""
    outputs.check()
    folder = None if outputs.run_dir is None else RunFolder(outputs.run_dir)
    loggers = [outputs.callback] if outputs.callback is not None and is_leader() else []
    with contextlib.ExitStack() as stack:
        interrupts = Interrupts()
        if folder is not None:
            with together():
                if is_leader():
                    if outputs.tensorboard:
                        # First, so that it misses nothing if the callback raises.
                        loggers.insert(
                            0, stack.enter_context(tensorboard_logger(folder.tensorboard))
                        )
                    stack.enter_context(folder.claimed(plan.agent, plan.description(), layout))
            with together():
                layout = folder.description()["layout"]
            stack.enter_context(interrupts)
        progress = Progress(plan.agent, total_steps, outputs.progress and is_leader())
        stack.callback(progress.close)
        # Left first, so that a write ends while the folder is still held.
        writer = stack.enter_context(ThreadPoolExecutor(1))
        seconds = outputs.checkpoint_seconds
        call = Call(plan, folder, layout, seconds, progress, loggers, interrupts, writer)
        yield call
        if folder is not None:
            call.finish()
