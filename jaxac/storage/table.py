"""Metrics as a table with one row for each record of each run."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxac.storage.arrays import Arrays
from jaxac.storage.description import Description, as_text, plain
from jaxac.storage.files import RunFolderError, replacing
from jaxac.storage.folder import RunFolder

# A spreadsheet runs a cell that starts with one of these, unless an apostrophe comes first.
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "'")


def run_columns(settings: Mapping[str, Sequence[Any]], seeds: int) -> pd.DataFrame:
    """Which run of a sweep is which: its number, its settings and its seed."""
    shape = (*map(len, settings.values()), seeds)
    runs = np.arange(math.prod(shape))
    *positions, seed = np.unravel_index(runs, shape)
    chosen = {
        name: pd.Series(cells(values)).to_numpy()[at]
        for (name, values), at in zip(settings.items(), positions, strict=True)
    }
    return pd.DataFrame({"run": runs, **chosen, "seed": seed})


def cells(values: Sequence[Any]) -> list[Any]:
    """Numbers if all of them are, and otherwise text."""
    values = plain(values)
    are_numbers = all(isinstance(value, int | float) for value in values)
    return list(values) if are_numbers else labels(values)


def labels(values: Sequence[Any]) -> list[str]:
    """Of one setting's values. Whole `env_params` show only the entries that tell them apart."""
    values = plain(values)
    if all(isinstance(value, dict) for value in values):
        entries = [{(name, as_text(x)) for name, x in value.items()} for value in values]
        shared = {name for name, _ in set.intersection(*entries)}
        if any(value.keys() - shared for value in values):
            values = [{n: x for n, x in value.items() if n not in shared} for value in values]
    return [as_text(value) for value in values]


def as_table(metrics: Arrays, runs: pd.DataFrame | None = None) -> pd.DataFrame:
    """With `runs`, the metrics have one row for each of them."""
    reached = metrics["update"] > 0
    names = dict.fromkeys(["update", "step", "episodes", "episode_return", *sorted(metrics)])
    table = pd.DataFrame({name: metrics[name][reached] for name in names})
    table["step"] = table["step"].astype(np.int64)
    if runs is None:
        return table
    # An agent may report a metric by the name of a setting, such as a falling `epsilon`.
    table = table.rename(columns={name: f"{name}_metric" for name in runs})
    return pd.concat([runs.iloc[reached.nonzero()[0]].reset_index(drop=True), table], axis=1)


def write_table(
    folder: RunFolder, batches: list[tuple[Arrays, Arrays]], sweep: Description | None
) -> None:
    """Each batch has its metrics and, in a sweep, the `run` and `diverged_at` of its runs."""
    if sweep is None:
        table = as_table(batches[0][0])
    else:
        columns = run_columns(sweep["settings"], sweep["seeds"])
        tables = [
            as_table(part, columns.iloc[runs["run"]].assign(**runs)) for part, runs in batches
        ]
        table = pd.concat(tables, ignore_index=True)
    text = table.select_dtypes(exclude=["number", "bool"])
    safe = table.assign(**{name: text[name].map(_as_literal) for name in text})
    with replacing(folder.table) as draft:
        safe.rename(columns=_as_literal).to_csv(draft, index=False, lineterminator="\n")


def read_table(folder: RunFolder) -> pd.DataFrame:
    if not folder.table.exists():
        raise FileNotFoundError(f"{folder.path} has no metrics yet")
    try:
        table = pd.read_csv(folder.table, keep_default_na=False, na_values=[""])
        table = table.astype({"update": np.int64, "step": np.int64})
    except (KeyError, ValueError) as error:
        raise RunFolderError(
            f"{folder.table} is damaged, or was saved in another form. The call or command that "
            "made the run writes it again."
        ) from error
    return table.rename(columns=lambda name: name.removeprefix("'"))


def _as_literal(text: str) -> str:
    return f"'{text}" if text.startswith(_FORMULA_STARTS) else text
