"""The runs of a sweep: every combination of some settings' values, times some seeds."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from jaxac import checks
from jaxac.agents import Agent
from jaxac.agents.settings import is_traced
from jaxac.storage.arrays import rows
from jaxac.storage.description import Description, as_text, plain
from jaxac.types import Key, PyTree


class Group(NamedTuple):
    """Runs that share a compiled program."""

    agent: Agent
    runs: np.ndarray


class Batch(NamedTuple):
    """Some runs of a sweep. The last is repeated up to `size`, so that batches share a program."""

    number: int
    runs: np.ndarray
    size: int

    @property
    def filled(self) -> np.ndarray:
        return np.minimum(np.arange(self.size), len(self.runs) - 1)


@dataclasses.dataclass(frozen=True)
class Grid:
    """Runs are numbered along the settings in order, and then the seed."""

    agent: Agent
    settings: dict[str, list[Any]]
    seeds: int
    # The values, checked and stacked, of the settings that may differ within one program.
    traced: dict[str, PyTree]

    @classmethod
    def of(cls, agent: Agent, settings: Mapping[str, Any], seeds: Any) -> Self:
        listed = {name: _listed(name, values) for name, values in settings.items()}
        stacked = {name: _stacked(agent, name, values) for name, values in listed.items()}
        traced = {name: values for name, values in stacked.items() if values is not None}
        return cls(agent, listed, checks.count("seeds", seeds), traced)

    @property
    def shape(self) -> tuple[int, ...]:
        return *map(len, self.settings.values()), self.seeds

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def groups(self) -> list[Group]:
        """One for each combination of the settings that shape the program."""
        numbers = np.arange(self.size).reshape(self.shape)
        shaping = {name: v for name, v in self.settings.items() if name not in self.traced}
        groups = []
        for positions in itertools.product(*(range(len(values)) for values in shaping.values())):
            at = dict(zip(shaping, positions, strict=True))
            changes = {name: shaping[name][i] for name, i in at.items()}
            runs = numbers[tuple(at.get(name, slice(None)) for name in self.settings)].ravel()
            groups.append(Group(self.agent.replace(**changes) if changes else self.agent, runs))
        return groups

    def changes(self, runs: np.ndarray) -> dict[str, PyTree]:
        """The traced settings, with one row for each of `runs`."""
        at = dict(zip(self.settings, np.unravel_index(runs, self.shape), strict=False))
        return {name: rows(values, at[name]) for name, values in self.traced.items()}

    def keys(self, key: Key, runs: np.ndarray | int) -> Key:
        return _seed_keys(key, self.seeds, runs % self.seeds)

    def settings_of(self, run: int) -> dict[str, Any]:
        positions = zip(self.settings.items(), np.unravel_index(run, self.shape), strict=False)
        return {name: values[i] for (name, values), i in positions}

    def number(self, seed: int, chosen: Mapping[str, Any]) -> int:
        """Of the run with these values. A setting that has only one may be left out."""
        for name in chosen.keys() - self.settings.keys():
            raise TypeError(checks.unknown("swept setting", name, [*self.settings, "seed"]))
        positions = []
        for name, values in self.settings.items():
            options = plain(values)
            if name not in chosen and len(values) > 1:
                raise TypeError(f"say which {name}: one of {as_text(values)}")
            given = chosen.get(name, values[0])
            value = plain(given)
            if value not in options:
                raise ValueError(f"{name}={as_text(value)} was not swept, only {as_text(values)}")
            alike = [i for i, option in enumerate(options) if option == value]
            # As data, two lambdas or two closures of one function are the same.
            if len(alike) > 1 and callable(given):
                alike = [i for i in alike if values[i] is given]
            if not alike:
                raise ValueError(f"several swept values of {name} look alike; give the very object")
            positions.append(alike[0])
        if checks.count("seed", seed, least=0) >= self.seeds:
            raise ValueError(f"seed must be below {self.seeds}, not {seed}")
        return int(np.ravel_multi_index([*positions, int(seed)], self.shape))

    def description(self) -> Description:
        return {"seeds": self.seeds, "axes": list(self.settings), "settings": plain(self.settings)}


def batches(groups: list[Group], sizes: list[int]) -> list[list[Batch]]:
    """Each group's runs, `size` at a time."""
    numbers = itertools.count()
    return [
        [Batch(next(numbers), runs[at : at + size], size) for at in range(0, len(runs), size)]
        for (_, runs), size in zip(groups, sizes, strict=True)
    ]


@functools.partial(jax.jit, static_argnames="seeds")
def _seed_keys(key: Key, seeds: int, chosen: np.ndarray) -> Key:
    return jax.random.split(key, seeds)[chosen]


def _listed(name: str, values: Any) -> list[Any]:
    is_array = isinstance(values, np.ndarray | jax.Array) and values.ndim == 1
    if not (is_array or isinstance(values, list | tuple | range)) or len(values) == 0:
        raise TypeError(f"{name} must be a list of one or more values to sweep, not {values!r}")
    return plain(values) if is_array else list(values)


def _stacked(agent: Agent, name: str, values: list[Any]) -> PyTree:
    """One setting's values along a leading axis, or None if each needs a program of its own."""
    if name in agent.settings() and not is_traced(agent.settings()[name]):
        return None
    agents = [agent.replace(**{name: value}) for value in values]
    if any(changed.env != agent.env for changed in agents):
        return None
    cast = [getattr(changed, name) for changed in agents]
    kinds = {(jax.tree.structure(x), *map(np.shape, jax.tree.leaves(x))) for x in cast}
    return jax.tree.map(lambda *leaves: np.stack(leaves), *cast) if len(kinds) == 1 else None
