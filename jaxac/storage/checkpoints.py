"""The numbered checkpoints of one run, or of one batch of a sweep.

Each is a folder with orbax's arrays, some notes, and a checksum of every file. It gets its number
by a rename, once all of that is on the disk.
"""

import contextlib
import hashlib
import json
import shutil
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax

from jaxac.storage.arrays import Arrays
from jaxac.storage.files import UNFINISHED, RunFolderError, flush

_ARRAYS, _NOTES, _CHECKSUMS = "arrays", "notes.json", "checksums.json"
_DAMAGED = ".damaged"
_MISREAD_BY_ORBAX = frozenset("[*?\\")


class Checkpoint(NamedTuple):
    arrays: Arrays
    total_steps: int  # the budget that it was saved under
    columns: list[str]  # of the records' sums
    # False if it lacks its replay buffer. It can be loaded, but a run goes on from an earlier one.
    is_whole: bool = True


class Checkpoints:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._fallback: Path | None = None
        self._damaged: list[Path] = []

    def newest(self, whole: bool = False) -> Checkpoint | None:
        """The newest that is intact, or None if there never was one."""
        self._damaged = []
        folders = self._folders()
        for folder in folders:
            checkpoint = _read(folder)
            if checkpoint is None and folders != self._folders():
                return self.newest(whole)  # a running process has just replaced it
            if checkpoint is None:
                self._damaged.append(folder)
            elif checkpoint.is_whole or not whole:
                for damaged in self._damaged:
                    message = f"the checkpoint {damaged} is damaged; using the one before, {folder}"
                    warnings.warn(message, RuntimeWarning, stacklevel=2)
                self._fallback = folder
                return checkpoint
        if self._damaged:
            raise RunFolderError(
                f"every checkpoint in {self.path} is damaged. Restore that folder from a copy, or "
                "remove it to train its runs again."
            )
        return None

    def save(self, checkpoint: Checkpoint) -> None:
        """Adds one, and removes all but the last good one before it. Damaged ones are set aside."""
        self.path.mkdir(parents=True, exist_ok=True)
        numbers = [int(path.stem) for path in self.path.iterdir() if path.stem.isdecimal()]
        folder = self.path / f"{max(numbers, default=0) + 1:06d}"
        draft = self.path / UNFINISHED
        shutil.rmtree(draft, ignore_errors=True)
        try:
            _write(draft, checkpoint)
            draft.rename(folder)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
        flush(self.path)

        for damaged in self._damaged:
            damaged.rename(damaged.with_suffix(_DAMAGED))
        self._damaged = []
        for old in set(self._folders()) - {folder, self._fallback}:
            # Renamed first, so that half of one never passes for a damaged one.
            shutil.rmtree(old.rename(draft))
        if checkpoint.is_whole:
            self._fallback = folder

    def _folders(self) -> list[Path]:
        numbered = (path for path in self.path.glob("*") if path.name.isdecimal())
        return sorted(numbered, key=lambda path: int(path.name), reverse=True)


def _write(folder: Path, checkpoint: Checkpoint) -> None:
    notes = checkpoint._asdict()
    # orbax refuses arrays of no elements.
    arrays = {name: array for name, array in notes.pop("arrays").items() if array.size}
    folder.mkdir()
    with _plainly_named(folder) as path:
        _orbax().save(path / _ARRAYS, arrays)
    # orbax notes the absolute path there, which is not for those whom a run is shared with.
    (folder / _ARRAYS / "commit_success.txt").write_bytes(b"")
    (folder / _NOTES).write_text(json.dumps(notes), "utf-8")
    (folder / _CHECKSUMS).write_text(json.dumps(_checksums(folder), indent=1), "utf-8")
    for path in [*folder.rglob("*"), folder]:
        flush(path)


def _read(folder: Path) -> Checkpoint | None:
    """None if it is damaged. orbax alone would not notice a changed byte."""
    try:
        expected = json.loads((folder / _CHECKSUMS).read_bytes())
        if not (expected and dict(expected).items() <= _checksums(folder).items()):
            return None
        notes = json.loads((folder / _NOTES).read_bytes())
    except (FileNotFoundError, TypeError, ValueError):
        return None
    try:
        with _plainly_named(folder) as path:
            return Checkpoint(_orbax().restore(path / _ARRAYS), **notes)
    except Exception:
        if folder.exists():
            raise
        return None


def _checksums(folder: Path) -> dict[str, str]:
    checksums = {}
    for path in sorted(folder.rglob("*")):
        if path.is_file():
            with path.open("rb") as file:
                digest = hashlib.file_digest(file, "sha256").hexdigest()
            checksums[path.relative_to(folder).as_posix()] = digest
    return checksums


@contextlib.contextmanager
def _plainly_named(folder: Path) -> Iterator[Path]:
    """orbax takes a path such as `hidden=[64]` for a pattern, and saves what it cannot restore."""
    folder = folder.resolve()
    if _MISREAD_BY_ORBAX.isdisjoint(folder.as_posix()):
        yield folder
        return
    with tempfile.TemporaryDirectory() as elsewhere:
        link = Path(elsewhere, "checkpoint")
        link.symlink_to(folder, target_is_directory=True)
        yield link


def _orbax() -> Any:
    """For this process alone: the arrays are on its host, and it must wait for no other."""
    import orbax.checkpoint as ocp

    process = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(primary_host=process, active_processes={process})
    handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=alone)
    return ocp.Checkpointer(handler, multiprocessing_options=alone)
