"""A robust score for several seeds, with its uncertainty (Agarwal et al., 2021)."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

_RESAMPLES = 2000


class Interval(NamedTuple):
    iqm: np.ndarray
    low: np.ndarray
    high: np.ndarray


def interquartile_mean(scores: ArrayLike, confidence: float = 0.95) -> Interval:
    """The mean of the middle half along the last axis, with a percentile bootstrap interval.

    A NaN among the scores gives NaN, so that a failed run cannot raise a mean by dropping out.
    One score has no interval. The same scores always give the same interval.
    """
    scores = np.asarray(scores, np.float64)
    if scores.ndim == 0 or scores.shape[-1] == 0:
        raise ValueError(f"scores must have a last axis over runs, unlike shape {scores.shape}")
    if not 0 < confidence < 1:
        raise ValueError(f"confidence must be between 0 and 1, not {confidence}")
    count = scores.shape[-1]
    middle = slice(count // 4, count - count // 4)
    ordered = np.sort(scores, -1)
    iqm = np.where(np.isnan(scores).any(-1), np.nan, ordered[..., middle].mean(-1))

    # Sorted ranks pick sorted scores, so one table of weights serves every row.
    ranks = np.sort(np.random.default_rng(0).integers(count, size=(_RESAMPLES, count)))[:, middle]
    weights = np.zeros((_RESAMPLES, count))
    np.add.at(weights, (np.arange(_RESAMPLES)[:, None], ranks), 1 / ranks.shape[1])
    with np.errstate(invalid="ignore"):
        tails = np.array([1 - confidence, 1 + confidence]) / 2
        low, high = np.quantile(ordered @ weights.T, tails, axis=-1) + (np.nan if count == 1 else 0)
    return Interval(iqm[()], low, high)
