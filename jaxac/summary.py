"""From the records of a sweep to one score for each of its settings."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxac import checks
from jaxac.intervals import interquartile_mean
from jaxac.storage.table import run_columns

# A run's final score is from this share of its steps, since one record alone is noisy.
_FINAL_SHARE = 0.1


def check_metric(records: pd.DataFrame, metric: str) -> None:
    metrics = list(records.loc[:, "update":])
    if metric not in metrics:
        raise ValueError(checks.unknown("metric", metric, metrics))


def final_scores(records: pd.DataFrame, metric: str) -> pd.Series:
    """By run: the mean over its last tenth, or its last value if that has none."""
    check_metric(records, metric)
    is_late = records["step"] > (1 - _FINAL_SHARE) * records.groupby("run")["step"].transform("max")
    is_known = records[metric].notna()
    final = records[is_known & is_late]
    last = records[is_known].groupby("run")[metric].last()
    # Every episode weighs the same, however many ended in its window.
    weight = final["episodes"] if metric.startswith("episode_") else pd.Series(1, final.index)
    sums = final.assign(weighted=final[metric] * weight, weight=weight).groupby("run")
    return (sums["weighted"].sum() / sums["weight"].sum()).combine_first(last)


def summary(
    records: pd.DataFrame, settings: Mapping[str, Sequence[Any]], seeds: int, metric: str
) -> pd.DataFrame:
    """A run that diverged has no score, and then neither has its setting."""
    runs = run_columns(settings, seeds)
    scores = final_scores(records, metric).reindex(runs["run"]).to_numpy()
    diverged_at = records.groupby("run")["diverged_at"].max().reindex(runs["run"]).to_numpy()
    has_diverged = diverged_at.reshape(-1, seeds) > 0
    interval = interquartile_mean(np.where(has_diverged, np.nan, scores.reshape(-1, seeds)))
    table = runs[::seeds].drop(columns="seed").rename(columns={"run": "first_run"})
    return table.reset_index(drop=True).assign(**interval._asdict(), diverged=has_diverged.sum(1))
