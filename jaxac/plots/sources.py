"""Whatever a plot is given, as one kind of table."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from jaxac.host.results import Sweep
from jaxac.storage.files import PathLike
from jaxac.storage.folder import RunFolder
from jaxac.storage.table import as_table, read_table, run_columns
from jaxac.types import Metrics

Source: TypeAlias = PathLike | Sweep | Metrics | Sequence[PathLike | Metrics]


class Runs(NamedTuple):
    records: pd.DataFrame  # with the column `run`
    settings: dict[str, list[Any]]
    seeds: int


def read(source: Source) -> Runs:
    if isinstance(source, Sweep):
        return Runs(source.records(), source.settings, source.seeds)
    if isinstance(source, str | os.PathLike):
        folder = RunFolder(source)
        sweep, records = folder.description().get("sweep"), read_table(folder)
        if sweep is None:
            return Runs(records.assign(run=0)[["run", *records]], {}, 1)
        settings = {name: sweep["settings"][name] for name in sweep["axes"]}
        return Runs(records, settings, sweep["seeds"])
    if isinstance(source, Mapping) and "update" in source:
        # Any leading axes are taken for seeds.
        metrics = {name: np.reshape(x, (-1, x.shape[-1])) for name, x in source.items()}
        seeds = len(metrics["update"])
        return Runs(as_table(metrics, run_columns({}, seeds)), {}, seeds)
    if isinstance(source, Sequence) and source:
        return _as_seeds([read(item) for item in source])
    raise TypeError(f"cannot plot {source!r:.80}; give a run folder, a sweep, or a run's metrics")


def _as_seeds(sources: list[Runs]) -> Runs:
    if any(source.settings or source.seeds > 1 for source in sources):
        raise ValueError("a list stands for the seeds of one curve, so it takes only single runs")
    records = [source.records.assign(run=seed) for seed, source in enumerate(sources)]
    return Runs(pd.concat(records, ignore_index=True), {}, len(sources))
