"""Other suites. Each is an optional extra, with one module here that is imported on first use.

A module has `names()`, `load(task)` and `adapt(source, params)`, which gives None for a stranger.
It may list tasks as `REFUSED`, for `load` to say why.
"""

import importlib
import re
from types import ModuleType
from typing import Any

from jaxac import checks
from jaxac.envs.dynamics import Dynamics
from jaxac.envs.wrappers import layers
from jaxac.types import PyTree

# The package of each suite. Playground's tasks may be in brax's wrappers, so it comes first.
PACKAGES = {
    "playground": "mujoco_playground",
    "brax": "brax",
    "craftax": "craftax",
    "jumanji": "jumanji",
    "navix": "navix",
    "pgx": "pgx",
    "xminigrid": "xminigrid",
}

_loaded: dict[str, Dynamics] = {}


def names(suite: str) -> list[str]:
    return [f"{suite}/{task}" for task in _module(suite).names()]


def load(name: str) -> Dynamics:
    """For a name such as "brax/ant". All spellings of it give the same object."""
    suite, task = name.split("/", 1)
    suite = suite.lower()
    module = _module(suite)
    task = _spelled_out(suite, task, [*module.names(), *getattr(module, "REFUSED", ())])
    name = f"{suite}/{task}"
    if name not in _loaded:
        _loaded[name] = module.load(task)
        _loaded[name].name = name
    return _loaded[name]


def is_loaded(name: str) -> bool:
    return name in _loaded


def adapt(source: Any, params: PyTree) -> Dynamics | None:
    """For a suite's own object. Whoever has one has imported the suite."""
    env = source[0] if isinstance(source, tuple) and source else source
    homes = {
        kind.__module__.partition(".")[0] for x in layers(env, "env") for kind in type(x).__mro__
    }
    suite = next((suite for suite, package in PACKAGES.items() if package in homes), None)
    return None if suite is None else _module(suite).adapt(source, params)


def hint(name: str) -> str:
    """What to add to the message that `name` is unknown."""
    for suite in PACKAGES:
        if name.lower().startswith(suite):
            return f" (names from {suite} start with '{suite}/')"
    return " (other suites' names look like 'brax/ant')"


def _module(suite: str) -> ModuleType:
    if suite not in PACKAGES:
        raise ValueError(checks.unknown("suite", suite, PACKAGES))
    try:
        return importlib.import_module(f"{__name__}.{suite}")
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] != PACKAGES[suite]:
            raise
        raise ImportError(
            f'{suite} needs an extra: pip install "jaxac[{suite}]", '
            f'or in a clone of jaxac, pip install ".[{suite}]"'
        ) from error


def _spelled_out(suite: str, task: str, tasks: list[str]) -> str:
    """Case, the version, and the suite's name in front may be left out if one task then fits."""

    def spellings(full: str) -> set[str]:
        forms = {full.lower(), full.lower().removeprefix(f"{suite}-")}
        return forms | {re.sub(r"-v\d+$", "", form) for form in forms}

    fitting = [task] if task in tasks else [t for t in tasks if task.lower() in spellings(t)]
    if len(fitting) != 1:
        known = [f"{suite}/{known}" for known in fitting or tasks]
        raise ValueError(checks.unknown("environment", f"{suite}/{task}", known))
    return fitting[0]
