"""Defaults for one agent on one named environment, which `tuned.toml` holds."""

import functools
import tomllib
from collections.abc import Mapping
from importlib import resources
from typing import TYPE_CHECKING, Any

from jaxac.agents.settings import checked, is_traced

if TYPE_CHECKING:
    from jaxac.agents.base import Agent

# An entry's layers and rate were tuned for its own choice of these, and may suit no other.
_MODEL = {"network", "memory", "optimizer"}
_TUNED_FOR_THE_MODEL = {"hidden", "activation", "layer_norm", "optimizer", "learning_rate"}
_NO_BEARING_ON_LEARNING = {"max_records", "info_metrics", "tuned"}


@functools.cache
def table() -> dict[str, dict[str, dict[str, Any]]]:
    """Settings by the agent's name, and then by the environment's."""
    return tomllib.loads((resources.files("jaxac.agents") / "tuned.toml").read_text("utf-8"))


def entry(kind: "type[Agent]", env: Any) -> dict[str, Any]:
    """Empty for a user's own agent or environment, whatever it is called."""
    if not (kind.__module__.startswith("jaxac.") and isinstance(env, str)):
        return {}
    fields, found = kind.settings(), table().get(kind.__name__.lower(), {}).get(env, {})
    return {
        name: value if is_traced(fields[name]) else checked(fields[name], value)
        for name, value in found.items()
    }


def tuned_defaults(kind: "type[Agent]", env: Any, given: Mapping[str, Any]) -> dict[str, Any]:
    """The entry, as far as it suits the settings that the user gave."""
    tuned = entry(kind, env) if given.get("tuned", True) else {}
    if not tuned:
        return {}
    general, fields = kind.default_settings(), kind.settings()
    usual = general | tuned
    changed = {
        name
        for name in given.keys() - _NO_BEARING_ON_LEARNING
        if not is_traced(fields[name]) and given[name] != usual[name]
    }
    if changed:
        # A tuned budget is just enough for the entry as it stands.
        tuned["total_steps"] = max(usual["total_steps"], general["total_steps"])
    if changed & _MODEL:
        tuned = {name: value for name, value in tuned.items() if name not in _TUNED_FOR_THE_MODEL}
    if "network" in changed:
        tuned.pop("memory", None)
    return tuned
