"""One run folder: its description, its lock, its table and its checkpoints."""

import contextlib
import errno
import functools
import importlib.metadata
import json
import os
import platform
from collections.abc import Iterator
from pathlib import Path

import filelock

from jaxac.agents import Agent
from jaxac.storage.checkpoints import Checkpoints
from jaxac.storage.description import Description, completed, differences
from jaxac.storage.files import UNFINISHED, PathLike, RunFolderError, flush, replacing

FORMAT = 1

_DESCRIPTION, _LOCK = "run.json", ".lock"
_REQUIRED = {"algorithm", "env", "settings", "env_params", "key", "layout"}
_PACKAGES = ("jaxac", "jax", "jaxlib", "flax", "optax", "gymnax", "orbax-checkpoint", "numpy")
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class RunFolder:
    def __init__(self, path: PathLike) -> None:
        if not isinstance(path, str | os.PathLike):
            raise TypeError(f"run_dir must be a path, not {path!r}")
        if path == "" or "://" in str(path):
            raise ValueError(f"run_dir must be a folder on a mounted disk, not {path!r}")
        self.path = Path(path).expanduser()
        self.table = self.path / "metrics.csv"
        self.tensorboard = self.path / "tensorboard"

    def checkpoints(self, batch: int | None = None) -> Checkpoints:
        return Checkpoints(self.path / "checkpoints" / ("" if batch is None else f"batch-{batch}"))

    def description(self) -> Description:
        file = self.path / _DESCRIPTION
        if not file.is_file():
            reason = f"it has no {_DESCRIPTION}" if self.path.exists() else "it does not exist"
            raise RunFolderError(f"{self.path} is not a run folder: {reason}")
        try:
            stored = json.loads(file.read_bytes())
            is_newer = stored["jaxac_format"] > FORMAT
        except (KeyError, TypeError, ValueError) as error:
            raise RunFolderError(f"{file} is damaged, or is not jaxac's: {error!r}") from error
        if is_newer:
            raise RunFolderError(
                f"{self.path} has format version {stored['jaxac_format']}, and this jaxac reads "
                f"up to {FORMAT}; upgrade jaxac"
            )
        if missing := _REQUIRED - stored.keys():
            raise RunFolderError(f"{file} is damaged: it lacks {', '.join(sorted(missing))}")
        return stored

    @contextlib.contextmanager
    def claimed(self, agent: Agent, wanted: Description, layout: Description) -> Iterator[None]:
        """Holds the folder for the run that `wanted` describes, which is new or goes on there."""
        self._stored_if_same(agent, wanted)  # a refusal leaves not even a lock file
        lock = filelock.FileLock(self.path / _LOCK, blocking=False)
        with self.writing():
            self.path.mkdir(parents=True, exist_ok=True)
            try:
                lock.acquire()
            except filelock.Timeout:
                raise RunFolderError(
                    f"{self.path} is in use by another process; wait for it, or use another folder"
                ) from None
        try:
            stored = self._stored_if_same(agent, wanted)
            if stored is None or differences(stored, wanted):
                first = {
                    "jaxac_format": FORMAT,
                    **wanted,
                    "layout": layout,
                    "versions": _versions(),
                }
                text = json.dumps(first | (stored or {}) | wanted, indent=2, ensure_ascii=False)
                with self.writing(), replacing(self.path / _DESCRIPTION) as draft:
                    draft.write_text(text + "\n", "utf-8")
                flush(self.path)
            yield
        finally:
            lock.release()

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        """Turns a failed write into one clear error."""
        try:
            yield
        except RunFolderError:
            raise
        except (
            OSError,
            ValueError,
        ) as error:  # orbax gives a refused write as the latter
            reasons = [os.strerror(code) for code in _NO_ROOM if os.strerror(code) in str(error)]
            cause = f"the disk is full ({reasons[0]})" if reasons else error
            raise RunFolderError(
                f"could not write to {self.path}: {cause}. What was saved before is intact, and "
                "the same call goes on from there."
            ) from error

    def _stored_if_same(self, agent: Agent, wanted: Description) -> Description | None:
        """None for an empty folder. Raises unless it holds this run, perhaps with fewer steps."""
        if self.path.exists() and not self.path.is_dir():
            raise RunFolderError(f"{self.path} is a file, not a folder")
        names = {path.name for path in self.path.glob("*")}
        if _DESCRIPTION not in names:
            if others := sorted(name for name in names - {_LOCK} if UNFINISHED not in name):
                raise RunFolderError(
                    f"{self.path} is not empty and is not a run folder (it has {others[0]!r}); "
                    "use a new or empty folder"
                )
            return None
        stored = self.description()
        if bool(stored.get("sweep")) != bool(wanted["sweep"]):
            kind = "a sweep" if stored.get("sweep") else "a single run"
            raise RunFolderError(f"{self.path} holds {kind}; use another folder")
        extended = completed(stored, agent)
        if agent.total_steps > extended["settings"]["total_steps"]:
            extended["settings"]["total_steps"] = agent.total_steps
        if found := differences(extended, wanted):
            raise RunFolderError(
                f"{self.path} holds a run with other settings: {'; '.join(found)}. "
                "Use another folder."
            )
        return stored


@functools.cache
def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in _PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[name] = importlib.metadata.version(name)
    return versions
