"""Agents and states from run folders."""

import functools
import warnings
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jaxac import checks, loop
from jaxac.agents import Agent, State
from jaxac.host import saved
from jaxac.host.devices import gathered, outside_any_mesh
from jaxac.host.grid import Grid, batches
from jaxac.host.results import Part, Sweep
from jaxac.storage.arrays import Arrays, rows, to_arrays, within
from jaxac.storage.checkpoints import Checkpoint
from jaxac.storage.description import (
    Description,
    objects_in,
    plain,
    rebuild,
    require_objects,
    require_same,
    revived_changes,
    revived_key,
)
from jaxac.storage.files import PathLike, RunFolderError
from jaxac.storage.folder import RunFolder
from jaxac.types import Key

# Settings that change what networks compute, and need change none of their shapes.
_UNSEEN_IN_SHAPES = "activation", "layer_norm", "privileged"


@outside_any_mesh
def load(
    run_dir: PathLike, env: Any = None, *, best: bool = False, run: int | None = None, **own: Any
) -> tuple[Agent, State]:
    """The agent and its last state, or its `best` one, whose replay buffer is empty.

    A folder holds no code, so pass whatever was your own: `env`, an `algorithm` class, or a setting
    such as `optimizer`. `run` is the number of one run in a sweep's folder.
    """
    folder, which = RunFolder(run_dir), "best" if checks.flag("best", best) else "state"
    stored = folder.description()
    given = own if env is None else own | {"env": env}
    if stored.get("sweep"):
        agent, key, checkpoint = _one_of_sweep(folder, stored, given, run)
    elif run is None:
        agent, key, checkpoint = rebuild(stored, given), _key(stored), _newest(folder)
    else:
        raise RunFolderError(f"{folder.path} holds a single run, so there is no run {run} to pick")
    state = saved.restored_state(
        saved.shapes(agent, key), checkpoint, which, lambda: to_arrays(loop.init(agent, key))
    )
    if state.diverged_at:
        # Its policy would still act, and so pass for a poor one.
        warnings.warn(
            f"run {run} met a NaN or an infinity in update {state.diverged_at}, so its last state "
            "is of no use; the best one (best=True, --best) is from before",
            RuntimeWarning,
            stacklevel=3,
        )
    return agent, jax.device_put(state)


@outside_any_mesh
def load_sweep(run_dir: PathLike, env: Any = None, **own: Any) -> Sweep:
    """What `sweep` returned. The arguments are those of `load`."""
    folder = RunFolder(run_dir)
    stored = folder.description()
    if not stored.get("sweep"):
        raise RunFolderError(f"{folder.path} holds a single run; use jaxac.load")
    grid, key = _grid(stored, own if env is None else own | {"env": env}), _key(stored)
    groups, parts = grid.groups(), []
    for group, shares in zip(groups, batches(groups, stored["layout"]["batch_sizes"]), strict=True):
        for batch in shares:
            checkpoint = _newest(folder, batch.number)
            like = saved.shapes(group.agent, key, len(batch.runs))
            fresh = functools.partial(_fresh_batch, grid, group.agent, key, batch.runs)
            states = saved.restored_state(like, checkpoint, "state", fresh)
            if (states.steps.on_host() < group.agent.planned_steps).any():
                raise RunFolderError(f"the sweep in {folder.path} has not finished; run it again")
            parts.append(Part(batch.runs, states, within(checkpoint.arrays, "metrics")))
    return Sweep(grid, parts)


def starting_point(agent: Agent, start_from: State | PathLike | None) -> State | None:
    """The parts of a trained state that a new run of `agent` can inherit."""
    if start_from is None:
        return None
    if not isinstance(start_from, State):
        start_from = _state_for(agent, RunFolder(start_from))
    check_start(agent, start_from)
    return gathered(start_from.replace(opt_state=None, envs=None, replay=None))


def check_start(agent: Agent, trained: State | None) -> None:
    if trained is not None:
        agent.check_state(trained, "params", "statistics", "targets")


def _state_for(agent: Agent, folder: RunFolder) -> State:
    """Read by its arrays' names alone, so the saved environment need not be at hand."""
    stored = folder.description()
    if stored.get("sweep"):
        raise RunFolderError(
            f"{folder.path} holds a sweep; start from one state, jaxac.load(..., run=N)[1]"
        )
    theirs = stored["settings"]
    has_hidden_layers = theirs.get("network") not in ("linear", "tabular")
    for name in _UNSEEN_IN_SHAPES if has_hidden_layers else ():
        if name in theirs and theirs[name] != plain(getattr(agent, name, None)):
            raise RunFolderError(
                f"the networks in {folder.path} have {name}={theirs[name]!r}; use the same"
            )
    key = _key(stored)
    like = saved.shapes(agent, key).replace(opt_state=None, envs=None, replay=None)
    return saved.restored_state(
        like, _newest(folder), "state", lambda: to_arrays(loop.init(agent, key))
    )


def _one_of_sweep(
    folder: RunFolder, stored: Description, given: Mapping[str, Any], run: int | None
) -> tuple[Agent, Key, Checkpoint]:
    grid = _grid(stored, given)
    if run is None or checks.count("run", run, least=0) >= grid.size:
        raise RunFolderError(
            f"{folder.path} holds a sweep; say which run (--run), from 0 to {grid.size - 1}"
        )
    work = batches(grid.groups(), stored["layout"]["batch_sizes"])
    (batch,) = (batch for shares in work for batch in shares if run in batch.runs)
    checkpoint, row = _newest(folder, batch.number), np.flatnonzero(batch.runs == run)[0]
    checkpoint = checkpoint._replace(arrays=rows(checkpoint.arrays, row))
    run = int(run)
    return grid.agent.replace(**grid.settings_of(run)), grid.keys(_key(stored), run), checkpoint


def _grid(stored: Description, given: Mapping[str, Any]) -> Grid:
    """A swept setting whose values are the user's own code is given as their list."""
    swept = stored["sweep"]["settings"]
    require_objects(swept, given)
    settings = {name: given.get(name, swept[name]) for name in stored["sweep"]["axes"]}
    require_same(stored, stored | {"sweep": stored["sweep"] | {"settings": plain(settings)}})
    # No run has the agent's own value of a swept setting, so the first stands in for one of code.
    firsts = {
        name: settings[name][0] for name in swept if any(objects_in(stored["settings"].get(name)))
    }
    others = {name: value for name, value in given.items() if name not in swept}
    agent = rebuild(stored | {"settings": stored["settings"] | plain(firsts)}, others | firsts)
    if "env_params" in settings and "env_params" not in given:
        settings["env_params"] = [
            revived_changes(agent.env_params, changes) for changes in settings["env_params"]
        ]
    return Grid.of(agent, settings, stored["sweep"]["seeds"])


def _fresh_batch(grid: Grid, agent: Agent, key: Key, runs: np.ndarray) -> Arrays:
    init = jax.vmap(lambda changes, key: loop.init(agent.replace(**changes), key))
    return to_arrays(init(grid.changes(runs), grid.keys(key, runs)))


def _newest(folder: RunFolder, batch: int | None = None) -> Checkpoint:
    checkpoints = folder.checkpoints(batch)
    if (checkpoint := checkpoints.newest()) is None:
        raise RunFolderError(f"{checkpoints.path} has no checkpoint yet")
    return checkpoint


def _key(stored: Description) -> Key:
    return revived_key(stored["key"])
