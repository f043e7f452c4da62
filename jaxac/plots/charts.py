"""Charts of metrics. Each draws on `ax`, or on a new figure, and returns the axes."""

import os
from collections.abc import Mapping
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter

from jaxac import checks
from jaxac.intervals import interquartile_mean
from jaxac.plots.sources import Source, read
from jaxac.storage import table
from jaxac.summary import check_metric, summary

_LINE_STYLES = ("-", "--", ":", "-.")
_COLOURS = 10


def learning_curves(
    *sources: Source | Mapping[str, Source], metric: str = "episode_return", ax: Axes | None = None
) -> Axes:
    """One curve for each run, or setting of a sweep: its interquartile mean over seeds.

    The band is a 95% bootstrap interval. A source is a run folder, a sweep, metrics, or a list of
    single runs that are seeds of one curve. A dict of sources names them.
    """
    curves = []
    for name, source in _named(sources):
        records, settings, seeds = read(source)
        check_metric(records, metric)
        for number, of_setting in records.groupby(records["run"] // seeds):
            at = np.unravel_index(number, [len(values) for values in settings.values()] or [1])
            pairs = zip(settings.items(), at, strict=False)
            chosen = [f"{setting}={table.labels(values)[i]}" for (setting, values), i in pairs]
            curves.append((", ".join(filter(None, [name, *chosen])), _by_seed(of_setting, metric)))

    labels = [_literal(label) for label, _ in curves]
    ax, lines = ax or _new_axes(9 if len(curves) > 4 else 7), []
    for number, (_, curve) in enumerate(curves):
        iqm, low, high = interquartile_mean(curve.to_numpy())
        known, style = np.isfinite(iqm), _LINE_STYLES[number // _COLOURS % len(_LINE_STYLES)]
        steps = curve.index[known]
        lines += ax.plot(steps, iqm[known], linestyle=style, marker="o" * int(known.sum() == 1))
        ax.fill_between(
            steps, low[known], high[known], color=lines[-1].get_color(), alpha=0.2, lw=0
        )
    ax.set(xlabel="environment steps", ylabel=_literal(metric))
    ax.xaxis.set_major_formatter(EngFormatter(sep=""))
    ax.grid(alpha=0.3)
    if any(labels):
        beside: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1)}
        ax.legend(lines, labels, fontsize="small", **beside if len(curves) > 4 else {})
    return ax


def heat_map(
    sweep: Source,
    x: str | None = None,
    y: str | None = None,
    *,
    metric: str = "episode_return",
    ax: Axes | None = None,
) -> Axes:
    """The scores of `Sweep.table` over two settings: by default, the first two that vary.

    If others vary too, a cell has the highest score over them.
    """
    records, settings, seeds = read(sweep)
    varied = [name for name, values in settings.items() if len(values) > 1]
    for name in {x, y} - {None, *settings}:
        raise ValueError(checks.unknown("swept setting", name, settings))
    free = iter(name for name in varied if name not in (x, y))
    x, y = x or next(free, None), y or next(free, None)
    if x is None or x == y:
        raise ValueError("a heat map needs a sweep over one setting, or two different ones")

    scores = summary(records, settings, seeds, metric)["iqm"].to_numpy()
    scores = scores.reshape([len(values) for values in settings.values()])
    shown = [list(settings).index(name) for name in (y, x) if name]
    scores = np.moveaxis(scores, shown, range(len(shown)))
    rows = len(settings[y]) if y else 1
    scores = np.fmax.reduce(scores.reshape(rows, len(settings[x]), -1), -1)

    ax = ax or _new_axes(7)
    image = ax.imshow(scores, aspect="auto", origin="lower")
    for (row, column), score in np.ndenumerate(scores):
        colour = "white" if image.norm(score) < 0.6 else "black"
        text = "none" if np.isnan(score) else f"{score:.4g}"
        ax.text(column, row, text, ha="center", va="center", color=colour)
    for axis, name in ((ax.xaxis, x), (ax.yaxis, y)):
        labels = [_literal(label) for label in table.labels(settings[name])] if name else []
        axis.set_ticks(range(len(labels)), labels)
        axis.set_label_text(_literal(name or ""))
    title = f"final {metric}" + f", interquartile mean of {seeds} seeds" * (seeds > 1)
    if others := list(free):
        title += f"\nat the best {', '.join(others)}"
    ax.set_title(_literal(title))
    return ax


def _named(sources: tuple[Any, ...]) -> list[tuple[str, Source]]:
    if not sources:
        raise TypeError("learning_curves needs a run folder, a sweep, or a run's metrics")
    named = []
    for number, source in enumerate(sources, 1):
        if isinstance(source, Mapping) and not hasattr(source.get("update"), "shape"):
            named += [(str(name), value) for name, value in source.items()]
        elif len(sources) == 1:
            named.append(("", source))
        else:
            named.append((str(source if isinstance(source, str | os.PathLike) else number), source))
    return named


def _by_seed(records: pd.DataFrame, metric: str) -> pd.DataFrame:
    """A column for each run, over the steps that all of them cover. Gaps are bridged."""
    runs = [run[run[metric].notna()] for _, run in records.groupby("run")]
    if any(run.empty for run in runs):
        return pd.DataFrame(np.empty((0, len(runs))))
    first = max(run["step"].iloc[0] for run in runs)
    last = min(run["step"].iloc[-1] for run in runs)
    # The first run's steps stand for all. Those of whole episodes differ a little between seeds.
    steps = np.unique(
        records.loc[records["run"] == records["run"].min(), "step"].to_numpy().clip(first, last)
    )
    columns = [np.interp(steps, run["step"], run[metric]) for run in runs]
    return pd.DataFrame(np.transpose(columns), index=steps)


def _new_axes(width: float) -> Axes:
    return plt.subplots(figsize=(width, 4.2), layout="constrained")[1]


def _literal(text: str) -> str:
    """Matplotlib would read what lies between two dollar signs as a formula."""
    return text.replace("$", r"\$")
