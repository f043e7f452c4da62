"""A logger is a function of one record. This has the one for TensorBoard."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

Logger: TypeAlias = Callable[[dict[str, Any]], object]


@contextlib.contextmanager
def tensorboard_logger(path: Path) -> Iterator[Logger]:
    try:
        from tensorboardX import SummaryWriter
    except ImportError as error:
        raise ImportError('tensorboard needs an extra: pip install "jaxac[tensorboard]"') from error

    with contextlib.ExitStack() as stack:
        # Made at the first record, when the folder is known to be this run's.
        @functools.cache
        def writer() -> Any:
            taken = len(list(path.glob("*")))
            made = SummaryWriter(str(path), flush_secs=5, filename_suffix=f".{taken}")
            return stack.enter_context(made)

        def log(record: dict[str, Any]) -> None:
            columns = {name: np.atleast_1d(values) for name, values in record.items()}
            steps = columns.pop("step")
            suffixes = [f"/run_{run}" for run in columns.pop("run")] if "run" in record else [""]
            for name, values in columns.items():
                for suffix, step, value in zip(suffixes, steps, values, strict=True):
                    if np.isfinite(value):
                        writer().add_scalar(name + suffix, value, int(step))

        yield log
