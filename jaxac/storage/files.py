"""Writes that a crash or a full disk cannot leave half done."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TypeAlias

PathLike: TypeAlias = str | os.PathLike[str]

UNFINISHED = ".unfinished"


class RunFolderError(OSError, ValueError):
    """A run folder cannot be used as asked. What it held is unchanged."""


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A file to write, which takes the place of `path` once it is whole."""
    draft = path.with_name(f".{path.stem}{UNFINISHED}{path.suffix}")
    try:
        yield draft
        flush(draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@contextlib.contextmanager
def output_file(path: PathLike) -> Iterator[Path]:
    """`replacing`, for a file that a user named."""
    path = Path(path).expanduser()
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder; name a file to write")
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as draft:
        yield draft


def flush(path: Path) -> None:
    """Waits until a file, or the list of a folder's entries, is on the disk."""
    if os.name == "nt" and path.is_dir():
        return
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
