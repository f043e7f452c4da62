"""Finds the environment that a name means, and the adapter that an object needs."""

import functools
from typing import Any

import jax

from jaxac import checks
from jaxac.envs import suites
from jaxac.envs.adapter import Adapter, whole_params
from jaxac.envs.dynamics import Dynamics
from jaxac.envs.gymnax_style import GymnaxStyle, has_old_ends, is_gymnax_style
from jaxac.envs.importing import import_gymnax
from jaxac.envs.old_style import OldStyle
from jaxac.envs.params import is_traced
from jaxac.types import PyTree


def make(env: Any, params: PyTree = None) -> Adapter:
    """Adapts a name or an object. `params` may decide its spaces."""
    dynamics = _dynamics(_by_name(env) if isinstance(env, str) else env, params)
    return Adapter.of(dynamics, whole_params(dynamics, params))


def names(suite: str | None = None) -> list[str]:
    """The names that need no extra, or those of one suite."""
    if suite is not None:
        return suites.names(suite)
    gymnax = import_gymnax()
    from jaxac.envs.textbook import TASKS

    return [*gymnax.registered_envs, *TASKS]


def is_name(name: str) -> bool:
    """Whether `make` takes it. Of the suites, it knows only those in use."""
    return name in names() or suites.is_loaded(name)


@functools.cache
def _by_name(name: str) -> Any:
    """Cached because environments compare by identity: a second one would compile anew."""
    gymnax = import_gymnax()
    from jaxac.envs.textbook import TASKS

    # An agent may be made inside a trace, but nothing that is kept may belong to it.
    with jax.core.eval_context():
        if name in TASKS:
            return TASKS[name](name)
        if name in gymnax.registered_envs:
            return gymnax.make(name)[0]
        if "/" in name:
            return suites.load(name)
    raise ValueError(f"{checks.unknown('environment', name, names())}{suites.hint(name)}")


def _dynamics(source: Any, params: PyTree) -> Dynamics:
    if isinstance(source, Adapter):
        return source.dynamics
    if isinstance(source, Dynamics):
        return source
    if (dynamics := suites.adapt(source, params)) is not None:
        return dynamics
    if not is_gymnax_style(source):
        raise TypeError(
            "env must be a name, an object with gymnax's reset, step and action_space, a suite's "
            f"own environment, or from jaxac.envs.from_functions; not {source!r}"
        )
    dynamics = GymnaxStyle(source)
    known = whole_params(dynamics, None if is_traced(params) else params)
    is_old = has_old_ends(source)
    if dynamics.has_own_step:
        if dynamics.gives_six_values(known):
            dynamics.check_final_observation(known)
        else:
            is_old = True
    return OldStyle(dynamics, known) if is_old else dynamics
