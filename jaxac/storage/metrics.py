"""Puts metrics together on the host. A blank record has 0 for `update` and NaN for the rest."""

import numpy as np

from jaxac.storage.arrays import Arrays


def joined(*parts: Arrays) -> Arrays:
    """One after another in time, without the windows that hold no update."""
    metrics = _concatenated([part for part in parts if part], axis=-1)
    is_empty = metrics["update"] == 0
    if not is_empty.any():
        return metrics
    order = np.argsort(is_empty, kind="stable")[..., : (~is_empty).sum(-1).max()]
    return {
        name: np.take_along_axis(np.where(is_empty, _blank(name), values), order, -1)
        for name, values in metrics.items()
    }


def stacked(batches: list[Arrays]) -> Arrays:
    """One batch of runs after another. Runs with fewer records end in blanks."""
    longest = max(batch["update"].shape[1] for batch in batches)

    def padded(name: str, values: np.ndarray) -> np.ndarray:
        room = longest - values.shape[1]
        return np.pad(values, [(0, 0), (0, room)], constant_values=_blank(name)) if room else values

    return _concatenated([{name: padded(name, x) for name, x in b.items()} for b in batches], 0)


def _concatenated(parts: list[Arrays], axis: int) -> Arrays:
    def column(part: Arrays, name: str) -> np.ndarray:
        return part[name] if name in part else np.full(part["update"].shape, _blank(name))

    names = sorted({name for part in parts for name in part})
    return {name: np.concatenate([column(part, name) for part in parts], axis) for name in names}


def _blank(name: str) -> np.generic:
    return np.int32(0) if name == "update" else np.float32("nan")
